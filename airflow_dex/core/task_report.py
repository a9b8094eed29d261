"""What a task spent, as its XComs give it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import OWN, Budget, BudgetStatus
from airflow_dex.core.estimator import Estimate
from airflow_dex.core.gate.holder import BudgetHolder, Decided, TableAge
from airflow_dex.core.gate.window import MAX_IDS
from airflow_dex.exceptions import DexRefusal

_MAX_OWN, _MAX_BUILDS = 20, 200
_STATUS_OF = {
    "killed_at_budget": "killed",
    "killed_by_holds": "killed",
    "stopped": "stopped",
    "waited_too_long": "stopped",
}


def worst_refusal(holders: Sequence[BudgetHolder]) -> DexRefusal | None:
    """A final one goes before one that a retry might cure."""
    return min(
        (holder.refusal for holder in holders if holder.refusal), key=lambda r: r.retryable, default=None
    )


def report(
    holders: Sequence[BudgetHolder], now: float, *, failed: bool, price: float | None
) -> dict[str, Any]:
    billed: dict[str, Spend] = {}
    ran_on: Counter[str] = Counter()
    for holder in holders:
        ran_on.update(holder.ran_on)
        billed |= {name: billed.get(name, Spend()) + spend for name, spend in holder.billed.items()}
    total = sum(billed.values(), Spend())
    estimate = sum((holder.estimate for holder in holders), Estimate())
    refusal = worst_refusal(holders) if failed else None
    statuses = {name: status for holder in holders for name, status in holder.statuses.items()}
    first = holders[0]
    budgets = [describe(status) for status in statuses.values()]
    budgets[:0] = [
        _own(holder, holder.limit, now) for holder in holders if holder.limit and OWN not in holder.statuses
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
        "estimated_uptime_seconds": next((_rounded(t.uptime) for t in holders if t.uptime is not None), None),
        "reserved_seconds": _rounded(max(holder.reserved for holder in holders)),
        "statement_seconds": _rounded(sum(holder.statement_seconds(now) for holder in holders)),
        "billed_seconds": _rounded(total.seconds),
        "credits": round(total.credits, 8),
        "dollars": None if price is None else round(total.credits * price, 6),
        "warehouses": {name: _rounded(spend.seconds) for name, spend in billed.items()},
        "query_ids": [query_id for holder in holders for query_id in holder.query_ids][:MAX_IDS],
        "budgets": budgets,
        "incomplete": sorted({reason for holder in holders for reason in holder.incomplete}),
        "would_refuse": sorted({code for holder in holders for code in holder.warnings}),
        "reuse": _reuse([each for holder in holders for each in holder.decided]),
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
        "ages": dict(islice(((each.name, _age(each.age)) for each in decided if each.age), _MAX_BUILDS)),
        "saved_seconds": _rounded(sum(each.saved_seconds for each in decided)),
        "saved_credits": round(sum(each.saved_credits for each in decided), 8),
        "requests": sum(each.requests for each in decided),
    }


def _age(age: TableAge) -> dict[str, Any]:
    built_at, due_at = (
        datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds") for at in (age.built_at, age.due_at)
    )
    return {"built_at": built_at, "age_seconds": round(age.seconds), "due_at": due_at, "words": str(age)}


def _own(holder: BudgetHolder, limit: Amount, now: float) -> dict[str, Any]:
    return describe(
        BudgetStatus(
            Budget(holder.task_key.node if holder.budget else OWN, limit, ""), holder.used(now), Spend()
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
    } | _set_asides(status)


def _set_asides(status: BudgetStatus) -> dict[str, Any]:
    measure = status.budget.limit.measure
    listed = [
        {
            "for": each.set_aside.name,
            "amount": round(each.set_aside.amount, 6),
            "charged": round(measure(each.charged), 6),
            "held": round(measure(each.held), 6),
            "left": round(status.unspent(part), 6),
            "until": each.set_aside.until or None,
            "freed": not each.is_kept,
        }
        for part, each in enumerate(status.set_asides)
    ]
    return {"set_asides": listed, "common_left": round(max(0, status.common_left), 6)} if listed else {}


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 3)
