"""What a task spent, as its XComs give it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from airflow_dex.billing.amounts import Amount, Spend
from airflow_dex.billing.budgets import Budget, Standing
from airflow_dex.estimator.estimate import Estimate
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.open_window import MOST_IDS
from airflow_dex.gate.refusals import OWN
from airflow_dex.gate.tab import Tab

_MOST_OWN = 20
_STATUS_OF = {"killed_at_budget": "killed", "killed_by_holds": "killed", "stopped": "stopped"}


def worst_refusal(tabs: Sequence[Tab]) -> DexRefusal | None:
    """A final one goes before one that a retry might cure."""
    return min((tab.refusal for tab in tabs if tab.refusal), key=lambda r: r.retryable, default=None)


def report(tabs: Sequence[Tab], now: float, *, failed: bool, price: float | None) -> dict[str, Any]:
    billed: dict[str, Spend] = {}
    ran_on: Counter[str] = Counter()
    for tab in tabs:
        ran_on.update(tab.ran_on)
        billed |= {name: billed.get(name, Spend()) + spend for name, spend in tab.billed.items()}
    total = sum(billed.values(), Spend())
    estimate = sum((tab.estimate for tab in tabs), Estimate())
    refusal = worst_refusal(tabs) if failed else None
    standings = {name: standing for tab in tabs for name, standing in tab.standings.items()}
    first = tabs[0]
    budgets = [describe(standing) for standing in standings.values()]
    budgets[:0] = [_own(tab, tab.limit, now) for tab in tabs if tab.limit and OWN not in tab.standings][
        :_MOST_OWN
    ]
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
        "estimated_uptime_seconds": next((_rounded(t.uptime) for t in tabs if t.uptime is not None), None),
        "reserved_seconds": _rounded(max(tab.reserved for tab in tabs)),
        "statement_seconds": _rounded(sum(tab.watch.read(now) for tab in tabs)),
        "billed_seconds": _rounded(total.seconds),
        "credits": round(total.credits, 8),
        "dollars": None if price is None else round(total.credits * price, 6),
        "warehouses": {name: _rounded(spend.seconds) for name, spend in billed.items()},
        "query_ids": [query_id for tab in tabs for query_id in tab.query_ids][:MOST_IDS],
        "budgets": budgets,
        "incomplete": sorted({reason for tab in tabs for reason in tab.incomplete}),
        "would_refuse": sorted({code for tab in tabs for code in tab.objections}),
        "suspended": first.suspended,
        "advice": sorted(first.advice),
    }


def _own(tab: Tab, limit: Amount, now: float) -> dict[str, Any]:
    return describe(Standing(Budget(tab.work.node if tab.budget else OWN, limit, ""), tab.used(now), Spend()))


def describe(standing: Standing) -> dict[str, Any]:
    budget, limit = standing.budget, standing.budget.limit
    return {
        "name": budget.name,
        "unit": limit.unit,
        "limit": limit.value,
        "charged": round(limit.measure(standing.charged), 6),
        "held": round(limit.measure(standing.held), 6),
        "left": round(max(0, standing.left), 6),
        "resets": datetime.fromtimestamp(budget.resets, UTC).isoformat() if budget.resets else None,
    }


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 3)
