"""Notices a column that was dropped and added again, which may leave a table's token and definition as they were.

An added column goes last, and holds its default in every row. So if the definition is the same, the last column is
such a column. EXPLAIN needs no warehouse, and tells how many partitions may hold that default, or anything else.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

from airflow_dex.core.reuse.relations import Filling, Relation
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.guard import Name, quote

Ask = Callable[[str], list[Row]]


def with_filling(ask: Ask, tables: Collection[Relation]) -> Iterator[Relation]:
    """The tables, each with how its last column is filled."""
    with_default = _partitions(ask, tables, is_default=True)
    throughout = {name for name, (matching, total) in with_default.items() if 0 < matching == total}
    with_other = _partitions(ask, [each for each in tables if each.name in throughout], is_default=False)
    for table in tables:
        filling: Filling = "filled"
        if table.name in throughout:
            filling = "mixed" if with_other[table.name][0] else "default"
        yield replace(table, filling=filling)


def explain(ask: Ask, query: str) -> list[dict[str, Any]]:
    """The steps of a query's plan, with the names of their objects unquoted."""
    [row] = ask(f"explain using json {query}")
    steps = (step for steps in json.loads(row["content"])["Operations"] for step in steps)
    return [
        {**step, "objects": [each.replace('"', "") for each in step.get("objects", ())]} for step in steps
    ]


def as_in_plan(name: Name) -> str:
    return ".".join(name).replace('"', "")


def _partitions(ask: Ask, tables: Collection[Relation], *, is_default: bool) -> dict[Name, tuple[int, int]]:
    """By table: how many partitions may have a matching row, and of how many. A scan of none may be left out."""
    if not tables:
        return {}
    query = " union all ".join(
        f"select 1 from {quote(*each.name)} where {_condition(each, is_default=is_default)}"
        for each in tables
    )
    scans = {
        name: (step["partitionsAssigned"], step["partitionsTotal"])
        for step in explain(ask, query)
        if step["operation"] == "TableScan"
        for name in step["objects"]
    }
    return {each.name: scans.get(as_in_plan(each.name), (0, 0)) for each in tables}


def _condition(table: Relation, *, is_default: bool) -> str:
    column, default = table.definition.last_column
    if not default:
        return f"{column} is null" if is_default else f"{column} is not null"
    return f"{column} = {default}" if is_default else f"({column} <> {default} or {column} is null)"
