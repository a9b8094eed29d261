"""The running task's job. Every hook and dbt process of one try shares it, and so shares its budget."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowTaskTimeout

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.budgets import Work
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import report
from airflow_dex.gate.link import Link
from airflow_dex.gate.session import Rules
from airflow_dex.runtime import approvals, paths
from airflow_dex.runtime.errors import SKIPPABLE
from airflow_dex.runtime.job import Job
from airflow_dex.runtime.options import Options
from airflow_dex.runtime.publishing import publish
from airflow_dex.runtime.resize_claims import restore_if_abandoned
from airflow_dex.runtime.signals import Signals

_lock = threading.Lock()
_latest: TaskJob | None = None


class TaskJob(Job):
    def __init__(self, task: Any, ti: Any, context: Any = None) -> None:
        work = Work(task.dag_id, task_id=task.task_id)
        if ti:
            index = -1 if ti.map_index is None else ti.map_index
            work = Work(ti.dag_id, ti.run_id, ti.task_id, index, ti.try_number)
        super().__init__(work, paths.policy_path(_bundle_root(task, ti)), _time_left(task))
        self.ti, self._scopes = ti, 0
        self._timed_out = self.published = False
        self._signals = Signals(self.gate, context or {})
        self.approved, self.answered = Spend(), False
        """What an approval added to its own budget, and whether this try has had its one answer."""
        self._task = task
        self._link: Link | None = None
        self._wants_to_ask = False
        self._follow(task)
        if ti:
            self.gate.desk.before_reserving = cache(partial(restore_if_abandoned, self.gate, ti=ti))

    def rules(self, link: Link, options: Options) -> Rules:
        self._link, rules = link, super().rules(link, options)
        if not (rules.budget and self.approved):
            return rules
        raised = rules.budget.value + rules.budget.measure(self.approved)
        return replace(rules, budget=replace(rules.budget, value=raised))

    def for_airflow(self, refusal: DexRefusal, options: Options) -> DexRefusal:
        self._wants_to_ask |= options.on_refusal == "ask"
        # Under an operator, `running` asks once the work has wound down. A bare hook has to ask here.
        return super().for_airflow(refusal if self._scopes else self._ask(refusal, options), options)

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
            if refusal and isinstance(error, Exception):
                refusal = self._ask(refusal, options)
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
            self.published = True
            if self.ti:
                self._signals.send(ledger)

    def _ask(self, refusal: DexRefusal, options: Options) -> DexRefusal:
        """Parks the task on an approval, if it wants one and can safely start again from the top."""
        tab = next((tab for tab in self.gate.tabs if tab.refusal and tab.refusal.code == refusal.code), None)
        wanted = (self._wants_to_ask or options.on_refusal == "ask") and refusal.code in SKIPPABLE
        if not (wanted and self.ti and tab and self._link) or approvals.NOT_ASKED in refusal.message:
            return refusal
        if self.answered:
            why = "this try has had one"
        elif "Producer" in type(self._task).__name__:
            why = "the tasks that watch this one have had their results"
        elif not hasattr(self._task, "profile_config") and any(t.watch.done for t in self.gate.tabs):
            why = "starting again would repeat the statements that ran"
        elif threading.current_thread() is not threading.main_thread() and not self._scopes:
            why = "only the task's main thread can wait for one"
        else:
            tab.refusal = approvals.ask(self, refusal, tab, self._link)
            return tab.refusal
        tab.refusal = approvals.not_asked(refusal, why)
        return tab.refusal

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
            if unreported or not self.published:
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
            _latest = TaskJob(task, ti, context)
        return _latest


def resume(task: Any, context: Any, event: dict[str, Any], request: str) -> Any:
    """Runs the task again after its approval has been answered, or fails it."""
    job = job_of(task, context)
    job.answered = True
    try:
        approvals.act_on(job, event, request)
    except DexRefusal:
        with job.running(Options()):
            raise
    return task.execute(context)


def current_job() -> TaskJob | None:
    """None outside a task."""
    try:
        context = get_current_context()
    except RuntimeError:
        return None
    return job_of(context["ti"].task, context)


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
