"""Task keys, shared budgets, and where each budget stands."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Any, Literal
from zoneinfo import ZoneInfo

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.selection import Selection, matches
from airflow_dex.core.billing.spans import Span

Period = Literal["day", "week", "month"]
PERIODS: tuple[Period, ...] = ("day", "week", "month")

_ZONES_DIFFER_BY = 900
"""Every zone's midnight falls on a quarter of an hour."""

OWN = "task"
"""The name of a task's own budget, among the shared ones."""

COMMON = -1
"""The part of a budget that is not set aside. The other parts go by the index of their set-aside."""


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


def spender_of(key: str, stamp: str) -> str:
    return f"{key}|{stamp}" if stamp else key


def split_spender(spender: str) -> tuple[str, str]:
    """Return the DAG id and the stamp of a `TaskKey.spender`.

    >>> split_spender('prod/sales|{"tags":["a"]}'), split_spender("sales")
    (('sales', '{"tags":["a"]}'), ('sales', ''))
    """
    key, _, stamp = spender.partition("|")
    return key[key.find("/") + 1 :], stamp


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
    """The key of the try's own total. Set only where the try's own budget has to cover its bill."""
    deployment: str = ""
    policy: str = field(default="", compare=False)
    """The version of the policy under which the work began."""
    stamp: str = field(default="", compare=False)
    """The labels by which budgets select the work."""
    price: float = field(default=0.0, compare=False)
    """Dollars a credit, under that policy. 0 if it sets none."""

    @classmethod
    def of(cls, ti: Any) -> TaskKey:
        """Build the key of an Airflow task instance."""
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
    def spender(self) -> str:
        """The name under which running totals are kept: the `dag_key`, and then the stamp."""
        return spender_of(self.dag_key, self.stamp)

    @property
    def run(self) -> dict[str, Any]:
        """The values that select the run's entries in the ledger."""
        return {"deployment": self.deployment, "dag_id": self.dag_id, "run_id": self.run_id}

    @property
    def instance(self) -> dict[str, Any]:
        """The values that select the task instance's entries, of all tries."""
        return {**self.run, "task_id": self.task_id, "map_index": self.map_index}

    @property
    def run_total(self) -> str:
        return f"run:{self.dag_id}:{self.run_id}" if self.run_id else ""

    def totals(self, at: float, zones: Collection[str] = ()) -> list[str]:
        """The keys of the running totals that a window opened at this time adds to, in UTC and these zones."""
        keys = [period_of(period, at, zone)[0] for zone in dict.fromkeys(["", *zones]) for period in PERIODS]
        return [key for key in (*keys, self.run_total, self.own_total) if key]


@dataclass(frozen=True)
class SetAside:
    """A part of a budget that only the work that it selects may spend."""

    name: str
    """The selector in words, such as "tags: critical"."""
    selection: Selection
    amount: float
    """In the unit of the budget's limit."""
    until: str = ""
    """The time of day, such as "10:00", from which what is left of it may be freed."""
    fraction: float = 0.0
    """The fraction of the limit, if the amount was written in per cent."""


