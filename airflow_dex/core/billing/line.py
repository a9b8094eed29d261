"""The line of tasks that wait for budget, and whose turn it is. The oldest goes first."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import COMMON, BudgetStatus, TaskKey

_TO_START = 30.0
"""The seconds in which Airflow usually starts a task whose look is due."""


@dataclass(frozen=True)
class Waiter:
    task_key: TaskKey
    since: float
    budgets: tuple[str, ...]
    """The names of the task's day and named budgets."""
    cost: Spend
    """The task's usual cost, with its tails. With no history, the least that the task can start with."""
    has_history: bool = True
    most: Spend | None = None
    """With no history, the most that the task's own budget lets it cost."""
    is_released: bool = False
    expires: float = 0.0
    """A task that has neither looked nor had a window open by this time has been marked, cleared or killed."""
    waits_for: str = ""
    """What the task waits for, in words."""
    next_look: float = 0.0

    def is_overdue(self, now: float) -> bool:
        return not self.is_released and self.next_look + _TO_START < now


@dataclass(frozen=True)
class Obstacle:
    kind: Literal["room", "limit", "turn", "alone"]
    """The budget lacks room for now; even a new period would; the room is for tasks ahead in the line; or another task
    with no history is running."""
    status: BudgetStatus
    ahead: float = 0
    """How many older tasks wait for the same budget. Infinite if only a reset makes room."""


def turn_of(own: Waiter, others: Sequence[Waiter], statuses: Mapping[str, BudgetStatus]) -> Waiter | Obstacle:
    """Return the task as it is released, or what is in its way. `statuses` are by name.

    A task that does not fit holds up the younger ones only in the budgets that it is short of.
    """
    line = _Line(statuses)
    for other in others:
        if other.is_released:
            line.take(other)
    for other in sorted((each for each in others if not each.is_released), key=_age):
        if _age(other) < _age(own):
            line.serve(other)
    return line.serve(own)


def _age(waiter: Waiter) -> tuple[float, str, str, int]:
    return waiter.since, waiter.task_key.run_id, waiter.task_key.task_id, waiter.task_key.map_index


class _Line:
    def __init__(self, statuses: Mapping[str, BudgetStatus]) -> None:
        self._whole, self._left = statuses, dict(statuses)
        """Each budget as it is, and with what the tasks ahead will take."""
        self._blocked: set[tuple[str, int]] = set()
        """The parts of budgets that an older task is waiting for."""
        self._waiting, self._alone = defaultdict[str, float](float), 0
        self._tried_out: set[tuple[str, int]] = set()
        """The parts of budgets in which a task of unknown cost is running, and which that task might use up."""

    def serve(self, waiter: Waiter) -> Waiter | Obstacle:
        if not (found := self._obstacles(waiter)):
            busy = [each for each in self._at_risk(waiter) if _part(each) in self._tried_out]
            self.take(waiter)  # A task that only waits to run alone keeps its room, and blocks nobody.
            if not busy:
                return replace(waiter, is_released=True)
            self._alone += 1
            return Obstacle("alone", self._whole[busy[0].budget.name], self._alone - 1)
        if lasting := [each for each in found if each.kind == "limit"]:
            return lasting[0]
        for each in found:
            budget = each.status.budget
            self._blocked |= {(budget.name, COMMON), (budget.name, budget.part)}
            self._waiting[budget.name] = each.ahead + 1
        return min(found, key=lambda each: (each.kind == "turn", -(each.status.budget.resets or 0)))

    def take(self, waiter: Waiter) -> None:
        at_risk = self._at_risk(waiter)
        self._tried_out.update(map(_part, at_risk))
        for status in self._chosen(waiter):
            cost = waiter.cost if status in at_risk else waiter.most or waiter.cost
            self._left[status.budget.name] = status.holding(cost)

    def _at_risk(self, waiter: Waiter) -> list[BudgetStatus]:
        """The budgets that have no room for the most that a task with no history may cost."""
        if waiter.has_history:
            return []
        return [each for each in self._chosen(waiter) if not waiter.most or each.lacks(waiter.most)]

    def _chosen(self, waiter: Waiter) -> list[BudgetStatus]:
        """Return the statuses of the waiter's budgets, except any that has left the policy."""
        return [self._left[name].chosen_for(waiter.task_key) for name in waiter.budgets if name in self._left]

    def _obstacles(self, waiter: Waiter) -> list[Obstacle]:
        found = []
        for left in self._chosen(waiter):
            name, part, cost = *_part(left), left.budget.limit.measure(waiter.cost)
            is_behind = (name, part if cost <= left.unspent(part) else COMMON) in self._blocked
            if (is_behind and cost > left.own_grant.left) or cost > left.available:
                whole = self._whole[name].chosen_for(waiter.task_key)
                if not whole.without_holds().lacks(waiter.cost):
                    found.append(Obstacle("turn", whole, self._waiting[name]))
                else:
                    found.append(
                        Obstacle("limit" if cost > whole.budget.after_reset else "room", whole, math.inf)
                    )
        return found


def _part(status: BudgetStatus) -> tuple[str, int]:
    return status.budget.name, status.budget.part
