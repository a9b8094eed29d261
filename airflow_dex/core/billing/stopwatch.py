"""Measures the time during which at least one statement runs."""

from __future__ import annotations

from dataclasses import dataclass, field

from airflow_dex.core.billing.spans import Span, length, union


@dataclass
class Stopwatch:
    """Statements that overlap count once. The stopwatch's owner guards it with a lock.

    >>> watch = Stopwatch()
    >>> watch.start(0), watch.start(1), watch.stop(0, ran=(0, 2)), watch.stop(1, ran=(1, 3))
    (None, None, None, None)
    >>> watch.read(now=30)
    3.0
    """

    done: float = 0.0
    """The seconds measured up to the last time that nothing ran."""
    _starts: list[float] = field(default_factory=list)
    _ended: list[Span] = field(default_factory=list)
    """The spans of the statements that have ended since nothing last ran."""
    summed: float = 0.0
    """The seconds of each statement that has ended, counted even where they overlap."""
    started: int = 0

    @property
    def running(self) -> int:
        return len(self._starts)

    def start(self, now: float) -> None:
        self._starts.append(now)
        self.started += 1

    def stop(self, started: float, ran: Span) -> None:
        """End the statement that was started at `started`. `ran` is the part of its time that counts."""
        self._starts.remove(started)
        self.summed += ran[1] - ran[0]
        self._ended = union([*self._ended, ran])
        if not self._starts:
            self.done, self._ended = self.done + length(self._ended), []

    def add(self, seconds: float, summed: float = 0.0) -> None:
        """Add time that another stopwatch has measured."""
        self.done, self.summed = self.done + seconds, self.summed + summed

    def read(self, now: float) -> float:
        return self.done + length(self.under_way(now))

    def read_ended(self, *more: Span) -> float:
        """The time of the statements that have ended, with these spans."""
        return self.done + length(union([*self._ended, *more]))

    def read_summed(self, now: float) -> float:
        return max(self.read(now), self.summed + sum(now - start for start in self._starts))

    def under_way(self, now: float) -> list[Span]:
        """The time that is not yet in `done`."""
        return union([*self._ended, *((start, now) for start in self._starts)])
