"""The bill of any span of time, shared out fairly: past days from their kept sums, and the rest from the entries."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from msgspec import json
from sqlalchemy import ColumnElement, FromClause, func, literal, or_, select, tuple_

from airflow_dex.core.billing.budgets import is_within, split_key
from airflow_dex.core.figures import days, uses
from airflow_dex.core.figures.days import DAY
from airflow_dex.core.figures.savings import Replayed, savings_of
from airflow_dex.core.figures.shares import Sums, add_to, no_sums, shares_of
from airflow_dex.core.figures.uses import Use
from airflow_dex.core.ledger import schema
from airflow_dex.core.ledger.dag_keys import among
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import (
    DAGS_OF_DAY,
    SHARE_FIGURES,
    SHARE_KEYS,
    TASKS_OF_DAY,
    TASKS_OF_WEEK,
    UNCOUNTED,
    shares,
)

Row = dict[str, Any]
T = TypeVar("T")

_NOT_IN_0006: dict[str, Any] = {
    "account": literal(""),
    "fingerprints": literal(UNCOUNTED),
    **{name: literal(0.0) for name in SHARE_FIGURES[SHARE_FIGURES.index("priced_credits") :]},
}
"""Stand-ins for the columns that format 0006 lacks. Only a write migrates a ledger."""


@dataclass(frozen=True)
class Scope:
    dags: Collection[str] | None = None
    """None stands for every DAG. Likewise for `tasks` and `deployment`."""
    tasks: Collection[str] | None = None
    deployment: str | None = None
    """Work of no deployment counts for every deployment."""
    shown: Collection[tuple[str, str]] = ()
    """Each WATCHER producer, with a dbt node that it builds and that one of the tasks shows."""

    def within(self, table: FromClause) -> list[ColumnElement[bool]]:
        c, of_dags = table.c, among(table.c.dag_id, self.deployment, self.dags)
        if self.tasks is None:
            return of_dags
        producers, node = {producer for producer, _ in self.shown}, c["model" if "model" in c else "node"]
        is_ours = c.task_id.in_(self.tasks) | tuple_(c.task_id, node).in_(self.shown)
        return [*of_dags, c.task_id.in_({*self.tasks, *producers}), *([is_ours] if producers else [])]

    def has(self, dag_id: str, task_id: str = "", model: str = "") -> bool:
        is_task = self.tasks is None or task_id in self.tasks or (task_id, model) in self.shown
        return (self.dags is None or dag_id in self.dags) and is_task


ALL = Scope()


class Bill:
    """The bill for one page or command, which reads each part of the ledger once. A window counts when it opened."""

    def __init__(self, database: Database, now: float) -> None:
        self.database, self.now = database, now
        self._kept = cache(lambda wanted: days.up_to_date(database, wanted))
        self._from_entries = cache(self._read)

    def shares(self, since: float, until: float | None, by: Sequence[str], scope: Scope = ALL) -> list[Row]:
        """Return the fair shares, grouped `by` some of "day", "deployment" and SHARE_KEYS, most expensive first."""
        stored = list(dict.fromkeys("dag_id" if name == "deployment" else name for name in by))
        sums = self._sums(since, until, stored, scope)
        if "dag_id" not in stored:
            return ranked(by, sums)
        merged, place = no_sums(), stored.index("dag_id")
        places = [(*stored, "deployment").index(name) for name in by]
        for key, figures in sums.items():
            deployment, dag_id = split_key(key[place])
            unkeyed = (*key[:place], dag_id, *key[place + 1 :], deployment)
            add_to(merged, tuple(map(unkeyed.__getitem__, places)), figures)
        return ranked(by, merged)

    def _sums(self, since: float, until: float | None, by: Sequence[str], scope: Scope) -> Sums:
        kept, gaps = self._parts(since, until)
        unkept: list[tuple[int, Sums]] = list(self._each_day(gaps, shares_of))
        levels = {DAGS_OF_DAY: kept}
        if {"task_id", "model"} & set(by) or scope.tasks is not None:
            whole = self._whole_days(since, until)
            weeks = set() if "day" in by else _weeks(kept, whole, {day for day, _ in unkept})
            levels = {
                TASKS_OF_WEEK: weeks,
                TASKS_OF_DAY: {d for d in kept if days.week_of(d).start not in weeks},
            }
        lacking = {} if self.database.is_current else _NOT_IN_0006
        columns = [lacking.get(key, shares.c[key]) for key in by]
        columns += [lacking.get(name, func.sum(shares.c[name])) for name in SHARE_FIGURES]
        query = select(*columns).where(*scope.within(shares)).having(func.count() > 0)
        sums, query = no_sums(), query.group_by(*(shares.c[key] for key in by if key not in lacking))
        chosen = [
            (shares.c.level == level) & shares.c.day.in_(firsts) for level, firsts in levels.items() if firsts
        ]
        if chosen:
            with self.database.reading() as connection:
                for row in connection.execute(query.where(or_(*chosen))).all():
                    sums[tuple(row[: len(by)])] = tuple(row[len(by) :])
        places = [("day", *SHARE_KEYS).index(key) for key in by]
        for day, found in unkept:
            for key, figures in found.items():
                if is_within(key[0], scope.deployment) and scope.has(split_key(key[0])[1], *key[1:3]):
                    add_to(sums, tuple(map((day, *key).__getitem__, places)), figures)  # type: ignore[arg-type]
        return sums

    def first_day(self, deployment: str | None) -> float:
        """Return the midnight before the oldest work that the ledger still knows."""
        e, s = schema.entries.c, shares.c
        oldest = select(e.opened_at).where(*among(e.dag_id, deployment)).order_by(e.opened_at)
        pruned = (
            select(s.day * DAY).where(s.level == DAGS_OF_DAY, *among(s.dag_id, deployment)).order_by(s.day)
        )
        with self.database.reading() as connection:
            found = [at for query in (oldest, pruned) for at in connection.scalars(query.limit(1))]
        return float(min(found, default=self.now) // DAY * DAY)

    def savings(self, since: float, until: float | None) -> list[Replayed]:
        kept, gaps = self._parts(since, until)
        found = [one for _, day in self._each_day(gaps, savings_of) for one in day]
        if kept:
            with self.database.reading() as connection:
                for text in connection.scalars(
                    select(schema.days.c.savings).where(schema.days.c.day.in_(kept))
                ):
                    found += json.decode(text, type=list[Replayed])
        return found

    def _whole_days(self, since: float, until: float | None) -> range:
        """Return the days that lie wholly in the span and have ended."""
        return range(math.ceil(since / DAY), int(min(self.now, math.inf if until is None else until) // DAY))

    def _parts(self, since: float, until: float | None) -> tuple[set[int], list[tuple[float, float]]]:
        """The whole days that are kept, and the spans beside them."""
        until, midnight = math.inf if until is None or until > self.now else until, self.now // DAY * DAY
        kept = self._kept(self._whole_days(since, until))
        # Cut at midnight, so that all spans share one reading of today.
        past, today = days.gaps(since, min(until, midnight), kept), (max(since, midnight), until)
        return kept, [*past, *([today] if today[0] < until else [])]

    def _each_day(
        self, gaps: list[tuple[float, float]], work_out: Callable[[Sequence[Use]], T]
    ) -> Iterator[tuple[int, T]]:
        for start, end in gaps:
            yield from self._from_entries(start, end, work_out)

    def _read(
        self, start: float, end: float, work_out: Callable[[Sequence[Use]], Any]
    ) -> list[tuple[int, Any]]:
        found = uses.read(self.database, start, None if end == math.inf else end)
        return [(day, work_out(its)) for day, its in days.by_day(found)]


def _weeks(kept: set[int], whole: range, unkept: set[int]) -> set[int]:
    """The first days of the weeks whose kept sums are all that there is of them."""
    weeks = map(days.week_of, kept)
    return {
        week.start for week in weeks if week[0] in whole and week[-1] in whole and unkept.isdisjoint(week)
    }


def ranked(by: Sequence[str], sums: Sums) -> list[Row]:
    names, rows = (*by, *SHARE_FIGURES, "billed_seconds", "credits"), []
    for key in sorted(sums):
        figures = sums[key]
        totals = figures[0] + figures[2], figures[1] + figures[3]
        rows.append(dict(zip(names, (*key, *figures, *totals), strict=True)))
    return sorted(rows, key=lambda row: -round(row["credits"], 9))


def regrouped(rows: Sequence[Row], name_of: Callable[[Row], str]) -> list[Row]:
    """Sum rows of `Bill.shares` by "name"."""
    sums = no_sums()
    for row in rows:
        add_to(sums, (name_of(row),), [row[name] for name in SHARE_FIGURES])
    return ranked(("name",), sums)
