"""The running totals, and what they come to for each budget."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import bindparam, func, literal, select, union_all

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import Budget, is_within
from airflow_dex.core.ledger.batch import Batch, adding
from airflow_dex.core.ledger.dag_keys import deployment_in
from airflow_dex.core.ledger.schema import totals

_c = totals.c
OF_BUDGETS = (
    select(literal("total"), _c.total, deployment_in(_c.dag_id), func.sum(_c.seconds), func.sum(_c.credits))
    .where(_c.total.in_(bindparam("whole")))
    .group_by(_c.total, deployment_in(_c.dag_id)),
    select(literal("total"), _c.total, _c.dag_id, _c.seconds, _c.credits).where(
        _c.total.in_(bindparam("by_dag"))
    ),
)
"""Rows of "total", key, DAG, seconds and credits. `keys_of` gives their values."""

_OF_BUDGETS = union_all(*OF_BUDGETS)
_OF_KEY = select(_c.dag_id, _c.seconds, _c.credits).where(_c.total == bindparam("key"))


class Totals:
    """Each budget's figures are read once in a transaction, and then kept up here.

    Each row is written once, since Postgres gets slower with every update of a row within a transaction.
    """

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._charged: dict[Budget, Spend] = {}
        self._added: dict[Budget, Spend] = {}
        self._unsaved = defaultdict[tuple[str, str], Spend](Spend)

    def of(self, budgets: Collection[Budget]) -> tuple[dict[Budget, Spend], dict[Budget, Spend]]:
        """What each budget has been charged, and what top-ups have added to those that had any."""
        if unread := {budget for budget in budgets if budget not in self._charged}:
            self.save()
            self.note(unread, self._batch.read(_OF_BUDGETS, **keys_of(unread)))
        added = {budget: self._added[budget] for budget in budgets if self._added[budget]}
        return {budget: self._charged[budget] for budget in budgets}, added

    def sum(self, key: str, deployment: str = "") -> Spend:
        self.save()
        rows = self._batch.read(_OF_KEY, key=key)
        return sum((Spend(*row[1:]) for row in rows if is_within(row[0], deployment or None)), Spend())

    def note(self, budgets: Collection[Budget], rows: Sequence[Any]) -> None:
        """`rows` are the answer to `OF_BUDGETS`."""
        for budget in budgets:
            top_ups, deployment = budget.top_ups, budget.deployment or None
            self._charged[budget] = _sum([r for r in rows if r[1] == budget.total and budget.counts(r[2])])
            self._added[budget] = _sum(
                [row for row in rows if row[1] == top_ups and is_within(row[2], deployment)]
            )

    def add(self, keys: Sequence[str], dag_key: str, spend: Spend) -> None:
        for key in keys:
            self._unsaved[key, dag_key] += spend
        for budget in self._charged:
            if budget.total in keys and budget.counts(dag_key):
                self._charged[budget] += spend
            if budget.top_ups in keys and is_within(dag_key, budget.deployment or None):
                self._added[budget] += spend

    def save(self) -> None:
        rows = ({"total": key, "dag_id": dag, **vars(spend)} for (key, dag), spend in self._unsaved.items())
        self._batch.insert(totals, *rows, on_conflict=adding("seconds", "credits"))
        self._unsaved.clear()


def keys_of(budgets: Collection[Budget]) -> dict[str, list[str]]:
    """The totals that budgets need. One is read by DAG only where a budget picks among the DAGs."""
    by_dag = {budget.total for budget in budgets if "*" not in budget.dags}
    whole = {key for budget in budgets for key in (budget.total, budget.top_ups)} - by_dag
    return {"whole": sorted(whole), "by_dag": sorted(by_dag)}


def _sum(rows: Sequence[Any]) -> Spend:
    return Spend(sum(row[3] for row in rows), sum(row[4] for row in rows))
