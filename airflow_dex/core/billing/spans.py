"""Stretches of time as (start, end) pairs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import pairwise

Span = tuple[float, float]


def union(spans: Iterable[Span]) -> list[Span]:
    """
    >>> union([(5, 9), (0, 2), (1, 3), (4, 4)])
    [(0, 3), (5, 9)]
    """
    merged: list[Span] = []
    first = last = -math.inf
    for start, end in sorted(spans):
        if start > last:
            if first < last:
                merged.append((first, last))
            first, last = start, end
        elif end > last:
            last = end
    return [*merged, (first, last)] if first < last else merged


def clip(spans: Iterable[Span], start: float, end: float) -> list[Span]:
    return [(max(a, start), min(b, end)) for a, b in spans if a < end and start < b and a < b and start < end]


def without(spans: Iterable[Span], others: Iterable[Span]) -> list[Span]:
    """
    >>> without([(0, 10)], [(2, 3), (8, 12)])
    [(0, 2), (3, 8)]
    """
    kept, gaps = union(spans), pairwise([(-math.inf, -math.inf), *union(others), (math.inf, math.inf)])
    return [part for (_, start), (end, _) in gaps for part in clip(kept, start, end)]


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
