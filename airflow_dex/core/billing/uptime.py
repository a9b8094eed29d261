"""When a warehouse may have been busy, from SHOW WAREHOUSES alone.

Snowflake's histories would say exactly, but reading them wakes a warehouse or keeps one up.
"""

from __future__ import annotations

import math

from airflow_dex.core.billing.spans import Span, clip
from airflow_dex.core.billing.warehouse import CLOCK_SKEW, COUNT_LAG, WarehouseSnapshot

_UNWATCHED = 30.0
"""After a longer gap between snapshots, assume one unseen resume. SHOW names only the latest."""


class Uptime:
    def __init__(self, since: float, first: WarehouseSnapshot) -> None:
        self._since, self.first, self._last = since, first, first
        self._busy_at, self._resuming = -math.inf, False
        self._cycles: dict[float, float] = {}
        """When each cycle resumed, and when its last statement can have ended."""
        self._gaps: list[Span] = []
        """Shorter gaps between snapshots that could still hide a cycle."""
        if not first.resuming:
            self._note(first)

    def see(self, snapshot: WarehouseSnapshot) -> bool:
        """Record a snapshot. True if the warehouse has resumed, suspended or been resized since the last one."""
        self._resuming = snapshot.resuming
        if snapshot.resuming:
            return False  # The next snapshot will name the cycle.
        last, resumed, tail = self._last, snapshot.resumed_on, snapshot.pricing.tail
        if resumed is not None and resumed != last.resumed_on:
            self._busy_at = -math.inf
            if last.up and not last.resuming:
                self._cycles[last.resumed_on or self._since] = resumed - tail
            elif resumed - last.at > max(tail, _UNWATCHED):
                self._cycles[max(last.at, self._since)] = resumed - tail
            elif resumed - max(last.at, self._since) > tail:
                self._gaps.append((max(last.at, self._since), resumed - tail))
        self._note(snapshot)
        self._last = snapshot
        return (snapshot.up, resumed, snapshot.pricing) != (last.up, last.resumed_on, last.pricing)

    def busy(self, ended: float, polled_until: float | None = None) -> list[Span]:
        """The busy spans of work that `ended` at the given time. Polls may have kept the warehouse busy for longer."""
        until = polled_until or ended
        spans = []
        for resumed, idle in sorted(self._cycles.items()):
            # A later cycle is the work's even if our reading of the clock puts it before the start.
            earlier = resumed == self.first.resumed_on
            start = self._since if earlier else resumed
            if start <= until + CLOCK_SKEW and not (earlier and idle < start):
                spans.append((start, max(start, min(idle, until))))
        if self._resuming:  # Work that ends while it waits for a resume has still caused that resume.
            spans.append((min(max(self._since, self._last.at), until), until))
        if all(start > ended for start, _ in spans):  # The work ran in no cycle that was seen.
            spans[:0] = clip(self._gaps, self._since, ended)
        return spans

    def _note(self, snapshot: WarehouseSnapshot) -> None:
        if snapshot.busy and snapshot.up:
            self._busy_at = snapshot.at
        idle_since = snapshot.at - snapshot.pricing.tail
        if snapshot.resumed_on is None:
            self._cycles[self._since] = math.inf
        elif snapshot.up:
            self._cycles[snapshot.resumed_on] = math.inf
        elif snapshot.busy or idle_since < self._busy_at - COUNT_LAG:
            # Too soon for an auto-suspend. Somebody has suspended it, which lets a statement run on.
            self._cycles[snapshot.resumed_on] = math.inf
            self._busy_at = math.inf
        else:
            self._cycles[snapshot.resumed_on] = min(
                self._cycles.get(snapshot.resumed_on, math.inf), idle_since
            )
