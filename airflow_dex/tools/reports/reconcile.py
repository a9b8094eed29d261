"""Compares the ledger with Snowflake's own metering, hour by hour, with no I/O."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from math import inf
from operator import itemgetter

from airflow_dex.core.billing.spans import Span, clip, length, union
from airflow_dex.core.billing.warehouse import MINIMUM, SUSPEND_CHECK
from airflow_dex.core.figures.uses import Use

HOUR = 3600

_WINDOWS_PER_DAG = 10


@dataclass(frozen=True)
class Queries:
    """When queries used one warehouse, by QUERY_HISTORY. Each list is a `union`."""

    ours: Sequence[Span] = ()
    """The spans of the sessions that the ledger knows."""
    others: Sequence[Span] = ()


@dataclass
class Hour:
    """One warehouse's hour, in credits: metered = charged + others + error."""

    metered: float = 0.0
    charged: float = 0.0
    """What the gate charged, without the corrections that `reconcile` has booked."""
    others: float = 0.0
    shared: bool = False
    """Whether other people used the warehouse too, or may have."""
    slack: float = 0.0
    """The credits that a late suspend may have added, unseen, to the tails that end in this hour."""
    rate: float = 0.0
    """Credits an hour for one cluster; 0 if no gated work had the warehouse up."""
    tail: float = 0.0
    _by_dag: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    _largest: dict[str, list[tuple[float, str]]] = field(default_factory=lambda: defaultdict(list))

    @property
    def error(self) -> float:
        return self.metered - self.charged - self.others

    @property
    def proven_error(self) -> float:
        """The error that may be booked. In a shared hour, an error above `slack` may all be other people's spend."""
        return 0.0 if self.shared and self.error > self.slack else self.error

    def add(self, use: Use, credits: float) -> None:
        self.charged += credits
        weight = max(credits, 1e-9)
        self._by_dag[use.dag_key] += weight
        self._largest[use.dag_key] = nlargest(
            _WINDOWS_PER_DAG, [*self._largest[use.dag_key], (weight, use.window_id)]
        )

    def shares(self) -> dict[str, float]:
        """Return each window's share of a correction. A DAG's share follows its spend, on its largest windows."""
        whole, shares = sum(self._by_dag.values()), defaultdict[str, float](float)
        for dag_id, windows in self._largest.items():
            listed = sum(weight for weight, _ in windows)
            for weight, window_id in windows:
                shares[window_id] += self._by_dag[dag_id] / whole * weight / listed
        return dict(shares)


def compare(
    uses: Iterable[Use], metered: Mapping[int, float], queries: Queries | None, span: Span
) -> dict[int, Hour]:
    """Compare one warehouse's hours within `span`, and return them by their start.

    `uses` are in order of opening. `queries` is None if the role may not read them.
    In an hour with gated work, other people are assigned no more than their queries and tails can explain.
    """
    hours, seen, tail = _by_hour(uses), queries or Queries(), 0.0
    starts = sorted(start for start in {*hours, *metered} if span[0] <= start < span[1])
    for start in starts:
        hour = hours[start]
        hour.metered, tail = metered.get(start, 0.0), hour.tail or tail
        reach = max(MINIMUM, tail + SUSPEND_CHECK)
        ours, theirs = _uptime(seen.ours, start, reach), _uptime(seen.others, start, reach)
        hour.shared = queries is None or bool(theirs)
        if hour.rate:
            hour.others = max(0.0, min(hour.error, length(theirs) * hour.rate / HOUR))
        elif hour.shared or not ours:  # Otherwise a gated query outlived its window: our error.
            hour.others = hour.metered
    return {start: hours[start] for start in starts}


def _uptime(queries: Sequence[Span], hour: int, reach: float) -> list[Span]:
    """Return the parts of the hour for which these queries can have kept the warehouse up."""
    first = bisect_left(queries, hour - reach, key=itemgetter(1))
    near = queries[first : bisect_left(queries, hour + HOUR, key=itemgetter(0))]
    return clip(union((start, end + reach) for start, end in near), hour, hour + HOUR)


def _by_hour(uses: Iterable[Use]) -> dict[int, Hour]:
    """Spread each window's charge over the uptime that it added to that of earlier windows."""
    hours: dict[int, Hour] = defaultdict(Hour)
    paid_until, rate = -inf, 0.0

    def add_slack() -> None:
        for hour, seconds in _in_hours(paid_until, paid_until + SUSPEND_CHECK) if rate else ():
            hours[hour].slack += seconds * rate / HOUR

    for use in uses:
        first, last = (use.busy[0][0], use.busy[-1][1]) if use.busy else (use.opened, use.opened)
        if not (use.busy or use.gate_credits):
            continue
        last = min(last, first + use.gate_seconds) if use.expired else last
        if first > paid_until:
            add_slack()
        start = max(first, paid_until) if paid_until < last + use.tail else first
        reach = max(first + MINIMUM, last + use.tail + SUSPEND_CHECK)
        end = max(last, start + 0.001, min(start + use.gate_seconds, reach))
        for hour, seconds in _in_hours(start, end):
            hours[hour].add(use, use.gate_credits * seconds / (end - start))
        for hour, _ in _in_hours(first, end + SUSPEND_CHECK):
            hours[hour].add(use, 0)  # Include an hour that only the window's late suspend reaches.
            hours[hour].rate, hours[hour].tail = max(use.rate, hours[hour].rate), use.tail
        paid_until, rate = max(paid_until, end), use.rate
    add_slack()
    return hours


def _in_hours(start: float, end: float) -> Iterator[tuple[int, float]]:
    for hour in range(int(start // HOUR) * HOUR, int(end) + 1, HOUR):
        if (seconds := min(end, hour + HOUR) - max(start, hour)) > 0:
            yield hour, seconds
