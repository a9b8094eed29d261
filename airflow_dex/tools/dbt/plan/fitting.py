"""Checks a priced run against its budgets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import BudgetStatus
from airflow_dex.core.gate import refusals, report
from airflow_dex.executions.dbt.sessions import node_budget
from airflow_dex.integration.task.gate_context import own_budget
from airflow_dex.integration.task.options import Options
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.plan.pricing import Price


def shared(status: BudgetStatus, low: Spend, likely: Spend) -> dict[str, Any]:
    """Whether the run fits a shared budget. Other tasks' holds are ignored, since tasks wait for them to end."""
    limit = status.budget.limit
    left = max(0, limit.value - limit.measure(status.charged))
    fits = "no" if limit.measure(low) > left else "unlikely" if limit.measure(likely) > left else "yes"
    return {
        **report.describe(status),
        "fits": fits,
        "message": f"{status.budget.name} has {limit.show(left)} left of {limit}. The run needs "
        f"{limit.show(limit.measure(low))} at the least, and likely {limit.show(limit.measure(likely))}.",
    }


def own(prices: list[Price], context: ToolContext, options: Options, *, covers_tail: bool) -> Iterator[str]:
    """Says which nodes cannot fit their own budget. With no shared budget, their own also `covers_tail`."""
    policy = context.policy
    default = own_budget(policy, options)
    for price in prices:
        if price.warehouse is None:
            continue
        limit = default
        if (meta := price.node.meta.get("dex")) is not None:
            limit = node_budget(policy, price.node.id, meta) or default
        if limit is None:
            if covers_tail:
                raise refusals.no_budget(policy)
            continue
        snapshot, seconds = context.snapshot(price.warehouse), price.estimate.least
        if covers_tail and not snapshot.up:
            seconds = snapshot.pricing.cycle_seconds(seconds)
        needs = limit.measure(Spend.of(seconds, snapshot.pricing.rate))
        if needs > limit.value:
            yield f"{price.node.name} needs {limit.show(needs)} at the least, and its own budget is {limit}."
