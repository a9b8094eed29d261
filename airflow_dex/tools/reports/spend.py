"""Recent spend, from the rollups."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, func, select

from airflow_dex.core.billing.budgets import period_of, start_of
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import rollups, trends

WEEKS = 4
"""Whole weeks, before the present one."""

JUMP, _MIN_JUMP, _MIN_TRIES = 2, 10 / 3600, 4

Row = dict[str, Any]

_FIGURES = [column.name for column in rollups.c if not column.primary_key]


@dataclass(frozen=True)
class Scope:
    dags: Collection[str] | None = None
    """None is all of them."""
    task_id: str | None = None

    def within(self, table: Table) -> list[ColumnElement[bool]]:
        dags: list[ColumnElement[bool]] = [] if self.dags is None else [table.c.dag_id.in_(self.dags)]
        return dags if self.task_id is None else [*dags, table.c.task_id == self.task_id]


def since(now: float) -> float:
    return start_of("week", now) - WEEKS * 7 * 86400


def days(now: float) -> list[str]:
    return [period_of("day", at)[0] for at in range(int(since(now)), int(now) + 1, 86400)]


def by_day(database: Database, scope: Scope, now: float, *keys: str) -> list[Row]:
    """`keys` are among period, dag_id and warehouse."""
    return _rows(database, _sums(scope, days(now), keys))


def by_model(database: Database, scope: Scope, now: float, limit: int) -> list[Row]:
    """The most expensive dbt nodes and SQL tasks."""
    weeks = [period_of("week", now - week * 7 * 86400)[0] for week in range(WEEKS + 1)]
    return _rows(database, _sums(scope, weeks, ("dag_id", "task_id", "model")).limit(limit))


def jumps(database: Database, scope: Scope, now: float, limit: int) -> list[Row]:
    """Tasks whose latest try cost at least twice the usual, and at least 10 s of an X-Small more.

    Only statement time is compared, because which task pays a warehouse's tail is a matter of timing.
    """
    t = trends.c
    more = t.credits - t.usual_credits
    query = select(trends).where(*scope.within(trends), t.at >= since(now), t.tries >= _MIN_TRIES)
    query = query.where(t.credits >= JUMP * t.usual_credits, more >= _MIN_JUMP, t.usual_credits > 0)
    return _rows(database, query.order_by(more.desc()).limit(limit))


def added_up(rows: Iterable[Row], *keys: str) -> list[Row]:
    """Sums rows of `by_day`, grouped by these keys. Most expensive first."""
    groups: dict[tuple[str, ...], Row] = {}
    for row in rows:
        group = groups.setdefault(tuple(row[key] for key in keys), {key: row[key] for key in keys})
        group |= {name: group.get(name, 0) + row[name] for name in _FIGURES}
    return sorted(groups.values(), key=lambda group: -group["credits"])


def _sums(scope: Scope, periods: list[str], keys: tuple[str, ...]) -> Select[Any]:
    groups = [rollups.c[key] for key in keys]
    sums = [func.sum(rollups.c[name]).label(name) for name in _FIGURES]
    query = select(*groups, *sums).where(rollups.c.period.in_(periods), *scope.within(rollups))
    return query.group_by(*groups).order_by(func.sum(rollups.c.credits).desc(), *groups)


def _rows(database: Database, query: Select[Any]) -> list[Row]:
    with database.reading() as connection:
        return [dict(row) for row in connection.execute(query).mappings()]
