"""Whose work it is, and which shared budgets it counts against."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from fnmatch import translate
from functools import lru_cache
from typing import Any, Literal
from zoneinfo import ZoneInfo

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.spans import Span

Period = Literal["day", "week", "month"]
PERIODS: tuple[Period, ...] = ("day", "week", "month")

_ZONES_DIFFER_BY = 900
"""Every zone's midnight falls on a quarter of an hour."""

OWN = "task"
"""The name of a task's own budget, among the shared ones."""


def dag_key(deployment: str, dag_id: str = "") -> str:
    """Name a DAG as the ledger stores it. Work of no deployment, such as an earlier release's, has its id alone.

    >>> dag_key("prod", "sales"), dag_key("", "sales"), split_key("prod/sales"), split_key("sales")
    ('prod/sales', 'sales', ('prod', 'sales'), ('', 'sales'))
    """
    return f"{deployment}/{dag_id}" if deployment else dag_id


def split_key(key: str) -> tuple[str, str]:
    """Return the deployment and the DAG id of a `dag_key`. Airflow allows no slash in an id."""
    deployment, slash, dag_id = key.partition("/")
    return (deployment, dag_id) if slash else ("", key)


def is_within(key: str, deployment: str | None) -> bool:
    """Whether a `dag_key` counts for a deployment. Work of no deployment counts for all, and None stands for all."""
    return deployment is None or split_key(key)[0] in ("", deployment)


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
    deployment: str = ""
    policy: str = field(default="", compare=False)
    """The version of the policy under which the work began."""

    @classmethod
    def of(cls, ti: Any) -> TaskKey:
        """Of one of Airflow's task instances."""
        return cls(
            ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index, ti.try_number
        )

    def is_earlier_try_of(self, other: TaskKey) -> bool:
        is_same_task = replace(self, try_number=other.try_number, node="", own_total="") == other
        return is_same_task and self.try_number < other.try_number

    @property
    def dag_key(self) -> str:
        return dag_key(self.deployment, self.dag_id)

    @property
    def run(self) -> dict[str, Any]:
        """What tells its run's entries from all others."""
        return {"deployment": self.deployment, "dag_id": self.dag_id, "run_id": self.run_id}

    @property
    def instance(self) -> dict[str, Any]:
        """The same for its task instance, with all its tries."""
        return {**self.run, "task_id": self.task_id, "map_index": self.map_index}

    @property
    def run_total(self) -> str:
        return f"run:{self.dag_id}:{self.run_id}" if self.run_id else ""

    def totals(self, at: float, zones: Collection[str] = ()) -> list[str]:
        """The keys of the running totals that a window opened at this time adds to, in UTC and these zones."""
        keys = [period_of(period, at, zone)[0] for zone in dict.fromkeys(["", *zones]) for period in PERIODS]
        return [key for key in (*keys, self.run_total, self.own_total) if key]


