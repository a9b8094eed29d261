"""Where each day, week or month budget is heading, by the pattern of the spend that it counts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

from airflow_dex.core.billing.budgets import COMMON, Budget, BudgetStatus, hour_of_week, period_of
from airflow_dex.core.billing.pattern import DAY, FEWEST_DAYS, HOUR, MOST_DAYS, Pattern
from airflow_dex.core.ledger import totals
from airflow_dex.core.ledger.database import Database

_WEEKS_OF_HOURS = 4
"""The present week is left out, since today has had only some of its hours."""


@dataclass(frozen=True)
class Forecast:
    budget: Budget
    days: int
    """The number of days of history."""
    ends_at: tuple[float, ...] = ()
    """The low, the likely and the high total for the period, if nothing is refused. Empty with too little history."""
    runs_out: tuple[float | None, ...] = ()
    """When the low, the likely and the high total reach the limit. None for one that does not before the reset."""
    is_of_common_part: bool = False
    """True if `runs_out` is for the work that has no set-aside, which is refused sooner."""

    @property
    def is_heading_over(self) -> bool:
        return bool(self.runs_out and self.runs_out[1])

    def __str__(self) -> str:
        if not self.ends_at:
            return f"too little history ({self.days} of {FEWEST_DAYS} days)"
        low, _, high = (f"{100 * each / self.budget.limit.value:,.0f}" for each in self.ends_at)
        ends = f"ends the {self.budget.period} at {low if low == high else f'{low} to {high}'}%"
        latest, likely, earliest = (at and self._shown(at) for at in self.runs_out)
        if not likely:
            return ends
        about = (
            f"at about {likely} {self.budget.zone or 'UTC'}"
            if self.budget.period == "day"
            else f"on about {likely}"
        )
        between = (
            "" if earliest == latest else f" ({earliest} to {latest})" if latest else f" (from {earliest} on)"
        )
        if self.is_of_common_part:
            return f"runs out for work with no set-aside {about}{between}, and without its limit {ends}"
        return f"runs out {about}{between}, and without its limit {ends}"

    def described(self) -> dict[str, Any]:
        names = ("low", "likely", "high")
        times = (at and datetime.fromtimestamp(round(at), UTC).isoformat() for at in self.runs_out)
        return {
            "words": str(self),
            "days_of_history": self.days,
            "ends_at": dict(zip(names, (round(each, 6) for each in self.ends_at), strict=False)) or None,
            "runs_out": dict(zip(("latest", "likely", "earliest"), times, strict=False)) or None,
        }

    def _shown(self, at: float) -> str:
        zone = ZoneInfo(self.budget.zone) if self.budget.zone else UTC
        if self.budget.period == "day":
            return f"{datetime.fromtimestamp(at // 600 * 600, zone):%H:%M}"
        return f"{datetime.fromtimestamp(at, zone):%a %d %b}"


def forecasts_of(database: Database, statuses: Sequence[BudgetStatus], now: float) -> dict[Budget, Forecast]:
    """Forecast each budget whose period is under way, and which has something left."""
    today = int(now // DAY)
    days = {period_of("day", day * DAY)[0]: day for day in range(today - MOST_DAYS - 1, today)}
    midnights = ((today - 7 * week) * DAY for week in range(1, _WEEKS_OF_HOURS + 1))
    hours = {hour_of_week(midnight + hour * HOUR): hour for midnight in midnights for hour in range(24)}
    read = cache(lambda in_detail: totals.read(database, [*days, *hours], in_detail=in_detail))

    def of(status: BudgetStatus, counted: Budget, since: int | None = None) -> Forecast:
        spent = defaultdict[str, float](float)
        counts, column = cache(counted.counts), 3 if counted.limit.unit == "seconds" else 4
        for row in read("*" not in counted.dags or bool(counted.selection or counted.counted_parts)):
            if counts(row[2]):
                spent[row[1]] += row[column] * (counted.limit.price or 1)
        # The first day with any spend is only a part of a day.
        first = since or min((day for key, day in days.items() if key in spent), default=today) + 1
        by_hour = [sum(spent[key] for key in hours if hours[key] == hour) for hour in range(24)]
        return forecast(status, first, [spent[key] for key in days if days[key] >= first], by_hour, now)

    found = {}
    for status in (each for each in statuses if (each.budget.resets or 0) > now and each.left > 0):
        found[status.budget] = whole = of(status, status.budget)
        for common, until in _common_part(status) if whole.ends_at else ():
            runs_out = of(common, status.budget.narrowed(COMMON), today - whole.days).runs_out
            if runs_out[1] and runs_out[1] < min(until, whole.runs_out[1] or math.inf):
                found[status.budget] = replace(whole, runs_out=runs_out, is_of_common_part=True)
                break
    return found


def _common_part(status: BudgetStatus) -> Iterator[tuple[BudgetStatus, float]]:
    """Yield statuses with only the common part left, each with its end. Each freed set-aside adds to that part."""
    budget = status.budget
    kept = sorted(
        (budget.time_of(each.until) if each.until else math.inf, status.unspent(part))
        for part, each in enumerate(budget.set_asides)
        if status.unspent(part)
    )
    for number, (until, _) in enumerate(kept):
        aside = min(status.left, sum(amount for _, amount in kept[number:]))
        yield replace(status, held=status.held + budget.limit.as_spend(aside)), until
        if until == math.inf:
            return


def forecast(
    status: BudgetStatus, first_day: int, days: Sequence[float], hours: Sequence[float], now: float
) -> Forecast:
    """Forecast one budget. `days` reach from `first_day` to yesterday. `days` and `hours` are in the limit's unit."""
    budget = status.budget
    if len(days) < FEWEST_DAYS or not budget.resets:
        return Forecast(budget, len(days))
    pattern, used = Pattern(first_day, days, hours), budget.limit.value - status.left
    to_come, spread = list(pattern.by_hour(now, budget.resets)), pattern.spread(now, budget.resets)
    scales, expected = (1 / spread, 1, spread), sum(spend for _, spend in to_come)
    return Forecast(
        budget,
        len(days),
        tuple(used + expected * scale for scale in scales),
        tuple(_when_spent(status.left / scale, now, to_come) for scale in scales),
    )


def _when_spent(left: float, since: float, to_come: Sequence[tuple[float, float]]) -> float | None:
    for until, spend in to_come:
        if spend > left:
            return since + (until - since) * left / spend
        left, since = left - spend, until
    return None
