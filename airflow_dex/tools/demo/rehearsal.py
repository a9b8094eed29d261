"""Runs DAGs against a sandbox, in an Airflow and with a ledger of their own."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from airflow_dex.core.ledger import reading
from airflow_dex.core.ledger.database import Database
from airflow_dex.sandbox import Sandbox
from airflow_dex.tools.demo import home


class Rehearsal:
    """A context manager that runs DAGs against a sandbox, with its own Airflow home and ledger.

    Airflow runs in a separate process, since the caller's may have loaded the user's Airflow settings.
    """

    def __init__(
        self,
        folder: Path,
        progress: Callable[[str], None] = lambda line: None,
        sandbox: Sandbox | None = None,
    ) -> None:
        self._folder, self._progress = folder, progress
        self.sandbox = sandbox or Sandbox(auto_suspend=60, suspend_check=0)
        self.env: dict[str, str] = {}
        """More variables for Airflow, such as other connections. Set them before the first run."""
        self._drivers: dict[Path, tuple[subprocess.Popen[str], Iterator[str]]] = {}

    def __enter__(self) -> Rehearsal:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._stack = ExitStack()
        self._stack.enter_context(self.sandbox)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, dags_folder: str | Path, dag_id: str) -> dict[str, Any]:
        """Run a DAG. Return `run_state`, `billed_seconds`, `credits`, and each task's `state`, `tries` and XComs."""
        dags = Path(dags_folder).absolute()
        if dags not in self._drivers:
            self._drivers[dags] = self._start(dags)
        driver, messages = self._drivers[dags]
        print(dag_id, file=driver.stdin, flush=True)
        total = started = 0
        for message in map(json.loads, messages):
            if "error" in message:
                raise LookupError(message["error"])
            if result := message.get("result"):
                entries = self.entries(dag_id=dag_id, run_id=result["run_id"])
                return {
                    **result,
                    **{key: sum(e[key] for e in entries) for key in ("billed_seconds", "credits")},
                }
            total = message.get("tasks", total)
            if "started" in message:
                started += 1
                self._progress(f"{dag_id} [{started:>2}/{total}] {message['started']}")
        log = (self._folder / "airflow.log").read_text()
        raise RuntimeError(f"Airflow stopped. The end of its log:\n{log[-4000:]}")

    def entries(self, **equal: Any) -> list[dict[str, Any]]:
        """Return the ledger's entries, filtered by any column values given."""
        return list(reading.find(Database(f"sqlite:///{self._folder}/dex/ledger.db"), **equal))

    def _start(self, dags: Path) -> tuple[subprocess.Popen[str], Iterator[str]]:
        env = {**home.environment(self._folder), **self.sandbox.env, "AIRFLOW__CORE__DAGS_FOLDER": str(dags)}
        reading_end, writing_end = os.pipe()
        with (self._folder / "airflow.log").open("a") as log:
            driver = subprocess.Popen(
                [sys.executable, "-m", "airflow_dex.tools.demo.driver", str(writing_end)],
                cwd=self._folder,
                env=env | self.env,
                pass_fds=[writing_end],
                text=True,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        os.close(writing_end)
        self._stack.enter_context(driver)
        self._stack.callback(driver.kill)
        return driver, self._stack.enter_context(os.fdopen(reading_end))
