"""Simulated time, and a Snowflake that lives in it. Its meter knows nothing of the ledger's arithmetic."""

import heapq
import itertools
import math
from dataclasses import dataclass, field
from datetime import UTC, datetime

import greenlet

from airflow_dex.gate.clock import Clock
from airflow_dex.snowflake.control import Account

NOON = 1_800_000_000 // 86400 * 86400 + 43200

_DEAD = []
"""Kept, because a greenlet that is collected unwinds its stack."""


class World:
    """Runs one process at a time, each until it sleeps."""

    def __init__(self, now=NOON):
        self.now, self._due, self._order = now, [], itertools.count()
        self._main = greenlet.getcurrent()

    def spawn(self, function, delay=0):
        process = greenlet.greenlet(function, self._main)
        heapq.heappush(self._due, (self.now + delay, next(self._order), process))

    def sleep(self, seconds):
        heapq.heappush(self._due, (self.now + seconds, next(self._order), greenlet.getcurrent()))
        self._main.switch()

    def die(self):
        """Like SIGKILL: no handler runs, and nothing is unwound."""
        _DEAD.append(greenlet.getcurrent())
        self._main.switch()

    def run(self):
        while self._due:
            self.now, _, process = heapq.heappop(self._due)
            process.switch()


class WorldClock(Clock):
    def __init__(self, world, skew):
        self._world, self._boot = world, world.now - 1000
        super().__init__()
        self._offset = self._boot + skew

    def elapsed(self):
        return self._world.now - self._boot

    def sleep(self, seconds):
        self._world.sleep(seconds)


@dataclass
class Query:
    session: int
    start: float
    end: float


@dataclass
class Warehouse:
    name: str
    size: str
    rate: float
    auto_suspend: int
    check: float = 0
    queries: list = field(default_factory=list)

    def cycles(self):
        """(resumed, suspends) for every query so far."""
        cycles = []
        for query in self.queries:
            suspends = query.end + self.auto_suspend
            suspends = math.ceil(suspends / self.check) * self.check if self.check else suspends
            if cycles and query.start < cycles[-1][1]:
                cycles[-1][1] = max(cycles[-1][1], suspends)
            else:
                cycles.append([query.start, suspends])
        return cycles

    def metered(self):
        return sum(max(60, suspends - resumed) for resumed, suspends in self.cycles())

    def row(self, now):
        resumed, suspends = (self.cycles() or [(0, 0)])[-1]
        return {
            "name": self.name,
            "size": self.size,
            "auto_suspend": self.auto_suspend,
            "state": "STARTED" if now < suspends else "SUSPENDED",
            "running": sum(query.start <= now < query.end for query in self.queries),
            "resumed_on": datetime.fromtimestamp(resumed, UTC),
            "updated_on": datetime.fromtimestamp(resumed if now < suspends else suspends, UTC),
        }


class WorldControl:
    """Answers for the gate's own session. `step` takes the time of a round trip, and may kill the caller."""

    def __init__(self, world, warehouses, step, planned_bytes):
        self._world, self._warehouses, self._step, self._bytes = world, warehouses, step, planned_bytes

    def open(self):
        return self

    def close(self):
        self._step()

    def account(self):
        return self._round_trip(lambda: Account("SIMULATED", "AWS", self._world.now))

    def warehouse(self, name):
        return self._round_trip(lambda: self._warehouses[name].row(self._world.now))

    def planned_bytes(self, *_):
        return self._round_trip(lambda: self._bytes)

    def cancel(self, session):
        for warehouse in self._warehouses.values():
            for query in warehouse.queries:
                if query.session == session:
                    query.end = min(query.end, self._world.now)
        return True

    abort = cancel

    def _round_trip(self, answer):
        self._step()
        found = answer()
        self._step()
        return found
