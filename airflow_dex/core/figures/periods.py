"""The spans of whole UTC days that a page or a report can show, and the span that each is compared with."""

from __future__ import annotations

import math
import re
from datetime import UTC, datetime
from typing import Literal

from airflow_dex.core.billing.budgets import period_of, start_of
from airflow_dex.core.figures.days import DAY

Span = tuple[float, float | None]
"""A start and an end. The end is None while the span is under way."""

DEFAULT = "30d"

_FORMS = re.compile(r"[1-9][0-9]?d|2[0-9]{3}-(0[1-9]|1[0-2]|W(0[1-9]|[1-4][0-9]|5[0-3]))")
_DAYS = {"1d": "Today", "7d": "Last 7 days", DEFAULT: "Last 30 days", "90d": "Last 90 days"}
_MONTHS, _WEEKS = 13, ("This week", "Last week", "The week before")
_WEEK = 7 * DAY


def checked(period: str) -> str:
    if not _FORMS.fullmatch(period) or (_kind(period) == "week" and _week_of(_start(period)) != period):
        raise ValueError(
            "give up to 99 days, such as 7d, a week, such as 2027-W02, or a month, such as 2027-01"
        )
    return period


def span(period: str, now: float) -> Span:
    """
    >>> span("2d", 5 * DAY + 1), span("2000-01", 1e9), span("2000-W01", 1e9)
    ((345600.0, None), (946684800.0, 949363200.0), (946857600.0, 947462400.0))
    """
    if (kind := _kind(period)) == "day":
        return start_of("day", now) - (int(period[:-1]) - 1) * DAY, None
    end = period_of(kind, _start(period))[1]
    return _start(period), end if end <= now else None


def before(shown: Span, now: float, period: str = "") -> tuple[float, float]:
    """Return the span to compare with. If `shown` is under way, the earlier span covers as much of its own period.

    >>> before((5 * DAY, None), now=6.5 * DAY) == (3 * DAY, 4.5 * DAY)
    True
    >>> before(span("2000-03", 1e9), 1e9) == span("2000-02", 1e9)
    True
    """
    since, until = shown
    elapsed, kind = max(0.0, min(until or now, now) - since), _kind(period or DEFAULT)
    if (since, until) == (start_of("month", since), period_of("month", since)[1]):
        kind = "month"
    if kind == "day":
        start = since - math.ceil(((until or now) - since) / DAY) * DAY
        return start, start + elapsed
    start = start_of(kind, since - 1)
    return start, since if until and until <= now else min(since, start + elapsed)


def relative(period: str, now: float) -> str:
    """Turn `today`, `last-week` or `last-month` into the period that it means now. Any other stays as it is."""
    months = f"{datetime.fromtimestamp(start_of('month', now) - 1, UTC):%Y-%m}"
    return {"today": "1d", "last-week": _week_of(now - _WEEK), "last-month": months}.get(period, period)


def choices(chosen: str, now: float) -> dict[str, str]:
    """The name of each period that the pages offer."""
    months = [start_of("month", now)]
    while len(months) < _MONTHS:
        months.append(start_of("month", months[-1] - 1))
    found = _DAYS | {_week_of(now - ago * _WEEK): name for ago, name in enumerate(_WEEKS)}
    for period in (*(f"{datetime.fromtimestamp(at, UTC):%Y-%m}" for at in months), chosen):
        found.setdefault(period, _name(period))
    return found


def dates(shown: Span, now: float) -> tuple[str, str]:
    """The first and the last day, as ISO dates."""
    first, last = (
        f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d}" for at in (shown[0], (shown[1] or now) - 1e-3)
    )
    return first, max(first, last)


def _name(period: str) -> str:
    if (kind := _kind(period)) == "day":
        return f"Last {period[:-1]} days"
    first = datetime.fromtimestamp(_start(period), UTC)
    return f"{first:%B %Y}" if kind == "month" else f"The week from {first:%Y-%m-%d}"


def _kind(period: str) -> Literal["day", "week", "month"]:
    return "day" if period.endswith("d") else "week" if "W" in period else "month"


def _start(period: str) -> float:
    year, _, week = period.partition("-W")
    first = datetime.fromisocalendar(int(year), 1, 1) if week else datetime.fromisoformat(f"{period}-01")
    return first.replace(tzinfo=UTC).timestamp() + (int(week or 1) - 1) * _WEEK


def _week_of(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%G-W%V}"
