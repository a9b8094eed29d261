"""When each step of a graph runs."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence


def finish_times(
    waits_for: Mapping[str, Sequence[str]], seconds: Mapping[str, float], slots: int
) -> dict[str, float]:
    """A step starts once its predecessors have ended and a slot is free. A step of 0 seconds needs no slot.

    >>> finish_times({"a": [], "b": [], "c": ["a", "b"]}, {"a": 5, "b": 3, "c": 1}, slots=2)
    {'a': 5.0, 'b': 3.0, 'c': 6.0}
    """
    waiting = {key: len(earlier) for key, earlier in waits_for.items()}
    followers: dict[str, list[str]] = {key: [] for key in waits_for}
    for key, earlier in waits_for.items():
        for other in earlier:
            followers[other].append(key)
    ready = sorted((0.0, key) for key, count in waiting.items() if not count)
    free_at = [0.0] * min(slots, len(waits_for))
    ends: dict[str, float] = {}
    while ready:
        end, key = heapq.heappop(ready)
        if took := seconds.get(key):
            end = max(end, free_at[0]) + took
            heapq.heapreplace(free_at, end)
        ends[key] = end
        for follower in followers[key]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, (max(ends[other] for other in waits_for[follower]), follower))
    return ends