@dataclass(frozen=True)
class Budget:
    """A limit on one running total, or on the part of that total that some work spent.

    A budget is chosen for one piece of work, "the current work". `part` and `run` describe that work.
    """

    name: str
    """The policy key that sets the budget, with any `only` in brackets."""
    limit: Amount
    total: str
    dags: tuple[str, ...] = ("*",)
    resets: float | None = None
    topped_up: float = 0.0
    """The part of the limit that top-ups and approvals added."""
    deployment: str = ""
    """The deployment whose spend counts. If empty, every deployment's does."""
    only: str = field(default="", compare=False)
    """The tasks that the budget stops, if an override or another bundle's file sets it."""
    source: str = field(default="", compare=False)
    override: int | None = field(default=None, compare=False)
    """The file that sets the budget, and the index of the override there."""
    selection: Selection | None = None
    """The labels and teams that select the budget's work, besides `dags`."""
    set_asides: tuple[SetAside, ...] = ()
    part: int = COMMON
    """The part of the budget that the current work spends first."""
    counted_parts: tuple[int, ...] | None = None
    """If set, only the work of these parts counts."""
    waits: bool = field(default=False, compare=False)
    """True if the budget's tasks wait for room instead of being refused."""
    run: str = field(default="", compare=False)
    """The `run_total` of the current work."""
    granted: float = 0.0
    """The part of the limit that grants added."""
    only_run: str = ""
    """If set, only this run's holds count."""
    without_runs: tuple[tuple[str, int], ...] = ()
    """The pairs of a run and a part whose holds do not count."""

    @property
    def setting(self) -> str:
        """The policy key that sets the budget."""
        return self.name.removesuffix(f"[{self.only}]")

    @property
    def limit_key(self) -> str:
        """The policy key of the limit, such as `overrides[2].budgets.finance.limit`."""
        key = f"{self.setting}.limit" if self.setting.startswith("budgets.") else self.setting
        return key if self.override is None else f"overrides[{self.override}].{key}"

    def is_called(self, name: str) -> bool:
        return name in (self.name, self.setting, self.setting.partition(".")[2])

    @property
    def as_written(self) -> float:
        """The limit without its top-ups and grants."""
        return self.limit.value - self.topped_up - self.granted

    @property
    def after_reset(self) -> float:
        """How much the current work may spend of a new period."""
        return self.as_written - sum(
            each.amount for part, each in enumerate(self.set_asides) if part != self.part
        )

    @property
    def key(self) -> str:
        """The name of this budget in this period or run."""
        return f"{self.name}/{self.total}"

    @property
    def top_ups(self) -> str:
        """The key of the running total of the budget's top-ups."""
        return f"added:{self.key}"

    @property
    def grants(self) -> str:
        """The key of the running totals of the budget's grants, which are top-ups for single runs."""
        return f"granted:{self.key}"

    @property
    def before_grants(self) -> str:
        """The key of the running totals of what runs with a grant were charged before that grant."""
        return f"before_grant:{self.key}"

    @property
    def period(self) -> Period | None:
        return next((period for period in PERIODS if self.total.startswith(f"{period}:")), None)

    @property
    def zone(self) -> str:
        """The time zone at whose midnight the period begins. Empty for UTC."""
        return self.total.partition("@")[2] if self.resets else ""

    @property
    def span(self) -> Span | None:
        """The start and the end of the budget's period.

        >>> Budget("day", Amount(1), "day:1969-12-31@America/New_York", resets=18000).span
        (-68400.0, 18000.0)
        """
        return _span(period, self.total, self.zone) if (period := self.period) else None

    @property
    def title(self) -> str:
        """The budget's name for people, such as "Daily budget" or "Monthly budget finance"."""
        kind = {"day": "Daily", "week": "Weekly", "month": "Monthly", None: "Run"}[self.period]
        title = f"{kind} budget {self.setting.partition('budgets.')[2]}".strip()
        return f"{title} for {self.only}" if self.only else title

    def raised_by(self, topped_up: float, granted: float) -> Budget:
        """The budget with these amounts in place of any earlier top-ups and grants."""
        if (topped_up, granted) == (self.topped_up, self.granted):
            return self
        limit = replace(self.limit, value=self.as_written + topped_up + granted)
        return replace(self, limit=limit, topped_up=topped_up, granted=granted)

    def at(self, now: float) -> Budget:
        """Return this budget for the period that holds this time."""
        if not self.period:
            return self
        total, resets = period_of(self.period, now, self.zone)
        return replace(self, total=total, resets=resets)

    @property
    def is_selective(self) -> bool:
        """Whether the budget treats some spenders differently from others."""
        return bool("*" not in self.dags or self.selection or self.set_asides)

    def covers(self, dag_id: str) -> bool:
        """Whether some work of this DAG may count against the budget."""
        return matches(dag_id, self.dags) and (not self.selection or self.selection.may_select(dag_id))

    def counts(self, spender: str) -> bool:
        """Whether the spend of a `TaskKey.spender` counts against the budget."""
        dag_id, stamp = split_spender(spender)
        return (
            is_within(spender, self.deployment or None)
            and matches(dag_id, self.dags)
            and (not self.selection or self.selection.selects(dag_id, stamp))
            and (self.counted_parts is None or self.part_of(spender) in self.counted_parts)
        )

    def part_of(self, spender: str) -> int:
        """Return the index of the first set-aside that selects the work, or COMMON."""
        whose = split_spender(spender)
        for part, set_aside in enumerate(self.set_asides):
            if set_aside.selection.selects(*whose):
                return part
        return COMMON

    def narrowed(self, *parts: int) -> Budget:
        return replace(self, counted_parts=parts, part=COMMON)

    def time_of(self, clock: str) -> float:
        """Return when the period's first day reaches a time of day, such as "10:00"."""
        first = date.fromisoformat(self.total.partition(":")[2].partition("@")[0])
        zone = ZoneInfo(self.zone) if self.zone else UTC
        return datetime.combine(first, time.fromisoformat(clock), zone).timestamp()

    def extension_of(self, set_aside: SetAside) -> str:
        """The key of the running total of the seconds for which its work has kept a set-aside past `until`."""
        return f"kept:{self.key}:{set_aside.name}"


@dataclass(frozen=True)
class Grant:
    """A top-up that only one run may spend. It pays for the run's work before the rest of the budget does.

    For all other work, the limit rises by just what the grant has paid and holds. So other work neither gains nor
    loses, and the rest lapses with the run. Figures are in the limit's unit.
    """

    run: str
    """A `run_total`."""
    part: int
    """The part of the budget in which the grant pays for the run's work."""
    amount: float = 0.0
    charged: float = 0.0
    """What that work has been charged since the grant was made. It may be more than the amount."""
    held: float = 0.0

    @property
    def paid(self) -> float:
        return min(self.amount, max(0.0, self.charged))

    @property
    def left(self) -> float:
        return max(0.0, self.amount - self.paid - self.held)

    def pays_for(self, budget: Budget, run: str, spender: str) -> bool:
        return self.run == run and budget.narrowed(self.part).counts(spender)


