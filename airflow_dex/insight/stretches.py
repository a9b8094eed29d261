"""Groups windows into stretches of paid uptime, and shares each stretch's bill among them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from airflow_dex.billing.spans import Span, union
from airflow_dex.billing.timeline import SLOP
from airflow_dex.billing.warehouse import SUSPEND_CHECK
from airflow_dex.insight.uses import Use


@dataclass(slots=True)
class Share:
    """Seconds and credits. Idle is the rest of the bill: gaps, the tail, the minimum and extra clusters."""

    busy_seconds: float = 0.0
    busy_credits: float = 0.0
    idle_seconds: float = 0.0
    idle_credits: float = 0.0

    def add(self, other: Share) -> None:
        self.busy_seconds += other.busy_seconds
        self.busy_credits += other.busy_credits
        self.idle_seconds += other.idle_seconds
        self.idle_credits += other.idle_credits


@dataclass(slots=True)
class Stretch:
    start: float
    last_busy: float
    tail: float = 0.0
    seconds: float = 0.0
    credits: float = 0.0
    uses: list[Use] = field(default_factory=list)

    @property
    def end(self) -> float:
        """As far as its bill reaches, within what the tail can explain."""
        return max(self.last_busy, min(self.start + self.seconds, self.last_busy + self.tail + SUSPEND_CHECK))

    @property
    def busy(self) -> list[Span]:
        return union(span for use in self.uses for span in use.busy)

    def add(self, use: Use) -> None:
        self.uses.append(use)
        self.seconds += use.seconds
        self.credits += use.credits
        self.tail = use.tail
        if use.busy:
            self.last_busy = max(self.last_busy, use.busy[-1][1])

    def shares(self) -> list[Share]:
        """One for each use. A busy second is split evenly among those running in it, and idle time pro rata."""
        seconds = self._fair_seconds()
        credits = [part * use.rate / 3600 for part, use in zip(seconds, self.uses, strict=True)]
        split = zip(_split(self.seconds, seconds), _split(self.credits, credits), strict=True)
        return [Share(busy_s, busy_c, idle_s, idle_c) for (busy_s, idle_s), (busy_c, idle_c) in split]

    def _fair_seconds(self) -> list[float]:
        edges = []
        for index, use in enumerate(self.uses):
            for start, end in use.busy:
                edges += [(start, 1, index), (end, -1, index)]
        edges.sort()
        # `each` is what somebody who had been running all along would owe by now.
        seconds, each, running, before = [0.0] * len(self.uses), 0.0, 0, 0.0
        for at, step, index in edges:
            if running > 0:
                each += (at - before) / running
            seconds[index] -= step * each
            running, before = running + step, at
        return seconds


def stretches(uses: Iterable[Use]) -> Iterator[Stretch]:
    """`uses` come in the order in which they opened. Each warehouse's stretches come out in order."""
    current: dict[tuple[str, str], Stretch] = {}
    for use in uses:
        stretch = current.get(place := (use.account, use.warehouse))
        if stretch is None or use.opened > stretch.end + SLOP:
            if stretch:
                yield stretch
            start = use.busy[0][0] if use.busy else use.opened
            stretch = current[place] = Stretch(start, start)
        elif use.busy:
            stretch.start = min(stretch.start, use.busy[0][0])
        stretch.add(use)
    yield from current.values()


def _split(bill: float, parts: list[float]) -> list[tuple[float, float]]:
    """(busy, idle) for each part. Together they come to `bill`."""
    whole = sum(parts)
    if whole <= 0:
        return [(0.0, bill / len(parts))] * len(parts)
    busy = max(0.0, min(whole, bill))
    return [(busy * part / whole, (bill - busy) * part / whole) for part in parts]
