"""The status of the shared budgets, and what used them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import Budget, BudgetStatus, TaskKey, start_of
from airflow_dex.core.figures.bill import Bill, Scope
from airflow_dex.core.figures.runs import RunBill
from airflow_dex.core.ledger import needs
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.shared import ceiling_over, shared_budgets
from airflow_dex.tools.reports.chargeback import NO_DAG

OTHER_DAGS = "(other DAGs)"


@dataclass(frozen=True)
class Used:
    status: BudgetStatus
    by: list[tuple[str, float]]
    """Its charge, split by the fair shares of its DAGs, or of a run's tasks. In the limit's unit. Largest first."""


Whose = tuple[str, Labels]
"""A task's connection and labels."""


def seen_tasks(database: Database, in_force: InForce, dag_id: str) -> dict[str, list[Whose]]:
    """By task, what chose its policy when it last ran."""
    found = needs.read(database, deployment=in_force.scope, dag_id=dag_id, kind="labels")
    return {
        task_id: [
            (conn_id, Labels(task_id, each.tags, each.owners, each.bundle)) for conn_id, each in its.items()
        ]
        for (_, task_id), its in found.items()
    }


def of_dag(tasks: Mapping[str, Sequence[Whose]]) -> Labels:
    """The labels that a DAG's tasks share."""
    return next((labels._replace(task_id="") for its in tasks.values() for _, labels in its), Labels())


def applying(in_force: InForce, run: TaskKey, tasks: Iterable[Whose], now: float) -> list[Budget]:
    """The shared budgets that stop any of these tasks of a DAG. Of a run's ceilings, that is the lowest."""
    found: dict[str, Budget] = {}
    for conn_id, labels in tasks:
        for budget in shared_budgets(in_force.policy(run.dag_id, conn_id, labels), run, now):
            if budget.name not in found or ceiling_over(found[budget.name], [budget]):
                found[budget.name] = budget
    return list(found.values())


def use_of(
    ledger: Ledger,
    bill: Bill,
    budgets: Sequence[Budget],
    of_run: Callable[[], RunBill] | None = None,
    visible: Collection[str] | None = None,
) -> list[Used]:
    """DAGs that are not `visible` still count towards a shared budget, so they are summed under one name."""
    found = []
    for status in ledger.statuses(budgets, bill.now) if budgets else ():
        budget, limit = status.budget, status.budget.limit
        parts: dict[str, float] = defaultdict(float)
        for name, spend in _shares(bill, budget, of_run).items():
            hidden = budget.period and visible is not None and name not in visible
            parts[OTHER_DAGS if hidden else name or NO_DAG] += limit.measure(spend)
        # A budget of some DAGs is charged what they added to the bill, which may be more or less than their shares.
        scale = limit.measure(status.charged) / whole if (whole := sum(parts.values())) > 0 else 0
        by = [(name, part * scale) for name, part in parts.items() if part * scale > 1e-9]
        found.append(Used(status, sorted(by, key=lambda each: (-each[1], each[0]))))
    return found


def _shares(bill: Bill, budget: Budget, of_run: Callable[[], RunBill] | None) -> dict[str, Spend]:
    if not (budget.period and budget.resets):
        return of_run().by_task() if of_run else {}
    since, scope = (
        start_of(budget.period, budget.resets - 1, budget.zone),
        Scope(deployment=budget.deployment or None),
    )
    rows = bill.shares(since, budget.resets, ("dag_id",), scope)
    covered = (row for row in rows if budget.covers(row["dag_id"]))
    return {row["dag_id"]: Spend(row["billed_seconds"], row["credits"]) for row in covered}
