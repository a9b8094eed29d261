"""Runs the demo's two DAGs, and checks the ledger against the sandbox's meter."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from airflow_dex.core.billing.warehouse import SUSPEND_CHECK
from airflow_dex.sandbox import Sandbox
from airflow_dex.tools.demo import home
from airflow_dex.tools.demo.rehearsal import Rehearsal

_LARGE = "TRANSFORMING_XL"
_WAREHOUSES = ("TRANSFORMING_XS", _LARGE)
_TIMED_OUT = 630


def tour(progress: Callable[[str], None]) -> dict[str, Any]:
    progress("Starting the sandbox and Airflow ...")
    with (
        tempfile.TemporaryDirectory(prefix="dex-demo-") as folder,
        Rehearsal(Path(folder), progress, Sandbox()) as rehearsal,
    ):
        home.prepare(Path(folder))
        sandbox, dags = rehearsal.sandbox, Path(folder) / "dags"
        pipeline = rehearsal.run(dags, "tpch_pipeline")
        ledger = {w: sum(e["billed_seconds"] for e in rehearsal.entries(warehouse=w)) for w in _WAREHOUSES}
        metered = {warehouse: sandbox.billed_seconds(warehouse) for warehouse in _WAREHOUSES}
        if _is_up(sandbox, _LARGE):  # Suspend it, to show that the refused task does not wake it.
            sandbox.connect().cursor().execute(f"alter warehouse {_LARGE} suspend")
        limits = rehearsal.run(dags, "budget_limits")["tasks"]
        killed = sum(statement.error_code == _TIMED_OUT for statement in sandbox.statements())
        woken = _is_up(sandbox, _LARGE)

    runaway, refused = (
        {**limits[task]["dex_ledger"], "summary": limits[task]["dex_summary"]}
        for task in ("runaway", "too_expensive")
    )
    runaway["server"] = f"The server ended {killed} statement with its timeout error, 000{_TIMED_OUT}."
    refused["server"] = f"{_LARGE} {'was woken' if woken else 'stayed suspended'}."
    # The meter may exceed the ledger by one suspend check that no task saw.
    agree = all(-SUSPEND_CHECK <= ledger[w] - metered[w] <= max(2, metered[w] / 100) for w in _WAREHOUSES)
    return {
        "run_state": pipeline["run_state"],
        "tasks": [
            {"task_id": task_id, "state": task["state"], **task["dex_ledger"]}
            for task_id, task in pipeline["tasks"].items()
            if "dex_ledger" in task
        ],
        "ledger_seconds": ledger,
        "metered_seconds": metered,
        "runaway": runaway,
        "refused": refused,
        "as_expected": pipeline["run_state"] == "success" and agree and killed == 1 and not woken,
    }


def _is_up(sandbox: Sandbox, warehouse: str) -> bool:
    rows = sandbox.connect().cursor().execute("show warehouses") or ()
    return any(row[0] == warehouse and row[1] != "SUSPENDED" for row in rows)
