"""EXPLAIN USING JSON. DuckDB's plan says which tables are scanned and which filters reach each scan."""

from __future__ import annotations

import json
from typing import Any

from fakesnow import statement_type
from sqlglot import exp

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data import partitions
from airflow_dex.sandbox.data.catalog import Name, Table
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.plan import Plan
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.sql.translate import parse
from airflow_dex.sandbox.statements.ddl import Creation
from airflow_dex.sandbox.statements.dml import plan_write
from airflow_dex.sandbox.statements.select import parse_query

_COUNTS = ("partitionsTotal", "partitionsAssigned", "bytesAssigned")
# By a word in the name of DuckDB's operator. Its other operators are left out.
_OPERATIONS = {
    "JOIN": "Join",
    "CROSS_PRODUCT": "CartesianJoin",
    "GROUP_BY": "Aggregate",
    "AGGREGATE": "Aggregate",
    "WINDOW": "WindowFunction",
    "ORDER_BY": "Sort",
    "TOP_N": "SortWithLimit",
    "LIMIT": "Limit",
    "FILTER": "Filter",
    "UNION": "UnionAll",
    "INSERT": "Insert",
    "UPDATE": "Update",
    "DELETE": "Delete",
    "MERGE_INTO": "Merge",
}


@handles("EXPLAIN")
def explain(run: Execution, reader: Reader) -> Result:
    if not reader.accept("EXPLAIN USING JSON"):
        raise errors.not_modelled("EXPLAIN other than EXPLAIN USING JSON")
    is_write = any(map(reader.at, ("CREATE", "MERGE", "UPDATE", "DELETE")))
    if is_write and run.account.readings["write_plans"] == "unplanned":
        raise errors.SqlError(2, "0A000", "Unsupported feature 'EXPLAIN of this statement'.")
    target, plan = _plan(run, reader)
    if plan.reads_information_schema:
        raise errors.SqlError(2, "0A000", "Unsupported feature 'EXPLAIN on INFORMATION_SCHEMA'.")
    with run.account.changed:
        sql = plan.sql(target.storage if target else None)
        relations = [*run.catalog.relations().items(), *run.session.temporary.items()]
        transaction = run.session.transaction
        tables = {
            storage.name: (name, table)
            for name, table in relations
            if isinstance(table, Table)
            for storage in (table.storage, *(transaction.visible(table)[:1] if transaction else ()))
            if storage.made
        }
    nodes: list[dict[str, Any]] = [{"id": 0, "operation": "Result"}]
    for operator in json.loads(run.duck(f"EXPLAIN (FORMAT JSON) {sql}")[0][1]):
        _add(run, operator, 0, tables, nodes)
    totals = {count: sum(node.get(count, 0) for node in nodes) for count in _COUNTS}
    content = json.dumps({"GlobalStats": totals, "Operations": [nodes]})
    return Result.text("content", content, statement_type.UNKNOWN)


def _plan(run: Execution, reader: Reader) -> tuple[Table | None, Plan]:
    if any(map(reader.at, ("INSERT", "UPDATE", "DELETE", "MERGE"))):
        return plan_write(run, parse(reader.rest()), dry=True)
    if reader.at("CREATE") and any(token.key == "TABLE" for token in reader.tokens[:10]):
        Creation.read(reader, "TABLE").keeps_relation(run, run.qualify(reader.path()))
        reader.skip_past("AS")
    elif not any(map(reader.at, ("SELECT", "WITH", "("))):
        raise errors.not_modelled("EXPLAIN of anything but a query, DML or CREATE TABLE ... AS")
    query = parse_query(reader.rest())
    if run.account.readings["added_column"] == "scanned":
        relations = (*run.catalog.relations().values(), *run.session.temporary.values())
        added = {column.name for relation in relations for column in relation.columns if column.is_added}
        for where in list(query.find_all(exp.Where)):
            if any(column.name in added for column in where.find_all(exp.Column)):
                where.pop()
    return None, Plan(run, query, dry=True)


def _add(
    run: Execution,
    operator: dict[str, Any],
    parent: int,
    tables: dict[str, tuple[Name, Table]],
    nodes: list[dict[str, Any]],
) -> None:
    details = operator.get("extra_info", {})
    scanned = "SCAN" in operator["name"] and tables.get(details.get("Table", "").rpartition(".")[2])
    operation = next((name for word, name in _OPERATIONS.items() if word in operator["name"]), None)
    if scanned or operation:
        nodes.append({"id": len(nodes), "parentOperators": [parent], "operation": operation or "TableScan"})
        parent = len(nodes) - 1
    if scanned:
        name, table = scanned
        conditions = partitions.conditions_for(_as_list(details.get("Filters")))
        whole, left = partitions.size(run.engine, table), partitions.size(run.engine, table, conditions)
        nodes[-1] |= {"objects": [str(name)], "expressions": _as_list(details.get("Projections"))}
        nodes[-1] |= dict(zip(_COUNTS, (whole.partitions, left.partitions, left.bytes), strict=True))
    for child in operator["children"]:
        _add(run, child, parent, tables, nodes)


def _as_list(value: str | list[str] | None) -> list[str]:
    return value if isinstance(value, list) else [value] if value else []
