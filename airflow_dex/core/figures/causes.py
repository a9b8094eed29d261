"""Splits the change in one task's or model's cost among its causes, and words each. Pure.

A cost is runs x tries a run x credits a second x billed seconds a try. Each factor gets the part of the change that its
own growth makes up of the whole growth, on a logarithmic scale. So the parts add up to the change.

>>> before, after = (Work(busy_seconds=60 * n, credits=n / 60, runs=n, tries=n) for n in (7, 14))
>>> sentence(likeliest(effects(before, after)), "orders", before, after)
'More runs: orders ran 14 times, against 7.'
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from airflow_dex.core.billing.amounts import show_seconds
from airflow_dex.core.ledger.schema import UNCOUNTED

Cause = Literal["runs", "sql", "bytes", "size", "idle", "retries", "reuse", "other_work", "unknown"]
Effects = dict[Cause, float]
"""The credits of change that each cause explains."""

_TELLING = 0.2
"""Evidence counts if it has moved by this fraction."""

_SUMS = (
    "busy_seconds",
    "idle_seconds",
    "credits",
    "statement_seconds",
    "runs",
    "tries",
    "bytes",
    "tries_with_bytes",
)
_NOT_ITS_OWN = "No cause is known in its own work, but its share of idle time has changed"
_LABELS: dict[Cause, tuple[str, str]] = {
    "runs": ("More runs", "Fewer runs"),
    "sql": ("Changed SQL", "Changed SQL"),
    "bytes": ("More bytes read", "Fewer bytes read"),
    "size": ("A larger warehouse", "A smaller warehouse"),
    "idle": ("More idle time", "Less idle time"),
    "retries": ("More retries", "Fewer retries"),
    "reuse": ("Less reuse", "More reuse"),
    "other_work": (_NOT_ITS_OWN, _NOT_ITS_OWN),
}


class Work(Struct, gc=False):
    """What one task or model did in a period."""

    busy_seconds: float = 0.0
    idle_seconds: float = 0.0
    credits: float = 0.0
    statement_seconds: float = 0.0
    runs: float = 0.0
    tries: float = 0.0
    bytes: float = 0.0
    tries_with_bytes: float = 0.0
    reused_seconds: float = 0.0
    by_sql: dict[str, float] = {}
    """Statement seconds by each window's fingerprints."""
    by_warehouse: dict[str, float] = {}
    """Credits by warehouse."""

    def add(self, row: Mapping[str, Any]) -> None:
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + row[name])
        sql, warehouse = row["fingerprints"], row["warehouse"]
        self.by_sql[sql] = self.by_sql.get(sql, 0) + row["statement_seconds"]
        self.by_warehouse[warehouse] = self.by_warehouse.get(warehouse, 0) + row["credits"]

    @property
    def warehouse(self) -> str:
        return max(self.by_warehouse, key=self.by_warehouse.__getitem__, default="")

    @property
    def billed_seconds(self) -> float:
        return self.busy_seconds + self.idle_seconds

    @property
    def rate(self) -> float:
        """Credits an hour."""
        return 3600 * self.credits / self.billed_seconds

    @property
    def built(self) -> float:
        """The fraction of the statement time that reuse did not save."""
        return (
            self.statement_seconds / (self.statement_seconds + self.reused_seconds)
            if self.reused_seconds
            else 1
        )

    @property
    def seconds_a_try(self) -> float:
        return self.statement_seconds / self.tries

    @property
    def bytes_a_try(self) -> float:
        return self.bytes / self.tries_with_bytes if self.tries_with_bytes else 0.0


def effects(before: Work, after: Work) -> Effects:
    change, both = after.credits - before.credits, (before, after)
    if any(UNCOUNTED in work.by_sql for work in both):
        return {"unknown": change}
    if unrun := [work for work in both if not work.tries]:
        return {"reuse" if unrun[0].reused_seconds else "runs": change}
    if min(figure for work in both for figure in (work.credits, work.billed_seconds, work.runs)) <= 0:
        return {"unknown": change}
    weight = _log_mean(before.credits, after.credits)
    busy, idle = (
        [getattr(work, name) / work.tries for work in both] for name in ("busy_seconds", "idle_seconds")
    )
    per_second = weight / _log_mean(busy[0] + idle[0], busy[1] + idle[1])
    # Idle time is shared pro rata, so some of it follows the task's own time.
    follows = clamped(idle[0] * (busy[1] / busy[0] - 1) if busy[0] > 0 else 0, idle[1] - idle[0])
    longer, why_longer = per_second * (busy[1] - busy[0] + follows), _why_longer(before, after)
    found: Effects = {
        "runs": weight * math.log(after.runs / before.runs),
        "retries": weight * math.log(after.tries / after.runs / (before.tries / before.runs)),
        "size": weight * math.log(after.rate / before.rate),
        "idle": per_second * (idle[1] - idle[0] - follows),
        "reuse": 0.0,
        why_longer: longer,
    }
    if abs(math.log(after.rate / before.rate)) > _TELLING and found["size"] * longer < 0:
        _move(found, why_longer, "size", longer)  # A larger warehouse is quicker.
    by_reuse = weight * math.log(after.built / before.built) if before.built and after.built else 0
    for cause in ("runs", why_longer):  # Reuse saves a whole run of a task, or some of its statements.
        _move(found, cause, "reuse", clamped(by_reuse - found["reuse"], found[cause]))
    return found


