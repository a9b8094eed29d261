"""CREATE VIEW. A view is kept as its query, and expanded wherever it is read."""

from __future__ import annotations

from airflow_dex.sandbox.data.catalog import View
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.definitions import read_columns
from airflow_dex.sandbox.sql.plan import Plan
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.create_table import with_declared
from airflow_dex.sandbox.statements.ddl import CREATE, Creation
from airflow_dex.sandbox.statements.select import describe, parse_query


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