@dataclass(frozen=True)
class Budget:
    """A limit on one running total, or on the part of it that some DAGs spent."""

    name: str
    """The policy key that sets it, and in brackets any `only`."""
    limit: Amount
    total: str
    dags: tuple[str, ...] = ("*",)
    resets: float | None = None
    topped_up: float = 0.0
    """The part of the limit that top-ups and approvals added."""
    deployment: str = ""
    """Whose spend it counts. With none, it counts everybody's."""
    only: str = field(default="", compare=False)
    """The tasks that it stops, where an override or another bundle's file sets it."""
    source: str = field(default="", compare=False)
    override: int | None = field(default=None, compare=False)
    """The file that sets it, and the index of the override there."""

    @property
    def setting(self) -> str:
        """The policy key that sets it."""
        return self.name.removesuffix(f"[{self.only}]")

    @property
    def limit_key(self) -> str:
        """Where its limit is written, such as `overrides[2].budgets.finance.limit`."""
        key = f"{self.setting}.limit" if self.setting.startswith("budgets.") else self.setting
        return key if self.override is None else f"overrides[{self.override}].{key}"

    def is_called(self, name: str) -> bool:
        return name in (self.name, self.setting, self.setting.partition(".")[2])

    @property
    def as_written(self) -> float:
        """The limit without its top-ups."""
        return self.limit.value - self.topped_up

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

    @property
    def zone(self) -> str:
        """Where its period begins at midnight. Empty for UTC."""
        return self.total.partition("@")[2] if self.resets else ""

    @property
    def span(self) -> Span | None:
        """The start and the end of its period.

        >>> Budget("day", Amount(1), "day:1969-12-31@America/New_York", resets=18000).span
        (-68400.0, 18000.0)
        """
        return _span(period, self.total, self.zone) if (period := self.period) else None

    @property
    def title(self) -> str:
        """For people, such as "Daily budget" or "Monthly budget finance"."""
        kind = {"day": "Daily", "week": "Weekly", "month": "Monthly", None: "Run"}[self.period]
        title = f"{kind} budget {self.setting.partition('budgets.')[2]}".strip()
        return f"{title} for {self.only}" if self.only else title

    def raised_by(self, added: Spend) -> Budget:
        """With `added` in place of any earlier top-ups."""
        more = self.limit.measure(added)
        return replace(self, limit=replace(self.limit, value=self.as_written + more), topped_up=more)

    def at(self, now: float) -> Budget:
        """The same limit, for the period that holds this time."""
        if not self.period:
            return self
        total, resets = period_of(self.period, now, self.zone)
        return replace(self, total=total, resets=resets)

    def covers(self, dag_id: str) -> bool:
        return matches(dag_id, self.dags)

    def counts(self, key: str) -> bool:
        """Whether the spend under a `dag_key` counts against it."""
        return is_within(key, self.deployment or None) and self.covers(split_key(key)[1])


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

    @property
    def unspent_top_ups(self) -> float:
        return max(0.0, min(self.budget.topped_up, self.left))


def matches(name: str, patterns: Sequence[str]) -> bool:
    return "*" in patterns or bool(patterns and _any_of(*patterns).match(name))


@lru_cache(maxsize=256)
def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


def period_of(period: Period, at: float, zone: str = "") -> tuple[str, float]:
    """The key and the end of the day, week (from Monday) or month that holds this time. With no zone, in UTC.

    >>> period_of("week", 0), period_of("day", 0, "America/New_York")
    (('week:1969-12-29', 345600.0), ('day:1969-12-31@America/New_York', 18000.0))
    """
    key, _, end = _period(period, int(at // _ZONES_DIFFER_BY), zone)
    return key, end


def start_of(period: Period, at: float, zone: str = "") -> float:
    return _period(period, int(at // _ZONES_DIFFER_BY), zone)[1]


@lru_cache(maxsize=256)
def _span(period: Period, key: str, zone: str) -> Span:
    first = datetime.fromisoformat(key.partition(":")[2].partition("@")[0])
    noon = first.replace(hour=12, tzinfo=ZoneInfo(zone) if zone else UTC).timestamp()
    return start_of(period, noon, zone), period_of(period, noon, zone)[1]


@lru_cache(maxsize=256)
def _period(period: Period, quarter_hour: int, zone: str) -> tuple[str, float, float]:
    place = ZoneInfo(zone) if zone else UTC
    first = datetime.fromtimestamp(quarter_hour * _ZONES_DIFFER_BY, place).date()
    if period == "day":
        following = first + timedelta(days=1)
    elif period == "week":
        first -= timedelta(days=first.weekday())
        following = first + timedelta(days=7)
    else:
        first = first.replace(day=1)
        following = (first + timedelta(days=32)).replace(day=1)
    start, end = (
        datetime(day.year, day.month, day.day, tzinfo=place).timestamp() for day in (first, following)
    )
    return f"{period}:{first}" + (f"@{zone}" if zone else ""), start, end