@dataclass(frozen=True)
class SetAsideStatus:
    set_aside: SetAside
    charged: Spend
    held: Spend
    is_kept: bool = True
    """False once the unspent rest of the set-aside has been freed."""


@dataclass(frozen=True)
class BudgetStatus:
    """Where a budget stands. Plain numbers are in the limit's unit."""

    budget: Budget
    charged: Spend
    held: Spend
    set_asides: tuple[SetAsideStatus, ...] = ()
    grants: tuple[Grant, ...] = ()

    @property
    def own_grant(self) -> Grant:
        """The current work's grant. The amount is 0 if there is none."""
        whose = (self.budget.run, self.budget.part)
        return next((each for each in self.grants if (each.run, each.part) == whose), Grant(*whose))

    @property
    def left(self) -> float:
        """The amount that is neither charged nor held, for all work together."""
        return self.budget.limit.value - self.budget.limit.measure(self.charged + self.held)

    @property
    def available(self) -> float:
        """How much the current work may spend. The work keeps its set-aside even if the rest is overspent."""
        own = self.unspent(self.budget.part)
        return max(own, self._beside_set_asides) if own else self._beside_set_asides

    @property
    def common_left(self) -> float:
        return self.left - sum(map(self.unspent, range(len(self.set_asides))))

    @property
    def unspent_top_ups(self) -> float:
        """The unspent amount of the top-ups that any run may spend."""
        return max(0.0, min(self.budget.topped_up, self.chosen_for(TaskKey()).common_left))

    def unspent(self, part: int) -> float:
        """What is still kept for a set-aside's work."""
        if part == COMMON or not (status := self.set_asides[part]).is_kept:
            return 0.0
        amount = status.set_aside.amount + self._granted(part)
        return max(0.0, amount - self.budget.limit.measure(status.charged + status.held))

    def lacks(self, spend: Spend) -> float:
        """Return the top-up that the current work needs to spend this much, or 0."""
        needed = self.budget.limit.measure(spend)
        return needed - self._beside_set_asides if needed > self.available else 0.0

    def chosen_for(self, task_key: TaskKey) -> BudgetStatus:
        part, run = self.budget.part_of(task_key.spender), task_key.run_total
        if part == self.budget.part and not self.grants:
            return self
        return replace(self, budget=replace(self.budget, part=part, run=run)).with_grants(self.grants)

    def holding(self, more: Spend) -> BudgetStatus:
        """Return the status with the current work holding this much more."""
        set_asides = tuple(
            replace(each, held=each.held + more) if part == self.budget.part else each
            for part, each in enumerate(self.set_asides)
        )
        own = self.own_grant
        held = replace(own, held=own.held + self.budget.limit.measure(more))
        grants = (held if each is own else each for each in self.grants)
        return replace(self, held=self.held + more, set_asides=set_asides).with_grants(grants)

    def without_holds(self) -> BudgetStatus:
        set_asides = tuple(replace(each, held=Spend()) for each in self.set_asides)
        grants = (replace(each, held=0.0) for each in self.grants)
        return replace(self, held=Spend(), set_asides=set_asides).with_grants(grants)

    def with_grants(self, grants: Iterable[Grant]) -> BudgetStatus:
        """The status with these grants, and its limit raised by them."""
        if not (given := tuple(grants)):
            return self
        status = replace(self, grants=given)
        return replace(status, budget=self.budget.raised_by(self.budget.topped_up, status._granted()))

    def _granted(self, part: int | None = None) -> float:
        """What the grants add to one part, or to all. Only the work's own grant counts in full."""
        own = self.own_grant
        return sum(
            each.amount if each is own else each.amount - each.left
            for each in self.grants
            if part in (None, each.part)
        )

    @property
    def _beside_set_asides(self) -> float:
        return self.common_left + self.unspent(self.budget.part)


@dataclass(frozen=True)
class Tally:
    """What the ledger's totals come to for one budget."""

    charged: Spend
    added: Spend = field(default_factory=Spend)
    """The sum of the top-ups."""
    by_set_aside: tuple[Spend, ...] = ()
    kept_until: tuple[float, ...] = ()
    """For each set-aside, when it is freed unless its work is running."""
    grants: tuple[Grant, ...] = ()


def period_of(period: Period, at: float, zone: str = "") -> tuple[str, float]:
    """The key and the end of the day, week (from Monday) or month that holds this time. With no zone, in UTC.

    >>> period_of("week", 0), period_of("day", 0, "America/New_York")
    (('week:1969-12-29', 345600.0), ('day:1969-12-31@America/New_York', 18000.0))
    """
    key, _, end = _period(period, int(at // _ZONES_DIFFER_BY), zone)
    return key, end


def hour_of_week(at: float) -> str:
    """The key of the total of one UTC hour of the day, over a week. Forecasts take the daily pattern from these.

    >>> hour_of_week(3 * 3600)
    'hour:3:week:1969-12-29'
    """
    return f"hour:{int(at // 3600 % 24)}:{period_of('week', at)[0]}"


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
