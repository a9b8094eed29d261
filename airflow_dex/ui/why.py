"""The likely cause of a cost jump, and of the spend that stopped a task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from airflow_dex.core.billing.budgets import Budget, TaskKey, start_of
from airflow_dex.core.figures import changes
from airflow_dex.core.figures.bill import Bill, Row, Scope
from airflow_dex.core.figures.changes import Change
from airflow_dex.core.figures.uses import Use
from airflow_dex.ui.way_out import Card


class Why:
    def __init__(self, bill: Bill, visible: Scope, of_run: Sequence[Use], budgets: Sequence[Budget]) -> None:
        self._bill, self._visible, self._of_run = bill, visible, of_run
        self._budgets = {budget.name: budget for budget in budgets}
        self._of_budget = cache(self._spent)

    def jumped(self, jump: Row) -> str:
        return changes.of_jump(self._bill.database, jump)

    def stopped(self, card: Card) -> str:
        """Look at the task's own try first. If that is as usual, look at all that its shared budget was spent on."""
        key, refusal = card.task_key, card.refusal
        its = [
            use
            for use in self._of_run
            if (use.shown_by or use.task_id, use.map_index, use.try_number)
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
            change = changes.of_run(self._bill.database, self._of_run, **run.run)
            return _worded(change, "this run's tasks have cost", "in the run before")
        since = start_of(budget.period, budget.resets - 1, budget.zone)
        earlier, elapsed = (
            start_of(budget.period, since - 1, budget.zone),
            min(self._bill.now, budget.resets) - since,
        )
        spans = (earlier, min(since, earlier + elapsed)), (since, budget.resets)
        dags = {
            row["dag_id"] for span in spans for row in self._bill.shares(*span, ("dag_id",), self._visible)
        }
        change = changes.compare(
            self._bill, *spans, replace(self._visible, dags=set(filter(budget.covers, dags)))
        )
        return _worded(
            change, "this budget's DAGs have cost", f"by the same time in the {budget.period} before"
        )


def _worded(change: Change | None, subject: str, earlier: str) -> str:
    if not change or (before := change.money[0]["credits"]) <= 0:
        return f"No cause is known: nothing was billed {earlier}."
    if not change.is_large or change.credits < 0:
        return f"No cause is known: {subject} little or no more than {earlier}."
    return (
        f"{subject[0].upper()}{subject[1:]} {change.credits / before:.0%} more than {earlier}. {change.why}"
    )
