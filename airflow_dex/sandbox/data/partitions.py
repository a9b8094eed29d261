"""Micro-partitions: blocks of rows in the order of insertion, each with a size and each column's range."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from airflow_dex.sandbox.data.catalog import Table
from airflow_dex.sandbox.data.columns import Column, quote
from airflow_dex.sandbox.data.engine import Engine

ROWS_PER_PARTITION = 2048
# Brings LINEITEM to about 30 bytes a row.
COMPRESSION = 4
_TESTS: dict[type, str] = {
    exp.EQ: "{low} <= {value} AND {high} >= {value}",
    exp.NEQ: "{low} <> {value} OR {high} <> {value}",
    exp.GT: "{high} > {value}",
    exp.GTE: "{high} >= {value}",
    exp.LT: "{low} < {value}",
    exp.LTE: "{low} <= {value}",
}


class Size(NamedTuple):
    partitions: int
    rows: int
    bytes: int


def size(engine: Engine, table: Table, conditions: Sequence[str] = ()) -> Size:
    """Return the size of the partitions that meet ``conditions``, which come from ``conditions_for``."""
    if not table.storage.made:
        return Size(0, 0, 0)
    with engine.cursor() as cursor:
        statistics = _statistics(cursor, table)
        if not conditions:
            rows, stored = (sum(statistics[column].to_pylist()) for column in ("rows", "bytes"))
            return Size(len(statistics), rows, stored)
        cursor.register("partitions", statistics)
        totals = "count(*), coalesce(sum(rows), 0), coalesce(sum(bytes), 0)"
        where = " AND ".join(f"({condition})" for condition in conditions)
        return Size(*cursor.execute(f"SELECT {totals} FROM partitions WHERE {where}").fetchall()[0])


def _low(column: str) -> str:
    return quote(f"min {column}")


def _high(column: str) -> str:
    return quote(f"max {column}")


def _nulls(column: str) -> str:
    return quote(f"nulls {column}")


def _statistics(cursor: Any, table: Table) -> pa.Table:
    with table.latch:
        storage = table.storage
        if storage.statistics is None:
            width = " + ".join(_width(column) for column in table.columns)
            ranges = ", ".join(
                f"min({quote(c.name)}) AS {_low(c.name)}, max({quote(c.name)}) AS {_high(c.name)}, "
                f"count(*) - count({quote(c.name)}) AS {_nulls(c.name)}"
                for c in table.columns
            )
            storage.statistics = cursor.sql(
                f"SELECT count(*) AS rows, ceil(sum({width}) / {COMPRESSION})::BIGINT AS bytes, {ranges} "
                f"FROM {storage.name} GROUP BY rowid // {ROWS_PER_PARTITION}"
            ).to_arrow_table()
        return storage.statistics


def _width(column: Column) -> str:
    if column.type in ("VARCHAR", "JSON", "BLOB"):
        return f"coalesce(strlen({quote(column.name)}::VARCHAR), 1)"
    return {"BOOLEAN": "1", "DATE": "4"}.get(column.family, "8")


def conditions_for(filters: list[str]) -> list[str]:
    """Turn each filter of a DuckDB scan into a condition that any partition with a matching row meets.

    A partition is judged by each column's minimum, maximum and count of NULLs.

    >>> conditions_for(["(DAY >= 5) AND (NOTE LIKE '%a%')"])
    ['("max DAY" >= 5) AND (true)']
    """
    found = []
    for text in filters:
        try:
            found.append(_condition(sqlglot.parse_one(text.removeprefix("optional: "), read="duckdb")))
        except SqlglotError:
            continue  # a filter that is not SQL prunes nothing
    return found


def _condition(node: exp.Expr) -> str:
    node = node.unnest()
    if isinstance(node, exp.And | exp.Or):
        return f"({_condition(node.this)}) {node.key.upper()} ({_condition(node.expression)})"
    if isinstance(node, exp.Between):
        return f"{_test(exp.GTE, node.this, node.args['low'])} AND {_test(exp.LTE, node.this, node.args['high'])}"
    tested = node.this.unnest() if isinstance(node, exp.Not) else node
    if (
        isinstance(tested, exp.Is)
        and isinstance(tested.expression, exp.Null)
        and isinstance(tested.this, exp.Column)
    ):
        is_negated = isinstance(node, exp.Not) != bool(tested.args.get("negate"))
        return f"{_nulls(tested.this.name)} {'< rows' if is_negated else '> 0'}"
    if isinstance(node, exp.In) and node.expressions:
        return " OR ".join(_test(exp.EQ, node.this, value) for value in node.expressions)
    return _test(type(node), node.this, node.expression) if type(node) in _TESTS else "true"


def _test(kind: type, column: exp.Expr, value: exp.Expr) -> str:
    if not isinstance(column, exp.Column) or value.find(exp.Column):
        return "true"
    return _TESTS[kind].format(low=_low(column.name), high=_high(column.name), value=value.sql("duckdb"))
