"""Simulated time, and the processes that live in it."""

import heapq
import itertools
import math

import greenlet

from airflow_dex.core.clock import Clock

NOON = 1_800_000_000 // 86400 * 86400 + 43200

_DEAD = []
"""Kept, because a greenlet that is collected unwinds its stack."""


class World:
    """Runs one greenlet at a time, each until it sleeps."""

    def __init__(self, now=NOON):
        self.now, self._due, self._order, self._alarms = now, [], itertools.count(), {}
        self._main = greenlet.getcurrent()

    def spawn(self, function, delay=0):
        self.wake(thread := greenlet.greenlet(function, self._main), delay)
        return thread

    def current(self):
        return greenlet.getcurrent()

    def wake(self, thread, delay=0):
        """In place of whenever it was to wake."""
        self._alarms[thread] = number = next(self._order)
        heapq.heappush(self._due, (self.now + delay, number, thread))

    def sleep(self, seconds=None):
        """With no seconds, until somebody wakes it."""
        if seconds is not None:
            self.wake(greenlet.getcurrent(), seconds)
        self._main.switch()

    def die(self):
        """Like SIGKILL: no handler runs, and nothing is unwound."""
        _DEAD.append(greenlet.getcurrent())
        self._main.switch()

    def run(self, until=math.inf):
        while self._due and self._due[0][0] <= until:
            at, number, thread = heapq.heappop(self._due)
            if self._alarms.get(thread) == number:
                self.now = at
                thread.switch()


class Process:
    """A worker. All its threads freeze and die together."""

    def __init__(self, world):
        self.world, self.dead, self.frozen_until = world, False, 0.0

    def sleep(self, seconds=None):
        self.world.sleep(seconds)
        while self.frozen_until > self.world.now:
            self.world.sleep(self.frozen_until - self.world.now)
        if self.dead:
            self.world.die()

    def spawn(self, function):
        def thread():
            if self.dead or self.frozen_until > self.world.now:
                self.sleep(0)
            function()

        self.world.spawn(thread)


class WorldLock:
    """Reentrant. A real one would block every greenlet."""

    def __init__(self, process):
        self._process, self._owner, self._depth, self._waiting = process, None, 0, []

    def __enter__(self):
        while self._owner not in (None, greenlet.getcurrent()):
            self._waiting.append(greenlet.getcurrent())
            self._process.sleep()
        self._owner, self._depth = greenlet.getcurrent(), self._depth + 1

    def __exit__(self, *_):
        self._depth -= 1
        if not self._depth:
            self._owner = None
            while self._waiting:
                self._process.world.wake(self._waiting.pop())


class WorldBell:
    def __init__(self, process):
        self._process, self._has_rung, self._waiting = process, False, []

    def ring(self):
        self._has_rung = True
        for thread in self._waiting:
            self._process.world.wake(thread)

    def wait(self, seconds):
        if not self._has_rung:
            self._waiting.append(me := greenlet.getcurrent())
            self._process.sleep(None if seconds == math.inf else max(0, seconds))
            self._waiting.remove(me)
        self._has_rung = False


class WorldClock(Clock):
    def __init__(self, process, skew, ids):
        self._process, self._boot, self._ids = process, process.world.now - 1000, ids
        super().__init__()
        self._offset = self._boot + skew

    def elapsed(self):
        return self._process.world.now - self._boot

    def sleep(self, seconds):
        self._process.sleep(seconds)

    def wait(self, seconds, until):
        self.sleep(seconds)

    def new_id(self):
        return str(next(self._ids))

    def new_lock(self):
        return WorldLock(self._process)

    def new_bell(self):
        return WorldBell(self._process)

    def spawn(self, work, name):
        self._process.spawn(work)
