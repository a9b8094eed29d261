"""Whose work it is, and which shared budgets it counts against."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from airflow_dex.core.billing.amounts import Amount, Spend

Period = Literal["day", "week", "month"]
PERIODS: tuple[Period, ...] = ("day", "week", "month")


@dataclass(frozen=True)
class TaskKey:
    """One try of a task, or one dbt node in it. Outside Airflow the names are empty."""

    dag_id: str = ""
    run_id: str = ""
    task_id: str = ""
    map_index: int = -1
    try_number: int = 0
    node: str = ""
    own_total: str = ""
    """The key of its own total, where its own budget has to cover its bill."""

    @property
    def run_total(self) -> str:
        return f"run:{self.dag_id}:{self.run_id}" if self.run_id else ""

    def totals(self, at: float) -> list[str]:
        """The keys of the running totals that a window opened at this time adds to."""
        keys = [*(period_of(period, at)[0] for period in PERIODS), self.run_total, self.own_total]
        return [key for key in keys if key]


@dataclass(frozen=True)
class Budget:
    """A limit on one running total, or on the part of it that some DAGs spent."""

    name: str
    """The policy key that sets it."""
    limit: Amount
    total: str
    dags: tuple[str, ...] = ("*",)
    resets: float | None = None
    topped_up: float = 0.0
    """The part of the limit that top-ups and approvals added."""

    @property
    def key(self) -> str:
        """Names this budget in this period or run."""
        return f"{self.name}/{self.total}"

    @property
    def top_ups(self) -> str:
        """The key of the running total of what was added to it."""
        return f"added:{self.key}"

    @property
    def period(self) -> Period | None:
        return next((period for period in PERIODS if self.total.startswith(f"{period}:")), None)

    def raised_by(self, added: Spend) -> Budget:
        """With `added` in place of any earlier top-ups."""
        more = self.limit.measure(added)
        value = self.limit.value - self.topped_up + more
        return replace(self, limit=replace(self.limit, value=value), topped_up=more)

    def at(self, now: float) -> Budget:
        """The same limit, for the period that holds this time."""
        if not self.period:
            return self
        total, resets = period_of(self.period, now)
        return replace(self, total=total, resets=resets)

    def covers(self, dag_id: str) -> bool:
        return matches(dag_id, self.dags)


@dataclass(frozen=True)
class BudgetStatus:
    """Where a budget stands."""

    budget: Budget
    charged: Spend
    held: Spend

    @property
    def left(self) -> float:
        """In the limit's unit."""
        return self.budget.limit.value - self.budget.limit.measure(self.charged + self.held)


def matches(name: str, patterns: Sequence[str]) -> bool:
    return "*" in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def period_of(period: Period, at: float) -> tuple[str, float]:
    """The key and the end of the UTC day, week (from Monday) or month that holds this time.

    >>> period_of("week", 0)
    ('week:1969-12-29', 345600.0)
    """
    return _period_of_day(period, int(at // 86400))


@lru_cache(maxsize=256)
def _period_of_day(period: Period, day: int) -> tuple[str, float]:
    start = datetime.fromtimestamp(day * 86400, UTC)
    if period == "day":
        end = start + timedelta(days=1)
    elif period == "week":
        start -= timedelta(days=start.weekday())
        end = start + timedelta(days=7)
    else:
        start = start.replace(day=1)
        end = (start + timedelta(days=32)).replace(day=1)
    return f"{period}:{start.date()}", end.timestamp()


def start_of(period: Period, at: float) -> float:
    day = period_of(period, at)[0].partition(":")[2]
    return datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()
