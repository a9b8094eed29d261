"""Holds a priced run against its budgets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.budgets import Standing
from airflow_dex.billing.warehouse import MINIMUM
from airflow_dex.dbt_tools.plan.pricing import Price
from airflow_dex.dbt_tools.site import Site
from airflow_dex.gate import refusals, report
from airflow_dex.runtime.job import own_budget
from airflow_dex.runtime.options import Options


def shared(standing: Standing, low: Spend, likely: Spend) -> dict[str, Any]:
    """Others' holds are left out: tasks wait for those to pass."""
    limit = standing.budget.limit
    left = max(0, limit.value - limit.measure(standing.charged))
    fits = "no" if limit.measure(low) > left else "unlikely" if limit.measure(likely) > left else "yes"
    return {
        **report.describe(standing),
        "fits": fits,
        "message": f"{standing.budget.name} has {limit.show(left)} left of {limit}. The run needs "
        f"{limit.show(limit.measure(low))} at the least, and likely {limit.show(limit.measure(likely))}.",
    }


def own(prices: list[Price], site: Site, options: Options, *, covers_tail: bool) -> Iterator[str]:
    """Says which nodes cannot fit their own budget. It `covers_tail` where no shared one applies."""
    policy = site.policy
    default = own_budget(policy, options)
    for price in prices:
        if price.warehouse is None:
            continue
        limit = default
        if (meta := price.node.meta.get("dex")) is not None:
            from airflow_dex.cosmos.terms import node_budget  # Importing Cosmos takes longer than most plans.

            limit = node_budget(policy, price.node.id, meta)
        if limit is None:
            if covers_tail:
                raise refusals.no_budget(policy)
            continue
        sighting, seconds = site.sight(price.warehouse), price.estimate.low
        if covers_tail and not sighting.up:
            seconds = max(MINIMUM, seconds + sighting.terms.tail)
        needs = limit.measure(Spend.of(seconds, sighting.terms.rate))
        if needs > limit.value:
            yield f"{price.node.name} needs {limit.show(needs)} at the least, and its own budget is {limit}."
