"""The line of tasks that wait for others' holds. It is first come, first served for each budget."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from airflow_dex.billing.budgets import Budget
from airflow_dex.ledger.batch import Batch, marks

LEASE = 4.0
"""A waiter that has not asked again for this long is taken for dead, and loses its place."""


@dataclass(frozen=True)
class Waiter:
    id: str
    since: float


class Place(NamedTuple):
    id: str
    budget: str
    since: float
    expires: float


class Queue:
    def __init__(self, batch: Batch, places: list[Place], now: float) -> None:
        self._batch, self._places, self._now = batch, places, now

    def ahead(self, waiter: Waiter, budgets: Iterable[Budget]) -> Budget | None:
        """One of these budgets for which somebody has waited longer."""
        mine = (waiter.since, waiter.id)
        wanted = {p.budget for p in self._places if p.expires > self._now and (p.since, p.id) < mine}
        return next((budget for budget in budgets if budget.key in wanted), None)

    def wait_for(self, waiter: Waiter, budget: Budget) -> None:
        self.leave(waiter)
        self._batch.insert(
            "dex_waiters", Place(waiter.id, budget.key, waiter.since, self._now + LEASE)._asdict()
        )

    def leave(self, waiter: Waiter) -> None:
        if gone := [p.id for p in self._places if p.id == waiter.id or p.expires <= self._now]:
            self._batch.write(f"DELETE FROM dex_waiters WHERE id IN {marks(gone)}", *gone)
