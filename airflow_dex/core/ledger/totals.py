"""The running totals, and what they come to for each budget."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import Budget
from airflow_dex.core.ledger.batch import Batch, adding, marks

_ADD = adding("dex_totals", "total, dag_id", "seconds", "credits")


class Totals:
    """Each budget's figures are read once in a transaction, and then kept up here."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._charged: dict[Budget, Spend] = {}
        self._added: dict[Budget, Spend] = {}

    def of(self, budgets: Collection[Budget]) -> tuple[dict[Budget, Spend], dict[Budget, Spend]]:
        """What each budget has been charged, and what top-ups have added to those that had any."""
        if unread := [budget for budget in budgets if budget not in self._charged]:
            sql, values = query(unread)
            self.note(unread, self._batch.read(sql, *values))
        added = {budget: self._added[budget] for budget in budgets if self._added[budget]}
        return {budget: self._charged[budget] for budget in budgets}, added

    def sum(self, key: str) -> Spend:
        rows = self._batch.read("SELECT seconds, credits FROM dex_totals WHERE total = ?", key)
        return sum((Spend(*row) for row in rows), Spend())

    def note(self, budgets: Collection[Budget], rows: Sequence[Any]) -> None:
        """`rows` are the answer to `query`."""
        for budget in budgets:
            top_ups = budget.top_ups
            self._charged[budget] = _sum([r for r in rows if r[1] == budget.total and budget.covers(r[2])])
            self._added[budget] = _sum([row for row in rows if row[1] == top_ups])

    def add(self, keys: Sequence[str], dag_id: str, spend: Spend) -> None:
        rows = ({"total": key, "dag_id": dag_id, **vars(spend)} for key in keys)
        self._batch.insert("dex_totals", *rows, on_conflict=_ADD)
        for budget in self._charged:
            if budget.total in keys and budget.covers(dag_id):
                self._charged[budget] += spend
            if budget.top_ups in keys:
                self._added[budget] += spend


def query(budgets: Collection[Budget]) -> tuple[str, list[str]]:
    """Rows of 'total', key, DAG, seconds and credits. A total is given by DAG only where a budget picks among them."""
    by_dag = {budget.total for budget in budgets if "*" not in budget.dags}
    whole = sorted({key for budget in budgets for key in (budget.total, budget.top_ups)} - by_dag)
    sql = (
        "SELECT 'total', total, '', sum(seconds), sum(credits) FROM dex_totals "
        f"WHERE total IN {marks(whole)} GROUP BY total"
    )
    if by_dag:
        sql += (
            " UNION ALL SELECT 'total', total, dag_id, seconds, credits FROM dex_totals "
            f"WHERE total IN {marks(list(by_dag))}"
        )
    return sql, [*whole, *by_dag]


def _sum(rows: Sequence[Any]) -> Spend:
    return Spend(sum(row[3] for row in rows), sum(row[4] for row in rows))
