"""The shared budgets that a policy sets.

A day or named budget has one limit, which the top of the deployment's file sets. A lower one in an override, or in
another bundle's file, is one more budget on the same total, which stops only those tasks.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from airflow_dex.core.billing.budgets import Budget, TaskKey, period_of
from airflow_dex.core.policy.model import Policy

_LONGEST_NAME = 80


def written_in(policy: Policy) -> list[Budget]:
    """The day's budget and every named one, as the policy's sections have them. `Budget.at` moves one to its period."""
    budgets, zone = [], policy.budget.timezone
    if limit := policy.budget.session_ceiling:
        total, resets = period_of("day", 0, zone)
        budgets.append(Budget("budget.session_ceiling", policy.priced(limit), total, resets=resets))
    for name, named in policy.budgets.items():
        if named:
            total, resets = period_of(named.per, 0, zone if named.timezone is None else named.timezone)
            budgets.append(Budget(f"budgets.{name}", policy.priced(named.limit), total, named.dags, resets))
    return [replace(budget, source=policy.source) for budget in budgets]


def shared_budgets(policy: Policy, task_key: TaskKey, at: float) -> list[Budget]:
    """The budgets that apply to this work, for the periods that hold this time."""
    periodic = written_in(policy) if policy.shared is None else policy.shared
    budgets = [budget.at(at) for budget in periodic if budget.covers(task_key.dag_id)]
    if (limit := policy.budget.run_ceiling) and task_key.run_total:
        where = {"source": policy.source, "override": policy.origins.get("budget.run_ceiling")}
        budgets.insert(0, Budget("budget.run_ceiling", policy.priced(limit), task_key.run_total, **where))  # type: ignore[arg-type]
    return [replace(budget, deployment=task_key.deployment) for budget in budgets]


def ceiling_over(budget: Budget, others: Iterable[Budget]) -> Budget | None:
    """The budget that makes this one needless, since it counts the same spend and is no higher."""

    def counted(each: Budget) -> tuple[object, ...]:
        return each.setting, each.total, each.dags, each.limit.unit == "seconds"

    def size(each: Budget) -> float:
        return each.limit.value / (each.limit.price or 1)

    return next(
        (each for each in others if counted(each) == counted(budget) and size(each) <= size(budget)), None
    )


def only_for(budget: Budget, whom: str) -> Budget:
    """Name a budget for the tasks that it stops. Its top-ups go by that name, so it holds no override's index."""
    only = f"{whom}; {budget.only}" if budget.only else whom
    if len(only) > _LONGEST_NAME:
        only = f"{only[: _LONGEST_NAME - 10]}...{hashlib.blake2b(only.encode(), digest_size=3).hexdigest()}"
    return replace(budget, name=f"{budget.setting}[{only}]", only=only)
