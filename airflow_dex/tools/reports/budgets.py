"""The status of the shared budgets, and what used them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import Budget, BudgetStatus, TaskKey, start_of
from airflow_dex.core.figures.bill import Bill
from airflow_dex.core.figures.runs import RunBill
from airflow_dex.core.ledger import limits
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.tools.reports.chargeback import NO_DAG

OTHER_DAGS = "(other DAGs)"

_FORGOTTEN_AFTER = 35 * 86400


@dataclass(frozen=True)
class Used:
    status: BudgetStatus
    by: list[tuple[str, float]]
    """Its charge, split by the fair shares of its DAGs, or of a run's tasks. In the limit's unit. Largest first."""


def last_seen(
    ledger: Ledger, dags: Collection[str] | None, now: float, run: TaskKey | None = None
) -> list[Budget]:
    """The budgets of these DAGs' latest tasks, for the present period."""
    seen = limits.of(ledger.database, dags, 0 if run else now - _FORGOTTEN_AFTER)
    running = [w.budgets for w in ledger.open_windows() if dags is None or w.task_key.dag_id in dags]
    budgets: dict[str, Budget] = {}
    for budget in (budget for group in (*(s.budgets for s in seen), *running) for budget in group):
        if budget.period:
            budgets[budget.name] = budget
        elif run and budget.total.startswith("run:"):
            budgets[budget.name] = replace(budget, total=run.run_total)
    return sorted((budget.at(now) for budget in budgets.values()), key=lambda b: (b.resets or 0, b.name))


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
    rows = bill.shares(start_of(budget.period, budget.resets - 1, budget.zone), budget.resets, ("dag_id",))
    covered = (row for row in rows if budget.covers(row["dag_id"]))
    return {row["dag_id"]: Spend(row["billed_seconds"], row["credits"]) for row in covered}
