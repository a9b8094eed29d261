"""What one budget holder has used: a task's try, or a dbt node with a budget of its own."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

from airflow_dex.billing.amounts import Amount, Spend
from airflow_dex.billing.budgets import Standing, Work
from airflow_dex.estimator.estimate import Estimate
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.open_window import OpenWindow
from airflow_dex.gate.stopwatch import Stopwatch


@dataclass(eq=False)
class Tab:
    work: Work
    id: str
    budget: Amount | None = None
    """A node's own. It takes the place of the task's."""
    windows: dict[tuple[str, str], OpenWindow] = field(default_factory=dict)
    """By account and warehouse."""
    watch: Stopwatch = field(default_factory=Stopwatch)
    settled_credits: float = 0.0
    """Of statement time in windows that are no longer open."""
    limit: Amount | None = None
    """The budget that its latest statement ran under."""
    warehouse: str | None = None
    billed: dict[str, Spend] = field(default_factory=lambda: defaultdict(Spend))
    ran_on: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    reserved: float = 0.0
    estimate: Estimate = field(default_factory=Estimate)
    uptime: float | None = None
    """What the minimum and the tail were expected to add, when its first window opened."""
    standings: dict[str, Standing] = field(default_factory=dict)
    query_ids: list[str] = field(default_factory=list)
    refusal: DexRefusal | None = None
    objections: dict[str, DexRefusal] = field(default_factory=dict)
    """What observe mode let through, by code."""
    incomplete: set[str] = field(default_factory=set)
    suspended: list[str] = field(default_factory=list)
    """The warehouses that it suspended. What that gave back to its run is taken off `billed`."""
    advice: set[str] = field(default_factory=set)
    """What failed nothing, but needs a person."""

    def used(self, now: float) -> Spend:
        """Its statement time. Statements that overlap count once, as they do on the bill."""
        running = sum(w.watch.read(now) * w.sighting.terms.rate / 3600 for w in list(self.windows.values()))
        return Spend(self.watch.read(now), self.settled_credits + running)

    def seconds_left(self, limit: Amount | None, rate: float, now: float) -> float:
        """How long its statements may still run, at this many credits an hour."""
        if limit is None:
            return math.inf
        return (limit.value - limit.measure(self.used(now))) / limit.measure(Spend.of(1, rate))

    def note(self, standings: tuple[Standing, ...] | list[Standing]) -> None:
        self.standings.update({standing.budget.name: standing for standing in standings})
