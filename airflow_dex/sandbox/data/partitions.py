"""Micro-partitions: blocks of rows in the order of insertion, each with a size and each column's range."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from airflow_dex.sandbox.data.catalog import Table
from airflow_dex.sandbox.data.columns import Column, quote
from airflow_dex.sandbox.data.engine import Engine

ROWS_PER_PARTITION = 2048
# Brings LINEITEM to about 30 bytes a row.
COMPRESSION = 4


class Size(NamedTuple):
    partitions: int
    rows: int
    bytes: int


def size(engine: Engine, table: Table, conditions: Sequence[str] = ()) -> Size:
    """The size of the partitions that meet ``conditions``, which are written over `low`, `high` and `nulls`."""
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


def low(column: str) -> str:
    return quote(f"min {column}")


def high(column: str) -> str:
    return quote(f"max {column}")


def nulls(column: str) -> str:
    return quote(f"nulls {column}")


def _statistics(cursor: Any, table: Table) -> pa.Table:
    with table.latch:
        storage = table.storage
        if storage.statistics is None:
            width = " + ".join(_width(column) for column in table.columns)
            ranges = ", ".join(
                f"min({quote(c.name)}) AS {low(c.name)}, max({quote(c.name)}) AS {high(c.name)}, "
                f"count(*) - count({quote(c.name)}) AS {nulls(c.name)}"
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
