"""The status of the shared budgets, and what used them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import Budget, BudgetStatus, TaskKey, is_within, split_spender, start_of
from airflow_dex.core.billing.line import Waiter
from airflow_dex.core.figures.bill import Bill, Row, Scope
from airflow_dex.core.figures.forecasts import Forecast, forecasts_of
from airflow_dex.core.ledger import needs, totals, waiters
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.labels import Labels, run_type_of
from airflow_dex.core.policy.shared import ceiling_over, shared_budgets
from airflow_dex.tools.reports.chargeback import NO_DAG

OTHER_DAGS = "(other DAGs)"

WHY_SHARES_DIFFER = (
    "A budget is charged all that its tasks added to the bill, with the idle time that they left. A fair share, which "
    "reports and chargeback use, splits that time among all the tasks that used the warehouse."
)


@dataclass(frozen=True)
class Used:
    """A shared budget's status, and who used the budget."""

    status: BudgetStatus
    by: list[tuple[str, float]]
    """The charge in the limit's unit, split by the fair shares of DAGs or of a run's tasks. Largest first."""
    fair_share: float
    """The sum of the fair shares, as `report` shows them."""
    forecast: Forecast | None = None

    @property
    def is_charged_its_share(self) -> bool:
        limit = self.status.budget.limit
        return limit.show(self.fair_share) == limit.show(limit.measure(self.status.charged))


Whose = tuple[str, Labels]
"""A task's connection and labels."""


def seen_tasks(database: Database, in_force: InForce, dag_id: str) -> dict[str, list[Whose]]:
    """Return each task's connections and labels from its last run. They decide which policy the task gets."""
    found = needs.read(database, deployment=in_force.scope, dag_id=dag_id, kind="labels")
    return {
        task_id: [(conn_id, Labels(task_id, *each.labels)) for conn_id, each in by_connection.items()]
        for (_, task_id), by_connection in found.items()
    }


def of_dag(tasks: Mapping[str, Sequence[Whose]]) -> Labels:
    """Return the labels that a DAG's tasks share."""
    return next((labels._replace(task_id="") for task in tasks.values() for _, labels in task), Labels())


def with_stamp(run: TaskKey, entries: Iterable[Row]) -> TaskKey:
    """Give a run's key the stamp of one of its entries, which tells the run's type."""
    return replace(run, stamp=next(filter(None, (each["detail"].get("stamp") for each in entries)), ""))


def applying(in_force: InForce, run: TaskKey, tasks: Iterable[Whose], now: float) -> list[Budget]:
    """List the shared budgets that apply to any of these tasks of a DAG. Only the lowest run ceiling is listed."""
    found: dict[str, Budget] = {}
    run_types = [run_type_of(run.run_id, run.stamp)] if run.run_id else ["", *in_force.run_types]
    for (conn_id, seen), run_type in product(tasks, run_types):
        labels = seen._replace(run_type=run_type)
        for budget in shared_budgets(in_force.policy(run.dag_id, conn_id, labels), run, now):
            if budget.name not in found or ceiling_over(found[budget.name], [budget]):
                found[budget.name] = budget
    return list(found.values())


def waiting_in(database: Database, place: TaskKey, now: float) -> list[Waiter]:
    """List the tasks that wait for budget in a deployment, a DAG or a run, oldest first."""
    return [
        each
        for each in waiters.read(database, place.deployment or None)
        if not each.is_released
        and each.expires >= now
        and place.dag_id in ("", each.task_key.dag_id)
        and place.run_id in ("", each.task_key.run_id)
    ]


def use_of(
    ledger: Ledger,
    bill: Bill,
    budgets: Sequence[Budget],
    of_run: Callable[[], dict[str, Spend]] | None = None,
    visible: Collection[str] | None = None,
) -> list[Used]:
    """Return each budget's status and users. DAGs that are not `visible` still count, summed under one name."""
    found, statuses = [], ledger.statuses(budgets, bill.now) if budgets else []
    forecasts = forecasts_of(ledger.database, statuses, bill.now)
    for status in statuses:
        budget, limit = status.budget, status.budget.limit
        parts: dict[str, float] = defaultdict(float)
        for name, spend in _shares(bill, budget, of_run).items():
            hidden = budget.period and visible is not None and name not in visible
            parts[OTHER_DAGS if hidden else name or NO_DAG] += limit.measure(spend)
        # A budget of some DAGs is charged what they added to the bill, which may be more or less than their shares.
        scale = limit.measure(status.charged) / whole if (whole := sum(parts.values())) > 0 else 0
        by = [(name, part * scale) for name, part in parts.items() if part * scale > 1e-9]
        found.append(
            Used(status, sorted(by, key=lambda each: (-each[1], each[0])), whole, forecasts.get(budget))
        )
    return found


def _shares(bill: Bill, budget: Budget, of_run: Callable[[], dict[str, Spend]] | None) -> dict[str, Spend]:
    if not (budget.period and budget.resets):
        return of_run() if of_run else {}
    since = start_of(budget.period, budget.resets - 1, budget.zone)
    scope = Scope(deployment=budget.deployment or None)
    rows = bill.shares(since, budget.resets, ("dag_id",), scope)
    parts = _counted_parts(bill.database, budget) if budget.selection else None
    return {
        dag_id: Spend(row["billed_seconds"], row["credits"]) * (1 if parts is None else parts.get(dag_id, 0))
        for row in rows
        if budget.covers(dag_id := row["dag_id"])
    }


def _counted_parts(database: Database, budget: Budget) -> dict[str, float]:
    """Return the fraction of each DAG's work that a budget counts, weighted by the charges."""
    counted, whole = defaultdict[str, float](float), defaultdict[str, float](float)
    for _, _, spender, _, credits in totals.read(database, [budget.total]):
        if is_within(spender, budget.deployment or None):
            dag_id, weight = split_spender(spender)[0], max(credits, 1e-12)
            whole[dag_id] += weight
            if budget.counts(spender):
                counted[dag_id] += weight
    return {dag_id: counted[dag_id] / whole[dag_id] for dag_id in whole}
