"""Builds a plan: prices the nodes, schedules them along the graph, and adds the warehouses' uptime."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.replay import billed_seconds, with_tail
from airflow_dex.core.billing.spans import Span, length, union
from airflow_dex.core.estimator import Estimate
from airflow_dex.core.gate import refusals
from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import Build, is_run
from airflow_dex.tools.dbt.plan import fitting, reusing, schedule
from airflow_dex.tools.dbt.plan.changes import difference
from airflow_dex.tools.dbt.plan.pricing import Price, prices

_MAX_REASONS = 5


@dataclass(frozen=True)
class Pace:
    threads: int
    """How many nodes run at once."""
    startup: float
    """Seconds that each task takes to start dbt, during which a warehouse stays up."""


def plan(build: Build, context: ToolContext, pace: Pace, against: Path | None = None) -> dict[str, Any]:
    """Price a build and check it against its budgets.

    With `against`, price only the nodes that differ from that project, and everything that is built from them.
    """
    if against is None:
        unasked = dict.fromkeys(("changes", "not_compared", "before"))
        saved = reusing.reused(build, context)
        priced = [p.reused(saved[p.node.id]) if p.node.id in saved else p for p in prices(build, context)]
        return _report(build, context, pace, priced) | unasked
    found = difference(build, context, against)
    rebuilt, selected = build.manifest.with_descendants(found.changes), {node.id for node in build.nodes}
    build = replace(build, nodes=[node for node in build.nodes if node.id in rebuilt])
    earlier = [
        node
        for node in found.before.ordered
        if node.id in rebuilt and (node.id in selected or node.id not in build.manifest.nodes)
    ]
    old = replace(
        build, manifest=found.before, nodes=[n for n in earlier if is_run(n, build.project.selection)]
    )
    report = _report(build, context, pace, prices(build, context, found.changes, old))
    before = _earlier_bill(old, context, pace)
    return report | {"changes": found.changes, "not_compared": found.not_compared, "before": before}


def _earlier_bill(old: Build, context: ToolContext, pace: Pace) -> dict[str, Any] | None:
    """Price the same nodes in the earlier project. None if it used a warehouse that cannot be priced now."""
    try:
        priced = prices(old, context)
        bill = _bill(old, context, pace, priced)
    except DexRefusal as refusal:
        if refusal.retryable:
            raise
        return None
    seconds = {each.node.id: _node_row(each)["estimated_seconds"] for each in priced}
    return bill | {"seconds_by_node": seconds}


def _report(build: Build, context: ToolContext, pace: Pace, priced: list[Price]) -> dict[str, Any]:
    bill = _bill(build, context, pace, priced)
    busy, _ = _lay_out(build, priced, replace(pace, startup=0), lambda estimate: estimate.least)
    low = sum((_lowest_spend(context, name, spans) for name, spans in busy.items()), Spend())
    likely = Spend(bill["billed_seconds"], bill["credits"])
    ends = context.gate_context.gate.clock.now() + bill["elapsed_seconds"]
    budgets = [fitting.fit_shared(status, low, likely, ends) for status in context.statuses()]
    reasons = [budget["message"] for budget in budgets if budget["fits"] == "no"]
    reasons += fitting.over_own_budget(priced, context, build.project, covers_tail=not budgets)
    if len(reasons) > _MAX_REASONS:
        reasons[_MAX_REASONS:] = [f"And {len(reasons) - _MAX_REASONS:,} more."]
    return {
        "fits": not reasons,
        "reasons": reasons,
        **bill,
        "low_seconds": round(low.seconds, 3),
        "threads": pace.threads,
        "reused_count": sum(each.saved is not None for each in priced),
        "saved_seconds": round(sum(each.saved or 0 for each in priced), 3),
        "budgets": budgets,
        "nodes": [_node_row(each) for each in sorted(priced, key=lambda each: -(each.estimate.seconds or 0))],
    }


def _bill(build: Build, context: ToolContext, pace: Pace, priced: list[Price]) -> dict[str, Any]:
    busy, elapsed = _lay_out(build, priced, pace, lambda estimate: estimate.seconds or 0)
    warehouses = {name: _likely_spend(context, name, spans) for name, spans in busy.items()}
    likely = sum((Spend(line["billed_seconds"], line["credits"]) for line in warehouses.values()), Spend())
    price = context.policy.snowflake.credit_price_usd
    return {
        "statement_seconds": round(sum(each.estimate.seconds or 0 for each in priced), 3),
        "elapsed_seconds": round(elapsed, 3),
        "uptime_seconds": round(sum(line["uptime_seconds"] for line in warehouses.values()), 3),
        "billed_seconds": round(likely.seconds, 3),
        "credits": round(likely.credits, 8),
        "dollars": None if price is None else round(likely.credits * price, 6),
        "unknown": sum(each.estimate.seconds is None for each in priced),
        "warehouses": warehouses,
        "node_count": len(priced),
    }


def _lay_out(
    build: Build, priced: list[Price], pace: Pace, seconds: Callable[[Estimate], float]
) -> tuple[dict[str, list[Span]], float]:
    """Schedule the nodes. Return when each warehouse is busy, and when the run ends."""
    starting = schedule.task_starters(build) if pace.startup else set()
    took = {price.node.id: seconds(price.estimate) for price in priced}
    with_startup = {key: took[key] + (pace.startup if key in starting else 0.0) for key in took}
    ends, busy = (
        schedule.finish_times(schedule.dependencies(build), with_startup, pace.threads),
        defaultdict(list),
    )
    for price in priced:
        if price.warehouse:
            busy[price.warehouse].append((ends[price.node.id] - took[price.node.id], ends[price.node.id]))
    return busy, max(ends.values())


def refusal_of(found: dict[str, Any], context: ToolContext) -> DexRefusal | None:
    if found["fits"]:
        return None
    return DexRefusal(
        "plan_over_budget",
        f"{' '.join(found['reasons'])} Nothing was built. Raise the budget in {context.policy.source}, select fewer "
        "nodes, or give the mapping ignore_estimate=True to run up to the budget.",
    )


def _likely_spend(context: ToolContext, warehouse: str, busy: list[Span]) -> dict[str, float]:
    """Return the expected bill, if the run has the warehouse to itself."""
    snapshot = context.snapshot(warehouse)
    if snapshot.pricing.never_suspends:
        raise refusals.never_suspends(warehouse)
    running = length(union(busy)) * snapshot.clusters
    billed = billed_seconds(with_tail(busy, snapshot.pricing.tail)) * snapshot.clusters
    if snapshot.pricing.per_query:
        running = billed = length(busy)
    return {
        "busy_seconds": round(running, 3),
        "uptime_seconds": round(billed - running, 3),
        "billed_seconds": round(billed, 3),
        "credits": Spend.of(billed, snapshot.pricing.rate).credits,
    }


def _lowest_spend(context: ToolContext, warehouse: str, busy: list[Span]) -> Spend:
    """Return the least that the run can cost: with no pauses, on the fewest clusters.

    If the warehouse is already up, other users may pay the minimum and the idle tail.
    """
    snapshot, seconds = context.snapshot(warehouse), length(union(busy))
    if not snapshot.up:
        seconds = billed_seconds([(0, seconds + snapshot.pricing.tail)])
    return snapshot.pricing.per_second * seconds


def _node_row(price: Price) -> dict[str, Any]:
    estimate = price.estimate
    return {
        "id": price.node.id,
        "name": price.node.name,
        "kind": price.node.materialized,
        "warehouse": price.warehouse,
        "estimated_seconds": estimate.seconds and round(estimate.seconds, 3),
        "low": round(estimate.low, 3),
        "high": estimate.high and round(estimate.high, 3),
        "estimate_quality": estimate.quality if price.warehouse else "free",
        "edited_since_history": price.edited,
        "reused": price.saved is not None,
    }
