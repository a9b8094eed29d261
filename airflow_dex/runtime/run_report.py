"""Adds up a DAG run's entries."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

from airflow_dex.billing.amounts import show_cost
from airflow_dex.ledger import reading
from airflow_dex.runtime.task import job_of

log = logging.getLogger(__name__)

_FIGURES = ("statement_seconds", "billed_seconds", "credits")


def report_run(task: Any, context: Any) -> dict[str, Any]:
    job = job_of(task, context)
    gate = job.gate
    ledger = gate.desk.ledger()
    gate.desk.deliver_kept()
    entries = list(reading.find(ledger.database, dag_id=gate.work.dag_id, run_id=gate.work.run_id))
    price = job.policy("snowflake_default").snowflake.credit_price_usd
    totals: dict[str, Any] = _sums(entries)
    totals["dollars"] = None if price is None else round(totals["credits"] * price, 6)
    totals["warehouses"], totals["tasks"] = _grouped(entries, "warehouse"), _grouped(entries, "task_id")
    totals["refusals"] = [
        {"task_id": entry["task_id"], "code": entry["code"]}
        for entry in entries
        if entry["kind"] == "refusal" and entry["status"] == "refused"
    ]
    totals["open_windows"] = sum(
        window.work.run_total == gate.work.run_total for window in ledger.open_windows()
    )
    summary = (
        f"run billed {show_cost(totals)} "
        f"over {len(totals['tasks'])} tasks, with {len(totals['refusals'])} refused or stopped"
    )
    log.info("dex: %s", summary)
    context["ti"].xcom_push(key="dex_summary", value=summary)
    job.published = True  # The run's summary must not be replaced by that of this task, which spent nothing.
    return totals


def _sums(entries: Iterable[dict[str, Any]]) -> dict[str, float]:
    entries = list(entries)
    return {figure: round(sum(entry[figure] for entry in entries), 6) for figure in _FIGURES}


def _grouped(entries: list[dict[str, Any]], key: str) -> dict[str, dict[str, float]]:
    groups: dict[str, list[dict[str, Any]]] = {}
    for entry in entries:
        groups.setdefault(entry[key], []).append(entry)
    return {name: _sums(group) for name, group in groups.items() if name}
