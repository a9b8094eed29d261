"""When a warehouse may have been busy, from SHOW WAREHOUSES alone. Pure.

Snowflake's histories would say exactly, but reading them wakes a warehouse or keeps one up.
"""

from __future__ import annotations

import math

from airflow_dex.billing.spans import Span
from airflow_dex.billing.timeline import SLOP
from airflow_dex.billing.warehouse import COUNT_LAG, Sighting

_UNWATCHED = 30.0
"""After a longer gap between sightings, the warehouse is taken to have had a cycle that nobody saw."""


class Uptime:
    def __init__(self, since: float, first: Sighting) -> None:
        self._since, self.first, self._last = since, first, first
        self._busy_at = -math.inf
        self._cycles: dict[float, float] = {}
        """When each cycle resumed, and when its last statement can have ended."""
        if not first.resuming:
            self._note(first)

    def see(self, sighting: Sighting) -> bool:
        """Says whether the warehouse has resumed or suspended since the last sighting."""
        if sighting.resuming:
            return False  # The next sighting will name the cycle.
        last, resumed, tail = self._last, sighting.resumed_on, sighting.terms.tail
        if resumed is not None and resumed != last.resumed_on:
            self._busy_at = -math.inf
            if last.up and not last.resuming:
                self._cycles[last.resumed_on or self._since] = resumed - tail
            elif resumed - last.at > max(tail, _UNWATCHED):
                self._cycles[max(last.at, self._since)] = resumed - tail
        self._note(sighting)
        self._last = sighting
        return (sighting.up, resumed) != (last.up, last.resumed_on)

    def busy(self, until: float) -> list[Span]:
        spans = []
        for resumed, idle in sorted(self._cycles.items()):
            # A later cycle is the work's even if our reading of the clock puts it before the start.
            earlier = resumed == self.first.resumed_on
            start = self._since if earlier else resumed
            if start <= until + SLOP and not (earlier and idle < start):
                spans.append((start, max(start, min(idle, until))))
        return spans

    def _note(self, sighting: Sighting) -> None:
        if sighting.busy and sighting.up:
            self._busy_at = sighting.at
        idle_since = sighting.at - sighting.terms.tail
        if sighting.resumed_on is None:
            self._cycles[self._since] = math.inf
        elif sighting.up:
            self._cycles[sighting.resumed_on] = math.inf
        elif sighting.busy or idle_since < self._busy_at - COUNT_LAG:
            # Too soon for an auto-suspend. Somebody has suspended it, which lets a statement run on.
            self._cycles[sighting.resumed_on] = math.inf
            self._busy_at = math.inf
        else:
            self._cycles[sighting.resumed_on] = min(
                self._cycles.get(sighting.resumed_on, math.inf), idle_since
            )
