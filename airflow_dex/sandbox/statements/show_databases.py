"""SHOW DATABASES and SHOW SCHEMAS."""

from __future__ import annotations

from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import OWNER, Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.show import Show

_DATABASES = (
    "created_on:time, name, is_default, is_current, origin, owner, comment, options, retention_time, kind, "
    "owner_role_type, object_visibility"
)
_SCHEMAS = (
    "created_on:time, name, is_default, is_current, database_name, owner, comment, options, retention_time, "
    "owner_role_type, object_visibility, is_nested"
)
_COMMON = {"is_default": "N", "owner": OWNER, "owner_role_type": "ROLE", "retention_time": "1"}
_BLANK = dict.fromkeys(("comment", "options", "origin"), "")


@handles("SHOW (TERSE )?DATABASES")
def show_databases(run: Execution, reader: Reader) -> Result:
    show = Show.read(run, reader, "DATABASES", depth=0)
    rows = (
        {
            "created_on": database.created_on,
            "name": name,
            "is_current": "Y" if name == run.session.database else "N",
            "kind": "IMPORTED DATABASE" if database.read_only else "STANDARD",
            **_COMMON,
            **_BLANK,
        }
        for name, database in sorted(run.catalog.databases.items())
        if show.wants(name) and run.access.sees("DATABASE", name)
    )
    return show.answer(_DATABASES, rows)


@handles("SHOW (TERSE )?SCHEMAS")
def show_schemas(run: Execution, reader: Reader) -> Result:
    show = Show.read(run, reader, "SCHEMAS", depth=1)
    rows = (
        {
            "created_on": schema.created_on,
            "name": name,
            "is_current": "Y" if (database, name) == (run.session.database, run.session.schema) else "N",
            "database_name": database,
            "is_nested": "false",
            **_COMMON,
            **_BLANK,
        }
        for (database, name), schema in sorted(run.catalog.schemas(show.scope[:1]).items())
        if show.wants(name)
    )
    return show.answer(_SCHEMAS, rows)
