"""The meter of one cluster: how long it ran, and what capacity it had meanwhile."""

from __future__ import annotations

from dataclasses import dataclass, field, replace


@dataclass
class Capacity:
    """Servers that were provisioned together, and so share one minimum charge."""

    rate: float
    started: float
    minimum: float
    stopped: float | None = None
    #: Once removed, capacity still bills until these statements have ended.
    draining: set[str] = field(default_factory=set)

    def seconds(self, until: float) -> float:
        return max(self.minimum, (until if self.stopped is None else self.stopped) - self.started)


class Cluster:
    def __init__(self, rate: float, minimum: float, now: float) -> None:
        self.started = now
        self.minimum = minimum
        self.stopped: float | None = None
        self.unneeded_since: float | None = None
        self._active = [Capacity(rate, now, minimum)]
        self._removed: list[Capacity] = []

    def resize(self, rate: float, running: set[str], now: float) -> None:
        """Add or remove only the difference, newest capacity first."""
        surplus = sum(capacity.rate for capacity in self._active) - rate
        if surplus < -1e-9:
            self._active.append(Capacity(-surplus, now, self.minimum))
        while surplus > 1e-9:
            newest = self._active.pop()
            if newest.rate > surplus + 1e-9:
                self._active.append(replace(newest, rate=newest.rate - surplus))
                newest.rate = surplus
            surplus -= newest.rate
            newest.draining = set(running)
            newest.stopped = None if running else now
            self._removed.append(newest)

    def statement_ended(self, statement: str, now: float) -> None:
        for capacity in self._removed:
            capacity.draining.discard(statement)
            if capacity.stopped is None and not capacity.draining:
                capacity.stopped = now

    def seconds(self, until: float) -> float:
        """Billed seconds, supposing that a cluster still up stops at ``until``."""
        return max(self.minimum, self._end(until) - self.started)

    def credits(self, until: float) -> float:
        return sum(each.rate * each.seconds(self._end(until)) / 3600 for each in self._active + self._removed)

    def spans(self, until: float) -> list[tuple[float, float, float]]:
        """The start, the end and the rate of each stretch that is billed."""
        capacities = self._active + self._removed
        return [
            (each.started, each.started + each.seconds(self._end(until)), each.rate) for each in capacities
        ]

    def _end(self, until: float) -> float:
        return until if self.stopped is None else self.stopped
