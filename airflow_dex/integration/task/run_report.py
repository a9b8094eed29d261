"""Adds up a DAG run's entries."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from airflow_dex.core.billing.amounts import show_cost
from airflow_dex.core.figures.runs import PARTS, run_bill
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.task_context import gate_context_of

log = logging.getLogger(__name__)

_USUAL = "snowflake_default"
_FIGURES = ("statement_seconds", "billed_seconds", "credits")


def report_run(task: Any, context: Any) -> dict[str, Any]:
    gate_context = gate_context_of(task, context)
    gate = gate_context.gate
    ledger = gate_context.ledger()
    gate.deliver_outbox()
    entries = ledger.entries(**gate.task_key.run)
    totals: dict[str, Any] = _sums(entries)
    totals["dollars"] = _dollars(entries, gate_context)
    totals["warehouses"], totals["tasks"] = _grouped(entries, "warehouse"), _grouped(entries, "task_id")
    bill = run_bill(ledger.database, gate.task_key)
    totals["parts"] = {
        name: {"billed_seconds": round(part.seconds, 6), "credits": round(part.credits, 6)}
        for name in PARTS
        for part in [getattr(bill, name)]
    }
    totals["refusals"] = [
        {"task_id": entry["task_id"], "code": entry["code"]}
        for entry in entries
        if entry["kind"] == "refusal" and entry["status"] == "refused"
    ]
    totals["open_windows"] = sum(window.task_key.run == gate.task_key.run for window in ledger.open_windows())
    summary = (
        f"run billed {show_cost(totals)} "
        f"over {len(totals['tasks'])} tasks, with {len(totals['refusals'])} refused or stopped"
    )
    log.info("dex: %s", summary)
    context["ti"].xcom_push(key="dex_summary", value=summary)
    # The run's summary must not be replaced by that of this task, which spent nothing.
    gate_context.published = totals
    return totals


def _dollars(entries: list[dict[str, Any]], gate_context: GateContext) -> float | None:
    """Each window at the price of its own connection. None if one that cost anything has no price."""
    named = [entry for entry in entries if entry["detail"].get("conn_id")]
    # Only a settlement names its connection. An expiry takes that of another window in its account.
    connections = {
        entry[key]: entry["detail"]["conn_id"] for key in ("account", "window_id") for entry in named
    }
    credits: dict[str, float] = defaultdict(float)
    for entry in (entry for entry in entries if entry["credits"]):
        conn_id = connections.get(entry["window_id"]) or connections.get(entry["account"], _USUAL)
        credits[conn_id] += entry["credits"]
    prices = {
        conn_id: gate_context.policy(conn_id).snowflake.credit_price_usd for conn_id in credits or [_USUAL]
    }
    if None in prices.values():
        return None
    return round(sum(credits[conn_id] * (price or 0) for conn_id, price in prices.items()), 6)


def _sums(entries: Iterable[dict[str, Any]]) -> dict[str, float]:
    entries = list(entries)
    return {figure: round(sum(entry[figure] for entry in entries), 6) for figure in _FIGURES}


def _grouped(entries: list[dict[str, Any]], key: str) -> dict[str, dict[str, float]]:
    groups: dict[str, list[dict[str, Any]]] = {}
    for entry in entries:
        groups.setdefault(entry[key], []).append(entry)
    return {name: _sums(group) for name, group in groups.items() if name}
