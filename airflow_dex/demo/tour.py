"""What the demo does, in order."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from airflow_dex.demo import home
from airflow_dex.ledger import reading
from airflow_dex.ledger.database import Database
from airflow_dex.sandbox import Sandbox

_WAREHOUSES = ("TRANSFORMING_XS", "TRANSFORMING_XL")
_TIMED_OUT = 630

Say = Callable[[str], None]


def tour(say: Say) -> dict[str, Any]:
    say("Starting the sandbox and Airflow ...")
    with tempfile.TemporaryDirectory(prefix="dex-demo-") as folder, Sandbox(60, suspend_check=0) as sandbox:
        root = Path(folder)
        with _airflow(root, {**home.prepare(root), **sandbox.env}, say) as run:
            pipeline = run("tpch_pipeline")
            entries = list(reading.find(Database(f"sqlite:///{root}/dex/ledger.db")))
            ledger = {
                w: sum(e["billed_seconds"] for e in entries if e["warehouse"] == w) for w in _WAREHOUSES
            }
            metered = {warehouse: sandbox.billed_seconds(warehouse) for warehouse in _WAREHOUSES}
            if _is_up(sandbox, "TRANSFORMING_XL"):  # So that the refused task is seen not to wake it.
                sandbox.connect().cursor().execute("alter warehouse TRANSFORMING_XL suspend")
            sent_before = len(sandbox.statements())
            limits = run("budget_limits")["tasks"]
        sent = sandbox.statements()[sent_before:]
        woken = _is_up(sandbox, "TRANSFORMING_XL")

    killed = [s for s in sent if s.error_code == _TIMED_OUT]
    runaway, refused = (
        {**limits[task]["dex_ledger"], "summary": limits[task]["dex_summary"]}
        for task in ("runaway", "too_dear")
    )
    runaway["server"] = f"The server ended {len(killed)} statement with its timeout error, 000{_TIMED_OUT}."
    refused["server"] = f"TRANSFORMING_XL {'was woken' if woken else 'stayed suspended'}."
    agree = all(abs(ledger[w] - metered[w]) <= max(2, metered[w] / 100) for w in _WAREHOUSES)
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
        "as_expected": pipeline["run_state"] == "success" and agree and len(killed) == 1 and not woken,
    }


def _is_up(sandbox: Sandbox, warehouse: str) -> bool:
    rows = sandbox.connect().cursor().execute("show warehouses") or ()
    return any(row[0] == warehouse and row[1] != "SUSPENDED" for row in rows)


@contextmanager
def _airflow(root: Path, env: dict[str, str], say: Say) -> Iterator[Callable[[str], dict[str, Any]]]:
    """Airflow runs apart, since this process may have loaded the user's own."""
    reading_end, writing_end = os.pipe()
    command = [sys.executable, "-m", "airflow_dex.demo.driver", str(writing_end)]
    log = root / "airflow.log"
    with log.open("w") as output, os.fdopen(reading_end) as messages:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        driver = subprocess.Popen(command, cwd=root, env=env, pass_fds=[writing_end], text=True, **pipes)
        os.close(writing_end)

        def run(dag_id: str) -> dict[str, Any]:
            print(dag_id, file=driver.stdin, flush=True)
            total = started = 0
            for message in map(json.loads, messages):
                if "result" in message:
                    return dict(message["result"])
                total = message.get("tasks", total)
                if "started" in message:
                    started += 1
                    say(f"{dag_id} [{started:>2}/{total}] {message['started']}")
            raise SystemExit(f"Airflow stopped. The end of its log:\n{log.read_text()[-4000:]}")

        with driver:
            try:
                yield run
            finally:
                driver.kill()
