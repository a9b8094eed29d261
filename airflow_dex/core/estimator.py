"""An estimate, and the best one that the evidence allows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

Quality = Literal["history", "heuristic", "unknown"]

KILL_COUNTS_FOR = 6 * 3600.0
"""How long two kills in a row keep the same SQL from being tried again with no more time than it had."""

_FRESH = 3 * 86400.0
"""Older history no longer raises the low end, so one slow run cannot refuse a statement for ever."""

_READ_RATE, _WRITE_RATE = 100e6, 10e6
"""Bytes a second on an X-Small: cautious readings of published benchmarks."""

_SCALING = 0.6
"""Sixteen times the size runs about five times as fast."""

_OVERHEAD = 0.5


@dataclass(frozen=True)
class Statement:
    """What is known of a statement before it runs. None of it reveals a literal."""

    fingerprint: str
    """The same for the same statement with other literals."""
    exact: str
    size: int
    """The warehouse's, as a multiple of X-Small."""
    bytes: int | None = None
    writes: bool = False
    node: str = ""


@dataclass(frozen=True)
class Sample:
    """One run of a statement."""

    statement: Statement
    seconds: float
    at: float
    killed: bool = False


@dataclass(frozen=True)
class Estimate:
    """Seconds of statement time. Uptime is not in it."""

    seconds: float | None = None
    low: float = 0.0
    high: float | None = None
    quality: Quality = "unknown"
    killed_at: float | None = None
    """When the latest of the two kills was that set `least`."""
    least: float = 0.0
    """With less room than this, the statement is refused. It is `low`, unless that rests on one past run."""

    def __add__(self, other: Estimate) -> Estimate:
        """The sum of two estimates, labelled like the larger."""
        if self.seconds is None or other.seconds is None:
            return other if self.seconds is None else self
        high = None if self.high is None or other.high is None else self.high + other.high
        quality = self.quality if self.seconds >= other.seconds else other.quality
        return Estimate(
            self.seconds + other.seconds, self.low + other.low, high, quality, least=self.least + other.least
        )


def estimate(statement: Statement, history: Sequence[Sample], now: float) -> Estimate:
    """`history` is newest first, and holds runs of this fingerprint, or else of this node.

    >>> estimate(Statement("f", "e", size=1, bytes=2_000_000_000), [], now=0)
    Estimate(seconds=20.5, low=0.2, high=82.0, quality='heuristic', killed_at=None, least=0.2)
    """
    finished = [sample for sample in history if not sample.killed]
    found = _from_history(statement, finished, now) if finished else _from_bytes(statement)
    same = [s for s in history if (s.statement.exact, s.statement.size) == (statement.exact, statement.size)]
    if same and same[0].killed and now - same[0].at < KILL_COUNTS_FOR and not _shrank(statement, same[0]):
        low, before = same[0].seconds, [s.seconds for s in same[1:2] if s.killed and now - s.at < _FRESH]
        high = found.high if found.high and found.high > low else None
        least = min(low, *before) if before else min(low, found.least)
        return Estimate(
            max(low, found.seconds or 0), low, high, "history", same[0].at if before else None, least
        )
    return found


def _shrank(statement: Statement, sample: Sample) -> bool:
    return statement.bytes is not None and statement.bytes < 0.8 * (sample.statement.bytes or 0)


def _from_bytes(statement: Statement) -> Estimate:
    if statement.bytes is None:
        return Estimate()
    scan = statement.bytes / (_WRITE_RATE if statement.writes else _READ_RATE) / statement.size**_SCALING
    read = statement.bytes / _READ_RATE / statement.size
    return Estimate(scan + _OVERHEAD, read / 100, 4 * (scan + _OVERHEAD), "heuristic", least=read / 100)


def _from_history(statement: Statement, samples: Sequence[Sample], now: float) -> Estimate:
    alike = [sample for sample in samples if _stretch(statement, sample) < 1.25]
    samples = (alike or samples)[:5]
    times = [sample.seconds * _scale(statement, sample) for sample in samples]
    doubt = (1.6 if len(times) >= 3 else 3.0) * min(_stretch(statement, sample) for sample in samples)
    found = Estimate(median(times), min(times) / doubt, max(times) * doubt + 0.1, "history")
    # Other literals can mean far less work, so they must not get a statement refused.
    fresh = sum(s.statement.exact == statement.exact and now - s.at < _FRESH for s in samples)
    low = found.low if fresh else found.low / 100
    return replace(found, low=low, least=low if fresh > 1 else 0.0)


def _growth(statement: Statement, sample: Sample) -> float:
    return statement.bytes / sample.statement.bytes if statement.bytes and sample.statement.bytes else 1.0


def _scale(statement: Statement, sample: Sample) -> float:
    return _growth(statement, sample) * (sample.statement.size / statement.size) ** _SCALING


def _stretch(statement: Statement, sample: Sample) -> float:
    """By what factor the sample's bytes and size differ from the statement's; 1 for not at all."""
    growth, sizes = _growth(statement, sample), (statement.size / sample.statement.size) ** _SCALING
    return max(growth, 1 / growth) * max(sizes, 1 / sizes)
