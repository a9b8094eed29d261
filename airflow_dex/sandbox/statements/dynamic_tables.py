"""Dynamic tables. They refresh at creation and when told to, never on a schedule."""

from __future__ import annotations

import copy
import json
import re
import time
from typing import Any

from airflow_dex.sandbox import background, errors
from airflow_dex.sandbox.data import partitions
from airflow_dex.sandbox.data.catalog import Dynamic, Name, Table
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import OWNERSHIP
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.definitions import read_columns
from airflow_dex.sandbox.sql.plan import Plan
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements import ddl
from airflow_dex.sandbox.statements.create_relation import with_declared
from airflow_dex.sandbox.statements.relations import rename
from airflow_dex.sandbox.statements.select import describe, parse_query
from airflow_dex.sandbox.statements.show import Show

_HEADER = (
    "created_on:time, name, database_name, schema_name, cluster_by, rows:int, bytes:int, owner, target_lag, "
    "refresh_mode, refresh_mode_reason, warehouse, comment, text, automatic_clustering, scheduling_state, "
    "last_suspended_on:time, is_clone, is_replica, is_iceberg, data_timestamp:time, owner_role_type, "
    "initialization_warehouse"
)
_VALUES = {
    "TARGET_LAG": r"DOWNSTREAM|\d+ ?(SECOND|MINUTE|HOUR|DAY)S?",
    "REFRESH_MODE": "AUTO|FULL|INCREMENTAL",
    "INITIALIZE": "ON_CREATE|ON_SCHEDULE",
    "COMMENT": "(?s:.*)",
}


@handles(f"{ddl.CREATE} (TRANSIENT )?DYNAMIC TABLE", ddl=True)
def create(run: Execution, reader: Reader) -> Result:
    creation, name = ddl.Creation.read(reader, "TABLE"), run.qualify(reader.path())
    if kept := creation.keeps_relation(run, name):
        return kept
    declared = read_columns(run, reader.group()) if reader.at("(") else []
    options = _options(run, reader)
    if absent := {"TARGET_LAG", "WAREHOUSE"} - options.keys():
        raise errors.syntax(f"a dynamic table needs {min(absent)}")
    reader.expect("AS")
    dynamic = Dynamic(reader.rest(), reader.sql, run.session.role, options)
    columns = with_declared(describe(run, _dry_plan(run, name, dynamic)), declared)
    table = Table(columns, run.engine.create(columns), dynamic=dynamic)
    if options.get("INITIALIZE", "").upper() != "ON_SCHEDULE":
        _refresh(run, name, table, dynamic, set())
    return creation.publish(run, name, table)


@handles("(ALTER|DROP) DYNAMIC TABLE", ddl=True)
def alter_or_drop(run: Execution, reader: Reader) -> Result:
    dropping = reader.expect("ALTER DYNAMIC TABLE", "DROP DYNAMIC TABLE").startswith("DROP")
    optional, name = reader.accept("IF EXISTS"), run.qualify(reader.path())
    table = ddl.find(run, name, "TABLE")
    if not isinstance(table, Table) or not table.dynamic:
        return ddl.already_dropped("Dynamic table", str(name), optional)
    if not dropping and reader.accept("RENAME TO"):
        new = run.qualify(reader.path())
        reader.end()
        with run.account.changed:
            rename(run, name, new, "TABLE")
        return Result.status()
    action = "DROP" if dropping else reader.expect("REFRESH", "SUSPEND", "RESUME", "SET")
    options = _options(run, reader) if action == "SET" else {}
    reader.end()
    run.access.require(OWNERSHIP if dropping else "OPERATE", "DYNAMIC TABLE", *name)
    table.dynamic.options |= options
    if action == "DROP":
        ddl.remove(run, name)
    elif action == "REFRESH":
        refreshed: set[Table] = set()
        statistics = _refresh(run, name, table, table.dynamic, refreshed)
        row = {"dt_name": str(name), "statistics": statistics, "refreshed_dt_count": len(refreshed)}
        row["data_timestamp"] = int(time.time() * 1000)
        return Result.of("dt_name, statistics, refreshed_dt_count:int, data_timestamp:int", [row])
    elif action != "SET":
        table.dynamic.suspended = action == "SUSPEND"
    return Result.status()


