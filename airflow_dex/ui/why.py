"""The likely cause of a cost jump, and of the spend that stopped a task."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from airflow_dex.core.billing.budgets import Budget, TaskKey, start_of
from airflow_dex.core.figures import changes
from airflow_dex.core.figures.bill import Bill, Row, Scope
from airflow_dex.core.figures.changes import Change
from airflow_dex.core.figures.days import DAY
from airflow_dex.core.figures.periods import Span
from airflow_dex.core.figures.uses import Use
from airflow_dex.ui.cards import Card

_MOST_DAGS, _LEAST_RISE = 10, 0.05
"""A budget's cause is sought in the DAGs that grew most, if its whole spend rose by this fraction."""


class Why:
    def __init__(self, bill: Bill, visible: Scope, of_run: Sequence[Use], budgets: Sequence[Budget]) -> None:
        self._bill, self._visible, self._of_run = bill, visible, of_run
        self._budgets = {budget.name: budget for budget in budgets}
        self._of_budget = cache(self._spent)

    def jumped(self, jump: Row) -> str:
        return changes.of_jump(self._bill.database, jump)

    def stopped(self, card: Card) -> str:
        """Explain why a task was stopped: by its own try, or if that is as usual, by all its shared budget's spend."""
        key, refusal = card.task_key, card.refusal
        its = [
            use
            for use in self._of_run
            if (use.shown_task, use.map_index, use.try_number)
            == (key.task_id, key.map_index, refusal["try_number"])
            and use.statement_seconds
        ]
        if its:
            cause, words = changes.of_try(self._bill.database, its, min(use.opened for use in self._of_run))
        else:
            cause, words = changes.of_unsent(self._bill.database, refusal)
        if cause != "unknown" or not (budget := self._budgets.get(card.budget or "")):
            return words
        return self._of_budget(budget.at(refusal["opened_at"]), TaskKey(**key.run))

    def _spent(self, budget: Budget, run: TaskKey) -> str:
        if not (budget.period and budget.resets):
            if not self._of_run:
                return "No cause is known: this run had spent nothing yet."
            if not (change := changes.of_run(self._bill.database, self._of_run, **run.run)):
                return "No cause is known: these tasks have no earlier run to compare with."
            before = change.money[0]["credits"]
            return _worded("this run's tasks", "in the run before", before, change.credits, change)
        since = start_of(budget.period, budget.resets - 1, budget.zone)
        earlier, elapsed = (
            start_of(budget.period, since - 1, budget.zone),
            min(self._bill.now, budget.resets) - since,
        )
        if elapsed >= DAY:  # Whole days are summed already.
            elapsed = math.ceil(elapsed / DAY) * DAY
        spans = (earlier, min(since, earlier + elapsed)), (since, budget.resets)
        then, now = (self._by_dag(budget, span) for span in spans)
        grown = {dag_id for dag_id, _ in (now - then).most_common(_MOST_DAGS)}
        change = changes.compare(self._bill, *spans, replace(self._visible, dags=grown))
        when = f"by the same point in the {budget.period} before"
        return _worded("this budget's DAGs", when, then.total(), now.total() - then.total(), change)

    def _by_dag(self, budget: Budget, span: Span) -> Counter[str]:
        rows = self._bill.shares(*span, ("dag_id",), self._visible)
        return Counter({row["dag_id"]: row["credits"] for row in rows if budget.covers(row["dag_id"])})


def _worded(subject: str, earlier: str, before: float, rise: float, change: Change) -> str:
    if before <= 0:
        return f"No cause is known: nothing was billed {earlier}."
    if not change.is_large or rise < _LEAST_RISE * before:
        return f"No cause is known: {subject} have cost little or no more than {earlier}."
    return (
        f"{subject[0].upper()}{subject[1:]} have cost {rise / before:.0%} more than {earlier}. {change.why}"
    )
