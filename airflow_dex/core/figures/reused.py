"""What reuse has saved: the statement time that each build took when it last ran, at its warehouse's rate."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, Table, func, select

from airflow_dex.core.figures.bill import ALL, Row, Scope
from airflow_dex.core.figures.days import DAY
from airflow_dex.core.ledger.dag_keys import unkeyed
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.reuses import FIGURES
from airflow_dex.core.ledger.schema import REUSE_KEYS, reuse_days, reuses

_Part = tuple[Table, Sequence[ColumnElement[bool]]]


def in_span(database: Database, since: float, until: float | None, scope: Scope = ALL) -> list[Row]:
    """Sum the savings by REUSE_KEYS, the largest first. Whole days come from their stored sums."""
    at, first = reuses.c.at, math.ceil(since / DAY)
    if until is None:
        parts: list[_Part] = [
            (reuse_days, [reuse_days.c.day >= first]),
            (reuses, [at >= since, at < first * DAY]),
        ]
    else:
        end = max(first, int(until // DAY))
        parts = [
            (reuse_days, [reuse_days.c.day >= first, reuse_days.c.day < end]),
            (reuses, [at >= since, at < min(until, first * DAY)]),
            (reuses, [at >= end * DAY, at < until]),
        ]
    return _summed(database, parts, scope)


def in_run(database: Database, run_id: str, scope: Scope, map_index: int | None) -> list[Row]:
    of_instance = [] if map_index is None else [reuses.c.map_index == map_index]
    return _summed(database, [(reuses, [reuses.c.run_id == run_id, *of_instance])], scope)


def total(rows: Iterable[Row]) -> Row:
    rows = list(rows)
    return {name: sum(row[name] for row in rows) for name in FIGURES}


def _summed(database: Database, parts: Sequence[_Part], scope: Scope) -> list[Row]:
    sums: dict[tuple[str, ...], Row] = {}
    with database.reading() as connection:
        for table, conditions in parts if database.is_recent else ():  # An older ledger has no such tables.
            keys = [table.c[name] for name in REUSE_KEYS]
            query = select(*keys, *(func.sum(table.c[name]).label(name) for name in FIGURES))
            for found in connection.execute(query.where(*conditions, *scope.within(table)).group_by(*keys)):
                row = unkeyed(found._asdict())
                key = tuple(row[name] for name in REUSE_KEYS)
                sums[key] = row | total([row, sums[key]]) if key in sums else row
    return sorted(sums.values(), key=lambda row: (-row["credits"], row["model"], row["task_id"]))
