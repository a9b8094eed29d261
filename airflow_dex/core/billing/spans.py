"""Stretches of time as (start, end) pairs."""

from __future__ import annotations

from collections.abc import Iterable

Span = tuple[float, float]


def union(spans: Iterable[Span]) -> list[Span]:
    """
    >>> union([(5, 9), (0, 2), (1, 3), (4, 4)])
    [(0, 3), (5, 9)]
    """
    merged: list[Span] = []
    for start, end in sorted(spans):
        if end <= start:
            continue
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def clip(spans: Iterable[Span], start: float, end: float) -> list[Span]:
    return [(max(a, start), min(b, end)) for a, b in spans if max(a, start) < min(b, end)]


def within(span: Span, bounds: Span) -> Span:
    """The span, moved as little as it takes to lie within the bounds, and cut only if it is longer than they are.

    >>> within((9, 12), (0, 10)), within((-1, 30), (0, 10))
    ((7, 10), (0, 10))
    """
    seconds = min(span[1] - span[0], bounds[1] - bounds[0])
    end = max(bounds[0] + seconds, min(span[1], bounds[1]))
    return end - seconds, end


def length(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)
