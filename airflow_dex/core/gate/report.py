"""What a task spent, as its XComs give it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import Budget, BudgetStatus
from airflow_dex.core.estimator import Estimate
from airflow_dex.core.gate.open_window import MAX_IDS
from airflow_dex.core.gate.refusals import OWN
from airflow_dex.core.gate.reusing import Decided
from airflow_dex.core.gate.usage import BudgetUsage
from airflow_dex.exceptions import DexRefusal

_MAX_OWN, _MAX_BUILDS = 20, 200
_STATUS_OF = {
    "killed_at_budget": "killed",
    "killed_by_holds": "killed",
    "stopped": "stopped",
    "waited_too_long": "stopped",
}


def worst_refusal(usages: Sequence[BudgetUsage]) -> DexRefusal | None:
    """A final one goes before one that a retry might cure."""
    return min((usage.refusal for usage in usages if usage.refusal), key=lambda r: r.retryable, default=None)


def report(usages: Sequence[BudgetUsage], now: float, *, failed: bool, price: float | None) -> dict[str, Any]:
    billed: dict[str, Spend] = {}
    ran_on: Counter[str] = Counter()
    for usage in usages:
        ran_on.update(usage.ran_on)
        billed |= {name: billed.get(name, Spend()) + spend for name, spend in usage.billed.items()}
    total = sum(billed.values(), Spend())
    estimate = sum((usage.estimate for usage in usages), Estimate())
    refusal = worst_refusal(usages) if failed else None
    statuses = {name: status for usage in usages for name, status in usage.statuses.items()}
    first = usages[0]
    budgets = [describe(status) for status in statuses.values()]
    budgets[:0] = [
        _own(usage, usage.limit, now) for usage in usages if usage.limit and OWN not in usage.statuses
    ][:_MAX_OWN]
    return {
        "status": _STATUS_OF.get(refusal.code, "refused") if refusal else "failed" if failed else "success",
        "code": refusal.code if refusal else None,
        "message": refusal.message if refusal else None,
        "warehouse": max(
            ran_on, key=lambda name: (billed[name].credits, ran_on[name]), default=first.warehouse
        ),
        "estimated_seconds": _rounded(estimate.seconds),
        "estimate_range": None
        if estimate.seconds is None
        else [_rounded(estimate.low), _rounded(estimate.high)],
        "estimate_quality": estimate.quality,
        "estimated_uptime_seconds": next((_rounded(t.uptime) for t in usages if t.uptime is not None), None),
        "reserved_seconds": _rounded(max(usage.reserved for usage in usages)),
        "statement_seconds": _rounded(sum(usage.watch.read(now) for usage in usages)),
        "billed_seconds": _rounded(total.seconds),
        "credits": round(total.credits, 8),
        "dollars": None if price is None else round(total.credits * price, 6),
        "warehouses": {name: _rounded(spend.seconds) for name, spend in billed.items()},
        "query_ids": [query_id for usage in usages for query_id in usage.query_ids][:MAX_IDS],
        "budgets": budgets,
        "incomplete": sorted({reason for usage in usages for reason in usage.incomplete}),
        "would_refuse": sorted({code for usage in usages for code in usage.objections}),
        "reuse": _reuse([each for usage in usages for each in usage.decided]),
        "suspended": first.suspended,
        "advice": sorted(first.advice),
    }


def _reuse(decided: Sequence[Decided]) -> dict[str, Any] | None:
    """A node of several statements counts as built if any of them was."""
    if not decided:
        return None
    built = {each.name: each.why_built for each in reversed(decided) if each.why_built}
    names = list(dict.fromkeys(each.name for each in decided))
    reused = [name for name in names if name not in built]
    return {
        "reused_count": len(reused),
        "built_count": len(built),
        "reused": reused[:_MAX_BUILDS],
        "built": dict(islice(((name, built[name]) for name in names if name in built), _MAX_BUILDS)),
        "saved_seconds": _rounded(sum(each.saved_seconds for each in decided)),
        "saved_credits": round(sum(each.saved_credits for each in decided), 8),
        "requests": sum(each.requests for each in decided),
    }


def _own(usage: BudgetUsage, limit: Amount, now: float) -> dict[str, Any]:
    return describe(
        BudgetStatus(
            Budget(usage.task_key.node if usage.budget else OWN, limit, ""), usage.used(now), Spend()
        )
    )


def describe(status: BudgetStatus) -> dict[str, Any]:
    budget, limit = status.budget, status.budget.limit
    return {
        "name": budget.name,
        "unit": limit.unit,
        "limit": limit.value,
        "charged": round(limit.measure(status.charged), 6),
        "held": round(limit.measure(status.held), 6),
        "left": round(max(0, status.left), 6),
        "resets": datetime.fromtimestamp(budget.resets, UTC).isoformat() if budget.resets else None,
    }


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 3)
