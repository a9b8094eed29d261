"""Adds up a DAG run's entries."""

from __future__ import annotations

import logging
from typing import Any

from airflow_dex.core.billing.amounts import show_cost
from airflow_dex.core.figures import money
from airflow_dex.core.figures.runs import PARTS, run_bill
from airflow_dex.integration.task.task_context import gate_context_of

log = logging.getLogger(__name__)

_DEFAULT_CONNECTION = "snowflake_default"
_FIGURES = ("statement_seconds", "billed_seconds", "credits")


def report_run(task: Any, context: Any) -> dict[str, Any]:
    gate_context = gate_context_of(task, context)
    gate = gate_context.gate
    ledger = gate_context.ledger()
    gate.deliver_outbox()
    entries = ledger.entries(**gate.task_key.run)
    totals: dict[str, Any] = _sums(entries)
    priced = money.priced((entry["credits"], entry["detail"].get("price")) for entry in entries)
    dollars = money.dollars(priced, gate_context.policy(_DEFAULT_CONNECTION).snowflake.credit_price_usd)
    totals["dollars"] = dollars and round(dollars, 6)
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


def _sums(entries: list[dict[str, Any]]) -> dict[str, float]:
    return {figure: round(sum(entry[figure] for entry in entries), 6) for figure in _FIGURES}


def _grouped(entries: list[dict[str, Any]], key: str) -> dict[str, dict[str, float]]:
    groups: dict[str, list[dict[str, Any]]] = {}
    for entry in entries:
        groups.setdefault(entry[key], []).append(entry)
    return {name: _sums(group) for name, group in groups.items() if name}
