"""Compares the ledger with Snowflake's own metering, hour by hour."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_dex.billing.spans import Span, clip, length, union
from airflow_dex.billing.warehouse import MINIMUM, SUSPEND_CHECK
from airflow_dex.insight.stretches import Stretch

HOUR = 3600


@dataclass
class _Hour:
    credits: float = 0.0
    slack: float = 0.0
    """What the suspend check may have added, unseen, to the stretches that end in it."""
    rate: float = 0.0
    """Credits a second; 0 if no gated work had the warehouse up."""
    tail: float = 0.0


def compare(
    stretches: Iterable[Stretch],
    metered: Mapping[int, float],
    visits: Sequence[Span] | None,
    span: Span,
    tolerance: float,
) -> dict[str, Any]:
    """One warehouse, in credits: metered = ledger + others + error.

    `metered` is by the start of the hour, and `visits` are when other people's queries ran, if that is known.
    Where gated work was there too, they get no more than those queries and their tails can explain.
    """
    ours, hours, slack = _by_hour(stretches), [], 0.0
    for start in sorted(start for start in {*ours, *metered} if span[0] <= start < span[1]):
        hour, meter = ours[start], metered.get(start, 0.0)
        reach = max(MINIMUM, hour.tail + SUSPEND_CHECK) if hour.rate else HOUR
        near = ((a, b + reach) for a, b in visits or () if a < start + HOUR and b + reach > start)
        theirs = length(clip(union(near), start, start + HOUR))
        if hour.rate:
            others = max(0.0, min(meter - hour.credits, theirs * hour.rate))
        else:
            others = meter if theirs or visits is None else 0.0
        figures = {"metered": meter, "ledger": hour.credits, "others": others}
        hours.append({"hour": start, **figures, "error": meter - hour.credits - others})
        slack += hour.slack
    total = {key: sum(row[key] for row in hours) for key in ("metered", "ledger", "others", "error")}
    margin = tolerance * total["ledger"] + 1e-6
    return {**total, "ok": -margin <= total["error"] <= margin + slack, "hours": hours}


def _by_hour(stretches: Iterable[Stretch]) -> dict[int, _Hour]:
    hours: dict[int, _Hour] = defaultdict(_Hour)
    for stretch in stretches:
        start, end = stretch.start, max(stretch.end, stretch.start + 0.001)
        rate = stretch.rate / HOUR
        for hour, seconds in _in_hours(start, end):
            hours[hour].credits += stretch.credits * seconds / (end - start)
        for hour, seconds in _in_hours(end, end + SUSPEND_CHECK):
            hours[hour].slack += seconds * rate
        for hour, _ in _in_hours(start, end + SUSPEND_CHECK):
            hours[hour].rate, hours[hour].tail = max(rate, hours[hour].rate), stretch.tail
    return hours


def _in_hours(start: float, end: float) -> Iterator[tuple[int, float]]:
    for hour in range(int(start // HOUR) * HOUR, int(end) + 1, HOUR):
        if (seconds := min(end, hour + HOUR) - max(start, hour)) > 0:
            yield hour, seconds
