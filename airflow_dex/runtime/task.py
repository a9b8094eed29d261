"""The running task's job. Every hook and dbt process of one try shares it, and so shares its budget."""

from __future__ import annotations

import logging
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowTaskTimeout

from airflow_dex.billing.budgets import Work
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import report
from airflow_dex.runtime import settings
from airflow_dex.runtime.job import Job
from airflow_dex.runtime.options import Options

log = logging.getLogger(__name__)

_lock = threading.Lock()
_latest: TaskJob | None = None


class TaskJob(Job):
    def __init__(self, task: Any, ti: Any) -> None:
        work = Work(task.dag_id, task_id=task.task_id)
        if ti:
            index = -1 if ti.map_index is None else ti.map_index
            work = Work(ti.dag_id, ti.run_id, ti.task_id, index, ti.try_number)
        super().__init__(work, settings.policy_path(_bundle_root(task, ti)), _time_left(task))
        self.ti, self._scopes = ti, 0
        self._timed_out = self._published = False
        self._follow(task)

    @contextmanager
    def running(self, options: Options) -> Iterator[None]:
        """Around an operator's work. However that ends, everything is settled and the XComs are pushed."""
        self._scopes += 1
        try:
            yield
            self.failed = False
        except BaseException as error:
            self.failed, self._timed_out = True, isinstance(error, AirflowTaskTimeout)
            refusal = report.worst_refusal(self.gate.tabs)
            if isinstance(error, DexRefusal) and (refusal is None or refusal.code != error.code):
                refusal = self.gate.refuse(error, self.gate.tab)
            # dbt and pandas report a refusal in errors of their own, which Airflow would retry.
            raised = self.for_airflow(refusal, options) if refusal and isinstance(error, Exception) else error
            if raised is error:
                raise
            raise raised from None
        finally:
            self._scopes -= 1
            self.close()
            self.at_rest()

    def at_rest(self) -> None:
        if not self._scopes:
            ledger = self.report()
            if self.failed and (self._timed_out or self.gate.stopping):
                ledger["status"] = "stopped"
            publish(self.ti, ledger)
            self._published = True

    def _follow(self, task: Any) -> None:
        """A task that only uses our hook has no operator of ours to stop it or to settle after it."""
        on_kill, post_execute = task.on_kill, task._post_execute_hook

        def stop() -> None:
            self.gate.stop()
            on_kill()

        def finish(failed: bool) -> None:
            unreported = self.failed != failed or self.gate.flights or self._open
            self.failed = failed
            self.close()
            if unreported or not self._published:
                self.at_rest()

        def succeeded(context: Any, result: Any = None) -> None:
            finish(False)
            if post_execute:
                post_execute(context, result)

        task.on_kill, task._post_execute_hook = stop, succeeded
        for kind in ("on_failure_callback", "on_retry_callback"):
            setattr(task, kind, [lambda _: finish(True), *getattr(task, kind)])


def job_of(task: Any, context: Any) -> TaskJob:
    global _latest
    ti = context.get("ti") if context else None
    with _lock:
        if _latest is None or ti is None or _latest.ti is not ti:
            _latest = TaskJob(task, ti)
        return _latest


def current_job() -> TaskJob | None:
    """None outside a task."""
    try:
        context = get_current_context()
    except RuntimeError:
        return None
    return job_of(context["ti"].task, context)


def publish(ti: Any, ledger: dict[str, Any]) -> None:
    summary = report.summary(ledger)
    log.info("dex: %s", summary)
    if ti:
        try:
            ti.xcom_push(key="dex_ledger", value=ledger)
            ti.xcom_push(key="dex_summary", value=summary)
        except Exception as error:  # The ledger has the figures, and the task's outcome must stand.
            log.warning("The dex XComs could not be pushed: %s", error)


def _bundle_root(task: Any, ti: Any) -> Path | None:
    if bundle := getattr(ti, "bundle_instance", None):
        return Path(bundle.path)
    with suppress(AttributeError, TypeError, IndexError, RuntimeError):
        return Path(task.dag.fileloc).parents[len(Path(task.dag.relative_fileloc).parts) - 1]
    return None


def _time_left(task: Any) -> float:
    if not task.execution_timeout:
        return math.inf
    # Airflow times a task with this alarm, so it knows how much is gone already.
    whole: float = task.execution_timeout.total_seconds()
    return min(whole, signal.getitimer(signal.ITIMER_REAL)[0] or whole)