def likeliest(found: Effects) -> Cause:
    """The cause that explains most of the change, if that is at least two fifths of it."""
    change = sum(found.values())
    cause = max(found, key=lambda each: found[each] * change)
    return cause if change and found[cause] / change >= 0.4 else "unknown"


def total(every: list[Effects]) -> Effects:
    sums = Counter[Cause]()
    for each in every:
        sums.update(each)
    return dict(sums)


def sentence(cause: Cause, name: str, before: Work, after: Work, *, is_rise: bool | None = None) -> str:
    if cause == "unknown":
        return "No cause is known."
    is_rise = after.credits > before.credits if is_rise is None else is_rise
    return f"{_LABELS[cause][0 if is_rise else 1]}: {_evidence(cause, name, before, after)}."


def _evidence(cause: Cause, name: str, before: Work, after: Work) -> str:
    if cause == "reuse":
        return f"{1 - after.built:.0%} of the statement time of {name} was reused, against {1 - before.built:.0%}"
    if cause == "runs":
        return f"{name} ran {_times(after.runs)}, against {before.runs:,.0f}"
    if cause == "retries":
        again, before_that = (work.tries - work.runs for work in (after, before))
        return f"{name} was retried {_times(again)}, against {before_that:,.0f}"
    if cause == "size":
        was = "" if before.warehouse == after.warehouse else f" on {before.warehouse}"
        return f"{name} ran on {after.warehouse} at {after.rate:.3g} credits an hour, against {before.rate:.3g}{was}"
    if cause == "bytes":
        return f"a try of {name} read {_bytes(after.bytes_a_try)}, against {_bytes(before.bytes_a_try)}"
    if cause == "sql":
        return f"a try of {name} took {show_seconds(after.seconds_a_try)}, against {show_seconds(before.seconds_a_try)}"
    now, then = (show_seconds(work.idle_seconds / work.tries) for work in (after, before))
    return f"a try of {name} paid for {now} of idle time on {after.warehouse}, against {then}"


def _why_longer(before: Work, after: Work) -> Cause:
    """Name why a try takes more or less time, if the gate saw anything else change with it."""
    if not (before.statement_seconds > 0 and after.statement_seconds > 0):
        return "unknown"
    if abs(growth := math.log(after.seconds_a_try / before.seconds_a_try)) < math.log1p(_TELLING):
        return "unknown"
    # Where a table's name has a date in it, every try's SQL is new.
    is_steady = len(before.by_sql) <= max(2, before.tries / 3)
    if (
        is_steady
        and max(_unmatched(after, before), _unmatched(before, after) if after.tries > 1 else 0) > _TELLING
    ):
        return "sql"
    if before.bytes_a_try and after.bytes_a_try:
        more = math.log(after.bytes_a_try / before.bytes_a_try)
        if more / growth >= 0.5 and abs(more) >= math.log1p(_TELLING):
            return "bytes"
    return "unknown"


def _unmatched(work: Work, other: Work) -> float:
    """The fraction of the work's statement time in windows with a statement that the other never sent."""
    if other.by_sql.get("", 0) > _TELLING * other.statement_seconds:
        return 0.0
    known = {each for sql in other.by_sql for each in sql.split()}
    new = sum(seconds for sql, seconds in work.by_sql.items() if not known.issuperset(sql.split()))
    return new / work.statement_seconds


def _move(found: Effects, source: Cause, target: Cause, credits: float) -> None:
    found[source] -= credits
    found[target] += credits


def clamped(value: float, limit: float) -> float:
    """Clamp a value to between 0 and the limit, which may be negative."""
    return sorted((0.0, value, limit))[1]


def _log_mean(first: float, second: float) -> float:
    return first if math.isclose(first, second) else (second - first) / math.log(second / first)


def _times(count: float) -> str:
    return "once" if count == 1 else f"{count:,.0f} times"


def _bytes(count: float) -> str:
    power = min(4, int(math.log10(max(1, count)) // 3))
    return f"{count / 1000**power:,.1f}".removesuffix(".0") + " " + ("bytes", "kB", "MB", "GB", "TB")[power]
