"""SHOW WAREHOUSES."""

from __future__ import annotations

import time
from typing import Any

from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import OWNER, Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.show import like
from airflow_dex.sandbox.warehouses.warehouse import Warehouse

_HEADER = (
    "name, state, type, size, min_cluster_count:int, max_cluster_count:int, started_clusters:int, "
    "running:int, queued:int, is_default, is_current, is_interactive, auto_suspend:int, auto_resume, "
    "available, provisioning, quiescing, other, created_on:time, resumed_on:time, updated_on:time, owner, "
    "comment, enable_query_acceleration, query_acceleration_max_scale_factor:int, resource_monitor, "
    "actives:int, pendings:int, failed:int, suspended:int, uuid, scaling_policy, owner_role_type, "
    "resource_constraint, generation, max_query_performance_level"
)
_NOT_EVERYWHERE = (
    "min_cluster_count max_cluster_count started_clusters scaling_policy enable_query_acceleration "
    "query_acceleration_max_scale_factor generation"
)


@handles("SHOW WAREHOUSES")
def show_warehouses(run: Execution, reader: Reader) -> Result:
    reader.expect("SHOW WAREHOUSES")
    pattern = like(reader)
    reader.end()
    with run.account.changed:
        now, warehouses = time.time(), sorted(run.account.warehouses.items())
        rows = [
            _row(run, warehouse, now)
            for name, warehouse in warehouses
            if pattern.fullmatch(name) and run.access.sees("WAREHOUSE", name)
        ]
    absent = _NOT_EVERYWHERE.split() if run.account.readings["columns"] == "fewer" else ()
    return Result.of(_HEADER, rows).without([*run.account.hidden_columns, *absent])


def _row(run: Execution, warehouse: Warehouse, now: float) -> dict[str, Any]:
    state, settings = warehouse.state(now), warehouse.settings
    running, under_load = warehouse.counted(now), run.account.readings["suspend_under_load"]
    if state == "SUSPENDING" and under_load != "suspending":
        state, running = "SUSPENDED", running if under_load == "suspended" else 0
    row = {
        "name": warehouse.name,
        "state": state,
        "type": settings.type,
        "running": running,
        "queued": len(warehouse.queued),
        "is_default": "N",
        "is_current": "Y" if warehouse is run.warehouse else "N",
        "is_interactive": "Y" if settings.type == "INTERACTIVE" else "N",
        "created_on": warehouse.created_on,
        "updated_on": warehouse.updated_on,
        "owner": OWNER,
        "comment": settings.comment,
        "resource_monitor": settings.resource_monitor or "null",
        "uuid": str(run.account.metered.index(warehouse) + 1),
        "owner_role_type": "ROLE",
    }
    if settings.adaptive:
        return row | {"max_query_performance_level": settings.max_query_performance_level}
    clusters = len(warehouse.clusters)
    return row | {
        "size": settings.size,
        "min_cluster_count": settings.min_cluster_count,
        "max_cluster_count": settings.max_cluster_count,
        "started_clusters": clusters,
        "auto_suspend": settings.auto_suspend,
        "auto_resume": str(settings.auto_resume).lower(),
        "available": " 100" if clusters else "",
        **dict.fromkeys(("provisioning", "quiescing", "other"), "0" if clusters else ""),
        "resumed_on": warehouse.resumed_on,
        "enable_query_acceleration": str(settings.enable_query_acceleration).lower(),
        "query_acceleration_max_scale_factor": settings.query_acceleration_max_scale_factor,
        "actives": clusters,
        "pendings": 0,
        "failed": 0,
        "suspended": max(0, settings.max_cluster_count - clusters),
        "scaling_policy": settings.scaling_policy,
        "resource_constraint": settings.memory if settings.type == "SNOWPARK-OPTIMIZED" else None,
        "generation": settings.generation if settings.type == "STANDARD" else None,
    }
