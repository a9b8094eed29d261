"""CREATE, ALTER and DROP WAREHOUSE, and CREATE RESOURCE MONITOR. A monitor can be assigned, and never acts."""

from __future__ import annotations

import time
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import ADMIN, OWNERSHIP
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.ddl import CREATE, Creation, already_dropped
from airflow_dex.sandbox.warehouses.properties import with_properties, without_properties
from airflow_dex.sandbox.warehouses.settings import Settings
from airflow_dex.sandbox.warehouses.warehouse import Warehouse

_ACTIONS = ("SUSPEND", "RESUME", "ABORT ALL QUERIES", "SET", "UNSET")


@handles(f"{CREATE} ((ADAPTIVE|INTERACTIVE) )?WAREHOUSE", ddl=True)
def create(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "WAREHOUSE"), reader.name()
    reader.accept("WITH")
    given = reader.assignments()
    suspended = str(given.pop("INITIALLY_SUSPENDED", False)).upper() == "TRUE"
    defaults: dict[str, Any] = {"WAREHOUSE_TYPE": next(iter(creation.modifiers), "STANDARD")}
    if str(given.get("WAREHOUSE_TYPE")).upper() == "SNOWPARK-OPTIMIZED":
        defaults["WAREHOUSE_SIZE"] = "MEDIUM"
    plain = with_properties(Settings(), defaults | given)
    accelerated = plain.max_cluster_count > 1 or plain.type == "STANDARD"
    settings = with_properties(plain, {"ENABLE_QUERY_ACCELERATION": accelerated} | given)
    with run.account.changed:
        run.access.require("CREATE WAREHOUSE", "ACCOUNT")
        _check_monitor(run, given)
        old = run.account.warehouses.get(name)
        if kept := creation.keeps(name, exists=old is not None):
            return kept
        if old:
            _remove(run, old)
        warehouse = run.account.add_warehouse(name, settings)
        run.access.own("WAREHOUSE", name)
        if not suspended and not settings.adaptive:
            warehouse.resume(time.time())
    run.session.warehouse = name
    return Result.status(f"Warehouse {name} successfully created.")


@handles("ALTER WAREHOUSE", ddl=True)
def alter(run: Execution, reader: Reader) -> Result:
    reader.expect("ALTER WAREHOUSE")
    optional = reader.accept("IF EXISTS")
    name = run.session.warehouse if any(map(reader.at, _ACTIONS)) else reader.name()
    action = reader.expect(*_ACTIONS)
    with run.account.changed:
        warehouse = run.account.warehouses.get(name or "")
        if warehouse:
            _apply(run, reader, warehouse, action)
        elif not optional:
            raise errors.missing("Warehouse", name) if name else errors.no_warehouse()
    return Result.status()


@handles("DROP WAREHOUSE", ddl=True)
def drop(run: Execution, reader: Reader) -> Result:
    reader.expect("DROP WAREHOUSE")
    optional, name = reader.accept("IF EXISTS"), reader.name()
    reader.end()
    with run.account.changed:
        if name not in run.account.warehouses:
            return already_dropped("Warehouse", name, optional)
        _remove(run, run.account.warehouses[name])
    return Result.status(f"{name} successfully dropped.")


def _apply(run: Execution, reader: Reader, warehouse: Warehouse, action: str) -> None:
    now = time.time()
    properties = reader.assignments() if action == "SET" else {}
    names = reader.names() if action == "UNSET" else []
    if_suspended = action == "RESUME" and reader.accept("IF SUSPENDED")
    reader.end()
    run.access.require("MODIFY" if action in ("SET", "UNSET") else "OPERATE", "WAREHOUSE", warehouse.name)
    if action == "SET":
        _check_monitor(run, properties)
        properties.pop("WAIT_FOR_COMPLETION", None)  # a resize is complete at once
        warehouse.alter(with_properties(warehouse.settings, properties), now)
    elif action == "UNSET":
        warehouse.alter(without_properties(warehouse.settings, names), now)
    elif action == "SUSPEND":
        warehouse.suspend(now)
    elif action == "ABORT ALL QUERIES":
        _abort_all(run, warehouse)
    elif not (if_suspended and warehouse.state(now) in ("STARTED", "RESUMING")):
        warehouse.resume(now)


def _check_monitor(run: Execution, properties: dict[str, Any]) -> None:
    if monitor := properties.get("RESOURCE_MONITOR"):
        if run.session.user != ADMIN:
            raise errors.not_privileged("account")
        if monitor not in run.account.resource_monitors:
            raise errors.missing("Resource monitor", monitor)


def _abort_all(run: Execution, warehouse: Warehouse) -> None:
    for query_id in [*warehouse.running, *warehouse.queued]:
        run.account.queries[query_id].kill(errors.canceled())


def _remove(run: Execution, warehouse: Warehouse) -> None:
    run.access.require(OWNERSHIP, "WAREHOUSE", warehouse.name)
    _abort_all(run, warehouse)
    if warehouse.state(time.time()) == "STARTED":
        warehouse.suspend(time.time())
    del run.account.warehouses[warehouse.name]


@handles(f"{CREATE} RESOURCE MONITOR", ddl=True)
def create_monitor(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "MONITOR"), reader.name()
    reader.expect("WITH")
    while reader.accept("CREDIT_QUOTA =", "FREQUENCY =", "START_TIMESTAMP =", "END_TIMESTAMP ="):
        reader.value()
    if reader.accept("TRIGGERS"):
        while reader.accept("ON"):
            reader.take("number")
            reader.expect(*(f"PERCENT DO {action}" for action in ("NOTIFY", "SUSPEND", "SUSPEND_IMMEDIATE")))
    reader.end()
    if run.session.user != ADMIN:
        raise errors.not_privileged("account")
    if kept := creation.keeps(name, exists=name in run.account.resource_monitors):
        return kept
    run.account.resource_monitors.add(name)
    return Result.status(f"Resource monitor {name} successfully created.")
