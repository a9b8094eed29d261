"""SHOW TABLES, VIEWS and OBJECTS."""

from __future__ import annotations

from typing import Any

from airflow_dex.sandbox.data import partitions
from airflow_dex.sandbox.data.catalog import HYBRID, Name, Table, View, kind_of
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import OWNERSHIP
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import OWNER, Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.show import TERSE, Show

_SIZED = (
    "created_on:time, name, database_name, schema_name, kind, comment, cluster_by, rows:int, bytes:int, "
    "owner, retention_time"
)
_HEADERS = {
    "TABLES": f"{_SIZED}, automatic_clustering, change_tracking, search_optimization, "
    "search_optimization_progress:int, search_optimization_bytes:int, is_external, enable_schema_evolution, "
    "owner_role_type, is_event, is_hybrid, is_iceberg, is_immutable, is_interactive",
    "OBJECTS": f"{_SIZED}, owner_role_type, is_hybrid, is_dynamic, is_iceberg",
    "VIEWS": "created_on:time, name, reserved, database_name, schema_name, owner, comment, text, is_secure, "
    "is_materialized, change_tracking, owner_role_type",
}
_CONSTANTS = {
    **dict.fromkeys(("automatic_clustering", "change_tracking", "search_optimization"), "OFF"),
    **dict.fromkeys(("is_external", "is_event", "is_hybrid", "is_iceberg", "is_immutable"), "N"),
    **dict.fromkeys(("is_interactive", "is_dynamic", "enable_schema_evolution"), "N"),
    "owner": OWNER,
    "owner_role_type": "ROLE",
    "retention_time": "1",
    "is_materialized": "false",
}


@handles("SHOW (TERSE )?(TABLES|VIEWS|OBJECTS)")
def show_relations(run: Execution, reader: Reader) -> Result:
    show = Show.read(run, reader, *_HEADERS)
    rows = (
        _row(show, name, relation)
        for name, relation in show.relations()
        if show.wants(name.name) and show.noun in ("OBJECTS", f"{kind_of(relation)}S")
    )
    return show.answer(_HEADERS[show.noun], rows)


@handles("SHOW TERSE HYBRID TABLES")
def show_hybrid_tables(run: Execution, reader: Reader) -> Result:
    show = Show.read(run, reader, "HYBRID TABLES")
    rows = (
        _row(show, name, table) | {"kind": "HYBRID TABLE"}
        for name, table in show.relations()
        if show.wants(name.name) and isinstance(table, Table) and table.kind == HYBRID
    )
    return show.answer(TERSE, rows)


@handles("SHOW USER FUNCTIONS")
def show_user_functions(run: Execution, reader: Reader) -> Result:
    """List no functions, since none can be created. dbt asks whenever it lists a schema."""
    header = "created_on:time, name, schema_name, is_builtin, arguments, description, catalog_name"
    return Show.read(run, reader, "USER FUNCTIONS").answer(header, [])


def _row(show: Show, name: Name, relation: Table | View) -> dict[str, Any]:
    row = {
        "created_on": relation.created_on,
        **name.columns,
        "kind": kind_of(relation),
        "comment": relation.comment,
        **_CONSTANTS,
    }
    if isinstance(relation, View):
        secure = str(relation.secure).lower()
        is_hidden = relation.secure and not show.run.access.may(OWNERSHIP, "VIEW", *name)
        return row | {
            "text": "" if is_hidden else relation.text,
            "is_secure": secure,
            "rows": 0,
            "bytes": 0,
            "cluster_by": "",
        }
    size = partitions.size(show.run.engine, relation)
    kind = relation.kind if show.noun == "TABLES" and relation.kind != HYBRID else "TABLE"
    row["is_hybrid"] = "Y" if relation.kind == HYBRID else "N"
    row["change_tracking"] = "ON" if relation.change_tracking else "OFF"
    row["is_dynamic"] = "Y" if relation.dynamic else "N"
    return row | {"kind": kind, "cluster_by": relation.cluster_by, "rows": size.rows, "bytes": size.bytes}
