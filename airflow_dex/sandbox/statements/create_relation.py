"""CREATE TABLE, from column definitions, LIKE, CLONE or AS a query; and CREATE VIEW.

A view is kept as its query, and expanded wherever it is read.
"""

from __future__ import annotations

from dataclasses import replace

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import HYBRID, Table, View, securable
from airflow_dex.sandbox.data.columns import Column
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.definitions import read_columns
from airflow_dex.sandbox.sql.plan import Plan
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.ddl import CREATE, Creation, note_ddl
from airflow_dex.sandbox.statements.select import describe, parse_query


@handles(f"{CREATE} ((LOCAL|GLOBAL|SCOPED) )?((TEMP|TEMPORARY|VOLATILE|TRANSIENT|HYBRID) )?TABLE", ddl=True)
def create_table(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "TABLE"), run.qualify(reader.path())
    if kept := creation.keeps_relation(run, name):
        return kept
    options = _options(reader)
    declared = read_columns(run, reader.group()) if reader.at("(") else []
    options |= _options(reader)
    form, source_name = reader.accept("AS", "LIKE", "CLONE"), None
    if form == "AS":
        table = _from_query(run, declared, reader.rest())
    elif form:
        source = run.relation(source_name := run.qualify(reader.path()))
        run.access.require("SELECT", securable(source), *source_name)
        options |= _options(reader)
        reader.end()
        table = Table(list(source.columns), run.engine.create(source.columns))
        if form == "CLONE":
            if not isinstance(source, Table):
                raise errors.wrong_kind("VIEW", "TABLE")
            if HYBRID in (source.kind, *creation.modifiers):
                raise errors.SqlError(
                    391411, "0A000", "This feature is not supported for hybrid tables: 'CLONE'."
                )
            rows = source.storage
            run.duck(f"INSERT INTO {table.storage.name} FROM {rows.name}")
            table.token = source.token
            note_ddl(run, table)
    else:
        reader.end()
        if not declared or not all(column.type for column in declared):
            raise errors.syntax("a table needs columns with types")
        table = Table(declared, run.engine.create(declared))
    table.comment, table.cluster_by = options.get("comment", ""), options.get("cluster_by", "")
    table.kind = "TEMPORARY" if creation.temporary else next(iter(creation.modifiers), "TABLE")
    inserted = run.duck(f"SELECT count(*) FROM {table.storage.name}")[0][0] if form == "AS" else None
    result = creation.publish(run, name, table, copies_grants="copy_grants" in options, source=source_name)
    return replace(result, inserted=inserted)


def with_declared(columns: list[Column], declared: list[Column]) -> list[Column]:
    """A query's columns under the names, and any types, that the statement lists."""
    if declared and len(declared) != len(columns):
        raise errors.SqlError(2026, "42601", "SQL compilation error:\nInvalid column definition list")
    columns = [replace(d, type=d.type or c.type) for d, c in zip(declared, columns, strict=False)] or columns
    if len({column.name for column in columns}) < len(columns):
        raise errors.SqlError(2025, "42S21", "SQL compilation error:\nduplicate column name")
    return columns


def _from_query(run: Execution, declared: list[Column], sql: str) -> Table:
    plan = Plan(run, parse_query(sql))
    columns = with_declared(describe(run, plan), declared)
    run.use_warehouse()
    plan.start()
    storage = run.engine.create(columns)
    run.duck(f"INSERT INTO {storage.name} FROM ({plan.sql()})")
    return Table(columns, storage)


def _options(reader: Reader) -> dict[str, str]:
    options = {}
    while option := reader.accept("COPY GRANTS", "COMMENT =", "CLUSTER BY"):
        if option == "COMMENT =":
            options["comment"] = reader.take("string").value
        elif option == "COPY GRANTS":
            options["copy_grants"] = ""
        else:
            options["cluster_by"] = f"LINEAR({', '.join(reader.group())})"
    return options


@handles(f"{CREATE} (SECURE )?((LOCAL|GLOBAL|SCOPED) )?((TEMP|TEMPORARY|VOLATILE) )?VIEW", ddl=True)
def create_view(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "VIEW"), run.qualify(reader.path())
    if kept := creation.keeps_relation(run, name):
        return kept
    declared = read_columns(run, reader.group()) if reader.at("(") else []
    comment, copies_grants = "", False
    while (option := reader.expect("COPY GRANTS", "COMMENT =", "AS")) != "AS":
        copies_grants |= option == "COPY GRANTS"
        if option == "COMMENT =":
            comment = reader.take("string").value
    query = parse_query(reader.rest())
    plan = Plan(run, query.copy(), dry=True, scope=(name.database, name.schema))
    columns = with_declared(describe(run, plan), declared)
    view = View(columns, query, reader.sql, "SECURE" in creation.modifiers, comment)
    return creation.publish(run, name, view, copies_grants=copies_grants)