@handles("SHOW DYNAMIC TABLES")
def show_dynamic_tables(run: Execution, reader: Reader) -> Result:
    show = Show.read(run, reader, "DYNAMIC TABLES")
    rows = (
        _row(run, name, table, table.dynamic)
        for name, table in show.relations()
        if isinstance(table, Table) and table.dynamic and show.wants(name.name)
    )
    return show.answer(_HEADER, rows)


def _refresh(run: Execution, name: Name, table: Table, dynamic: Dynamic, refreshed: set[Table]) -> str:
    """Refresh the dynamic tables that ``table`` reads and then itself, each on its own warehouse."""

    def fill(own: Execution, _: str) -> Result:
        plan, storage = Plan(own, parse_query(dynamic.sql)), own.engine.create(table.columns)
        plan.start()
        ((inserted,),) = own.duck(f"INSERT INTO {storage.name} FROM ({plan.sql()})")
        counts = {
            "insertedRows": inserted,
            "copiedRows": 0,
            "deletedRows": partitions.size(own.engine, table).rows,
        }
        table.storage, table.last_altered, dynamic.refreshed = storage, time.time(), own.query.started
        return Result.text("statistics", json.dumps(counts))

    refreshed.add(table)
    names = {relation: each for each, relation in run.account.catalog.relations().items()}
    for source in _dry_plan(_as_owner(run, dynamic), name, dynamic).tables.values():
        if source.dynamic and source not in refreshed:
            _refresh(run, names[source], source, source.dynamic, refreshed)
    first = None if dynamic.refreshed else dynamic.options.get("INITIALIZATION_WAREHOUSE")
    sql = f"alter dynamic table {name} refresh at {int(time.time() * 1000)}"
    query = background.start(
        run.account, dynamic.owner, name, first or dynamic.options["WAREHOUSE"], sql, work=fill
    )
    return str(background.await_result(run, query).table[0][0])


def _as_owner(run: Execution, dynamic: Dynamic) -> Execution:
    """Return an execution under the owner's role, with which a refresh reads its sources whoever asks for it."""
    query = copy.copy(run.query)
    query.session = copy.copy(run.session)
    query.session.role = dynamic.owner
    return Execution(run.account, query)


def _dry_plan(run: Execution, name: Name, dynamic: Dynamic) -> Plan:
    plan = Plan(run, parse_query(dynamic.sql), dry=True, scope=name[:2])
    if any(table.dynamic for table in plan.behind_views):
        # Snowflake documents this limit, and not its error.
        raise errors.syntax("a dynamic table cannot read a view that queries another dynamic table")
    return plan


def _options(run: Execution, reader: Reader) -> dict[str, str]:
    options = {}
    while not reader.done and not reader.at("AS"):
        key = reader.expect("WAREHOUSE", "INITIALIZATION_WAREHOUSE", *_VALUES)
        reader.expect("=")
        options[key] = (
            str(reader.value()) if key in _VALUES else run.find_warehouse(reader.name_or_string()).name
        )
        if key in _VALUES and not re.fullmatch(_VALUES[key], options[key].upper()):
            raise errors.invalid_value(options[key], key)
        reader.accept(",")
    return options


def _row(run: Execution, name: Name, table: Table, dynamic: Dynamic) -> dict[str, Any]:
    size = partitions.size(run.engine, table)
    monitors = any(run.access.may(privilege, "DYNAMIC TABLE", *name) for privilege in ("MONITOR", "OPERATE"))
    return {
        **dict.fromkeys(("cluster_by", "comment"), ""),
        **dict.fromkeys(("is_clone", "is_replica", "is_iceberg"), "false"),
        **{key.lower(): value for key, value in dynamic.options.items()},
        **name.columns,
        "created_on": table.created_on,
        "rows": size.rows,
        "bytes": size.bytes,
        "owner": dynamic.owner,
        "refresh_mode": "FULL",
        "text": dynamic.text,
        "automatic_clustering": "OFF",
        "scheduling_state": "SUSPENDED" if dynamic.suspended else "ACTIVE",
        "data_timestamp": dynamic.refreshed,
        "owner_role_type": "ROLE",
        **dict.fromkeys(() if monitors else ("text", "warehouse", "scheduling_state")),
    }
