"""Groups windows into stretches of paid uptime, and shares each stretch's bill among them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from math import inf
from typing import Generic, TypeVar

from msgspec import Struct

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.warehouse import CLOCK_SKEW, SUSPEND_CHECK
from airflow_dex.core.figures.uses import Use

Group = TypeVar("Group", bound=Hashable)


class Share(Struct, gc=False):
    """A share of a bill. Idle is all that is not busy: gaps, the tail, the minimum and extra clusters."""

    busy_seconds: float = 0.0
    busy_credits: float = 0.0
    idle_seconds: float = 0.0
    idle_credits: float = 0.0

    @property
    def busy(self) -> Spend:
        return Spend(self.busy_seconds, self.busy_credits)

    @property
    def idle(self) -> Spend:
        return Spend(self.idle_seconds, self.idle_credits)

    def add(self, other: Share) -> None:
        self.busy_seconds += other.busy_seconds
        self.busy_credits += other.busy_credits
        self.idle_seconds += other.idle_seconds
        self.idle_credits += other.idle_credits


@dataclass(slots=True)
class Stretch(Generic[Group]):
    """One warehouse's unbroken uptime. Only sums are kept, since a busy warehouse can stay up for months."""

    start: float
    last_busy: float
    tail: float = 0.0
    rate: float = 0.0
    """The highest rate of its windows."""
    seconds: float = 0.0
    credits: float = 0.0
    priced_credits: float = 0.0
    priced_dollars: float = 0.0
    _groups: dict[Group, list[float]] = field(default_factory=dict)
    """By group: busy seconds, busy credits and the number of windows."""
    _edges: list[tuple[float, int, Group, float]] = field(default_factory=list)
    """A heap of the starts and ends still to be passed: the time, 1 or -1, the group and the rate."""
    _passed: float = -inf
    _running: int = 0
    _each: float = 0.0
    """The busy seconds that a statement would owe by now, had it run from the start."""

    @property
    def end(self) -> float:
        """The end of the billed seconds, but no later than a tail and a suspend check after the last statement."""
        return max(self.last_busy, min(self.start + self.seconds, self.last_busy + self.tail + SUSPEND_CHECK))

    def add(self, use: Use, group: Group) -> None:
        self._pass(use.opened - CLOCK_SKEW)
        self._groups.setdefault(group, [0.0, 0.0, 0])[2] += 1
        self.seconds += use.seconds
        self.credits += use.credits
        if use.price:
            self.priced_credits += use.credits
            self.priced_dollars += use.credits * use.price
        self.tail, self.rate = use.tail, max(self.rate, use.rate)
        for start, end in use.busy:
            heappush(self._edges, (start, 1, group, use.rate))
            heappush(self._edges, (end, -1, group, use.rate))
            self.start, self.last_busy = min(self.start, start), max(self.last_busy, end)

    def shares(self) -> dict[Group, Share]:
        """Return each group's share. A busy second is split evenly among its statements, and idle time pro rata."""
        self._pass(inf)
        seconds, credits, windows = zip(*self._groups.values(), strict=True)
        split = zip(
            _split(self.seconds, seconds, windows), _split(self.credits, credits, windows), strict=True
        )
        shares = (Share(busy_s, busy_c, idle_s, idle_c) for (busy_s, idle_s), (busy_c, idle_c) in split)
        return dict(zip(self._groups, shares, strict=True))

    def _pass(self, until: float) -> None:
        while self._edges and self._edges[0][0] < until:
            at, step, group, rate = heappop(self._edges)
            if at > self._passed:
                self._each += (at - self._passed) / self._running if self._running > 0 else 0
                self._passed = at
            self._running += step
            sums = self._groups[group]
            sums[0] -= step * self._each
            sums[1] -= step * self._each * rate / 3600


def stretches(uses: Iterable[Use], group_of: Callable[[Use], Group]) -> Iterator[Stretch[Group]]:
    """Yield each warehouse's stretches in order. `uses` must come in the order in which they opened."""
    current: dict[tuple[str, str], Stretch[Group]] = {}
    for use in uses:
        stretch = current.get(place := (use.account, use.warehouse))
        if stretch is None or use.opened > stretch.end + CLOCK_SKEW:
            if stretch:
                yield stretch
            start = use.busy[0][0] if use.busy else use.opened
            stretch = current[place] = Stretch(start, start)
        stretch.add(use, group_of(use))
    yield from current.values()


def _split(bill: float, parts: tuple[float, ...], windows: tuple[float, ...]) -> list[tuple[float, float]]:
    """Split `bill` into (busy, idle) for each part."""
    if (whole := sum(parts)) <= 0:
        return [(0.0, bill * count / sum(windows)) for count in windows]
    busy = max(0.0, min(whole, bill))
    return [(busy * part / whole, (bill - busy) * part / whole) for part in parts]
