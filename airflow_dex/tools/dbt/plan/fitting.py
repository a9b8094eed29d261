"""Checks a priced run against its budgets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from airflow_dex.core import task_report
from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import BudgetStatus
from airflow_dex.core.gate import refusals
from airflow_dex.integration.task.gate_context import own_budget
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.manifest import TESTS
from airflow_dex.tools.dbt.plan.pricing import Price
from airflow_dex.tools.dbt.project import Project


def fit_shared(status: BudgetStatus, low: Spend, likely: Spend, ends: float) -> dict[str, Any]:
    """Report whether the run fits a shared budget.

    Other tasks' holds are ignored, since tasks wait for them to end. A budget that resets before the run `ends` pays
    for only a part of the run, so it refuses nothing.
    """
    limit = status.budget.limit
    left = max(0, status.without_holds().available)
    is_short = limit.measure(low) > left and (status.budget.resets or ends) >= ends
    fits = "no" if is_short else "unlikely" if limit.measure(likely) > left else "yes"
    return {
        **task_report.describe(status),
        "fits": fits,
        "message": f"{status.budget.name} has {limit.show(left)} left of {limit}. The run needs "
        f"{limit.show(limit.measure(low))} at the least, and likely {limit.show(limit.measure(likely))}.",
    }


def over_own_budget(
    prices: list[Price], context: ToolContext, project: Project, *, covers_tail: bool
) -> Iterator[str]:
    """Yield a message for each node that cannot fit its own budget.

    `covers_tail` is true if there is no shared budget, so that a node's own budget also pays the idle tail.
    """
    policy = context.policy
    default = own_budget(policy, project.options)
    for price in prices:
        if price.warehouse is None:
            continue
        node = price.node
        # Cosmos files a test's task under the model that it tests.
        keys = ("", node.id, *(node.parents if node.kind in TESTS else ()))
        of_tasks = [budget for key in keys for budget in project.task_budgets.get(key, ())] or [default]
        of_node = node.settings.budget_under(policy)
        limits = [of_node] if of_node else of_tasks
        if not any(limits) and covers_tail:
            raise refusals.no_budget(policy)
        if not all(limits):
            continue
        snapshot, seconds = context.snapshot(price.warehouse), price.estimate.least
        if covers_tail and not snapshot.up:
            seconds = snapshot.pricing.cycle_seconds(seconds)
        spend = Spend.of(seconds, snapshot.pricing.rate)
        short = [limit for limit in limits if limit and limit.measure(spend) > limit.value]
        if len(short) == len(limits):
            needs = short[0].show(short[0].measure(spend))
            yield f"{node.name} needs {needs} at the least, and its own budget is {short[0]}."
