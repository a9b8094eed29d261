"""The line of tasks that wait for others' holds. It is first come, first served for each budget."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import Connection, select

from airflow_dex.billing.budgets import Budget
from airflow_dex.ledger.schema import waiters

LEASE = 4.0
"""A waiter that has not asked again for this long is taken for dead, and loses its place."""

_ALL = select(waiters)


@dataclass(frozen=True)
class Waiter:
    id: str
    since: float


class Queue:
    def __init__(self, connection: Connection, waiter: Waiter, now: float) -> None:
        self._connection, self._waiter, self._now = connection, waiter, now
        self._rows = connection.execute(_ALL).all()

    def ahead(self, budgets: tuple[Budget, ...]) -> Budget | None:
        """One of these budgets for which somebody has waited longer."""
        mine = (self._waiter.since, self._waiter.id)
        wanted = {row.budget for row in self._rows if row.expires > self._now and (row.since, row.id) < mine}
        return next((budget for budget in budgets if budget.key in wanted), None)

    def wait_for(self, budget: Budget) -> None:
        self.leave()
        row = {**vars(self._waiter), "budget": budget.key, "expires": self._now + LEASE}
        self._connection.execute(waiters.insert(), row)

    def leave(self) -> None:
        if gone := [row.id for row in self._rows if row.id == self._waiter.id or row.expires <= self._now]:
            self._connection.execute(waiters.delete().where(waiters.c.id.in_(gone)))
