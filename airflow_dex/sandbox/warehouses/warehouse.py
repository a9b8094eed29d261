"""A warehouse that resumes, scales out, idles and suspends.

Nothing here has a clock or a thread. Each method first plays the suspend checks and scaling up to ``now``.

>>> warehouse = Warehouse("ETL", Settings(auto_suspend=100), Timing(suspend_check=0), now=0)
>>> warehouse.start("q1", now=10)
True
>>> warehouse.finish("q1", now=15)
>>> warehouse.state(now=500), warehouse.billed_seconds(now=500)
('SUSPENDED', 105.0)
"""

from __future__ import annotations

import math
from collections import deque

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.warehouses.meter import Cluster
from airflow_dex.sandbox.warehouses.settings import Settings, Timing


class Warehouse:
    def __init__(self, name: str, settings: Settings, timing: Timing, now: float) -> None:
        self.name = name
        self.settings = settings
        self.created_on = self.updated_on = now
        self.resumed_on = 0.0
        self.running: set[str] = set()
        self.queued: list[str] = []
        self.clusters: list[Cluster] = []
        self._timing = timing
        self._metered: list[Cluster] = []
        self._events: list[tuple[float, str, str | None]] = []
        self._idle_since = self._changed = now
        self._suspending = False
        self._ends: deque[float] = deque(maxlen=1000)
        #: During a resume, when the warehouse will be ready.
        self.ready_at: float | None = None

    def state(self, now: float) -> str:
        self._advance(now)
        if self.settings.adaptive:
            return "ENABLED"
        if self._suspending:
            return "SUSPENDING"
        if self.ready_at is not None:
            return "RESUMING"
        return "STARTED" if self.clusters else "SUSPENDED"

    def counted(self, now: float) -> int:
        """The running statements, as SHOW counts them."""
        return len(self.running) + sum(end > now - self._timing.count_lag for end in self._ends)

    def start(self, statement: str, now: float) -> bool:
        """Run a statement, or queue it and return False: the caller then asks again later."""
        if self.state(now) in ("SUSPENDED", "SUSPENDING"):
            if not self.settings.auto_resume:
                raise errors.no_warehouse()
            self.resume(now, "WAREHOUSE_AUTORESUME")
        if statement not in self.queued:
            self.queued.append(statement)
        slots = self.settings.max_cluster_count * self.settings.max_concurrency_level
        if self.ready_at is not None or self.queued.index(statement) >= slots - len(self.running):
            return False
        self.queued.remove(statement)
        self.running.add(statement)
        self._scale(now)
        return True

    def finish(self, statement: str, now: float) -> None:
        self._advance(now)
        if statement in self.queued:
            self.queued.remove(statement)
        if statement in self.running and self._timing.count_lag:
            self._ends.append(now)
        self.running.discard(statement)
        self._idle_since = now
        for cluster in self.clusters:
            cluster.statement_ended(statement, now)
        if not self.running and (self._suspending or self.settings.adaptive):
            self._stop(now)
        elif self.clusters:
            self._scale(now)

    def resume(self, now: float, reason: str | None = None) -> None:
        if self.state(now) not in ("SUSPENDED", "SUSPENDING"):
            raise errors.invalid_state(self.name, "resumed")
        if self._suspending:
            self._suspending, self._idle_since = False, now
            return
        self._events.append((now, "RESUME_WAREHOUSE", reason))
        self.ready_at = now + self._timing.resume
        if self._timing.stamps_first:
            self.resumed_on = self.updated_on = now
        self._advance(now)

    def suspend(self, now: float) -> None:
        """Suspend once the running statements have ended."""
        if self.state(now) != "STARTED":
            raise errors.invalid_state(self.name, "suspended")
        self._suspending = True
        if self._timing.suspend_stamps != "never":
            self.updated_on = now
        if not self.running:
            self._stop(now)

    def alter(self, settings: Settings, now: float) -> None:
        self._advance(now)
        for cluster in self.clusters:
            if settings.hardware != self.settings.hardware:
                cluster.resize(0, self.running, now)
            cluster.resize(settings.rate, self.running, now)
        self.settings = settings
        self.updated_on = self._changed = now
        if settings.adaptive and not self.running:
            self._stop(now)
        elif self.clusters:
            self._scale(now)

    def billed_seconds(self, now: float) -> float:
        return sum(cluster.seconds(until) for cluster, until in self._expected_ends(now))

    def credits(self, now: float) -> float:
        if self.settings.adaptive:
            raise ValueError(f"{self.name} is adaptive: Snowflake bills it per query, at no published rate")
        return sum(cluster.credits(until) for cluster, until in self._expected_ends(now))

    def billed_spans(self, now: float) -> list[tuple[float, float, float]]:
        self._advance(now)
        return [span for cluster in self._metered for span in cluster.spans(now)]

    def events(self, now: float) -> list[tuple[float, str, str | None]]:
        """The time, name and reason of each resume and suspend."""
        self._advance(now)
        return list(self._events)

    def _expected_ends(self, now: float) -> list[tuple[Cluster, float]]:
        """When each cluster that is up would stop, if the running statements ended now."""
        self._advance(now)
        tail = 0 if self._suspending or self.settings.adaptive else self.settings.auto_suspend or 0
        extra = {
            cluster: (cluster.unneeded_since or now) + self._timing.scale_in
            for cluster in self.clusters[self.settings.min_cluster_count :]
            if tail
        }
        last = max(now, (now if self.running else self._idle_since) + tail, *extra.values())
        return [(cluster, extra.get(cluster, last)) for cluster in self._metered]

    def _scale(self, now: float) -> None:
        settings = self.settings
        load = math.ceil(len(self.running) / settings.max_concurrency_level)
        needed = min(max(load, settings.min_cluster_count), settings.max_cluster_count)
        while len(self.clusters) < needed:
            self.clusters.append(Cluster(settings.rate, settings.minimum, now))
            self._metered.append(self.clusters[-1])
        while not self.running and len(self.clusters) > settings.max_cluster_count:
            self.clusters.pop().stopped = now
        for number, cluster in enumerate(self.clusters):
            if number < needed:
                cluster.unneeded_since = None
            elif cluster.unneeded_since is None:
                cluster.unneeded_since = now

    def _advance(self, now: float) -> None:
        if (ready := self.ready_at) is not None and ready <= now:
            self.ready_at, self._idle_since = None, ready
            if not self._timing.stamps_first:
                self.resumed_on = self.updated_on = ready
            self._scale(ready)
        while self.clusters and (since := self.clusters[-1].unneeded_since) is not None:
            if since + self._timing.scale_in > now:
                return  # auto-suspend waits until the cluster count is back at its minimum
            self.clusters.pop().stopped = stopped = since + self._timing.scale_in
            self._changed = max(self._changed, stopped)
        if self.clusters and not self.running and not self.queued and self.settings.auto_suspend:
            due = max(self._idle_since + self.settings.auto_suspend, self._changed)
            if period := self._timing.suspend_check:
                due += (self._timing.origin - due) % period
            if due <= now:
                self._stop(due, "WAREHOUSE_AUTOSUSPEND")

    def _stop(self, now: float, reason: str | None = None) -> None:
        if self.clusters:
            self._events.append((now, "SUSPEND_WAREHOUSE", reason))
        while self.clusters:
            self.clusters.pop().stopped = now
        self._suspending = False
        if self._timing.suspend_stamps == "any":
            self.updated_on = now
