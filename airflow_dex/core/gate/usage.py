"""What one budget holder has used: a task's try, or a dbt node with a budget of its own."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import BudgetStatus, TaskKey
from airflow_dex.core.estimator import Estimate
from airflow_dex.core.gate.open_window import OpenWindow
from airflow_dex.core.gate.reusing import Decided
from airflow_dex.core.gate.stopwatch import Stopwatch
from airflow_dex.exceptions import DexRefusal


@dataclass(eq=False)
class BudgetUsage:
    task_key: TaskKey
    id: str
    budget: Amount | None = None
    """A node's own. It takes the place of the task's."""
    windows: dict[tuple[str, str], OpenWindow] = field(default_factory=dict)
    """By account and warehouse."""
    watch: Stopwatch = field(default_factory=Stopwatch)
    settled_credits: float = 0.0
    """Of statement time in windows that are no longer open."""
    waited: Spend = field(default_factory=Spend)
    """The part of its statement time that went on locks and queues. Its own budget does not count that."""
    limit: Amount | None = None
    """The budget that its latest statement ran under."""
    warehouse: str | None = None
    billed: dict[str, Spend] = field(default_factory=lambda: defaultdict(Spend))
    ran_on: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    reserved: float = 0.0
    estimate: Estimate = field(default_factory=Estimate)
    uptime: float | None = None
    """What the minimum and the tail were expected to add, when its first window opened."""
    statuses: dict[str, BudgetStatus] = field(default_factory=dict)
    query_ids: list[str] = field(default_factory=list)
    refusal: DexRefusal | None = None
    objections: dict[str, DexRefusal] = field(default_factory=dict)
    """What observe mode let through, by code."""
    incomplete: set[str] = field(default_factory=set)
    suspended: list[str] = field(default_factory=list)
    """The warehouses that it suspended. What that gave back to its run is taken off `billed`."""
    advice: set[str] = field(default_factory=set)
    """What failed nothing, but needs a person."""
    decided: list[Decided] = field(default_factory=list)
    """Each build that was reused, or that could not be."""
    shown_by: str = ""
    """The task that shows its figures, where that is another: a WATCHER's consumer."""
    reports: bool = True
    """False in a trigger, which leaves it to the task's own process to put objections on record."""

    def carry_over(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """Add what the try's earlier processes settled: a rescheduled sensor or a resumed deferral has one budget."""
        if self.billed or self.windows or self.watch.done:
            return
        for entry in (entry for entry in entries if entry["detail"].get("tab") == self.id):
            seconds = entry["statement_seconds"]
            self.watch.done += seconds
            self.settled_credits += seconds * entry["detail"]["rate"] / 3600
            self.ran_on[entry["warehouse"]] += seconds
            self.billed[entry["warehouse"]] += Spend(entry["billed_seconds"], entry["credits"])
            self.query_ids += entry["detail"]["query_ids"]

    def used(self, now: float) -> Spend:
        """Its statement time. Statements that overlap count once, as they do on the bill."""
        running = sum(held.statement_credits(now) for held in list(self.windows.values()))
        return Spend(self.watch.read(now), self.settled_credits + running) - self.waited

    def seconds_left(self, limit: Amount | None, rate: float, now: float) -> float:
        """How long its statements may still run, at this many credits an hour."""
        if limit is None:
            return math.inf
        return (limit.value - limit.measure(self.used(now))) / limit.measure(Spend.of(1, rate))

    def has_objection_to(self, budget: str) -> bool:
        return any(objection.budget == budget for objection in self.objections.values())

    def note(self, statuses: Iterable[BudgetStatus]) -> None:
        self.statuses.update({status.budget.name: status for status in statuses})
