"""The running task's gate. Every hook and dbt process of one try shares it, and so shares its budget."""

from __future__ import annotations

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from typing import Any

from airflow.providers.common.compat.sdk import AirflowSkipException, AirflowTaskTimeout

from airflow_dex.core import task_report
from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.session import Rules
from airflow_dex.core.ledger import top_ups
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.policy.shared import waits
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration import patches
from airflow_dex.integration.task import approvals, callbacks, ending, kinds, parent, paths, running
from airflow_dex.integration.task.alerts import card_of
from airflow_dex.integration.task.errors import SKIPPABLE, for_airflow
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.integration.task.notifications import Notifications
from airflow_dex.integration.task.options import Options
from airflow_dex.integration.task.publishing import publish
from airflow_dex.integration.task.resize_claims import restore_if_abandoned

log = logging.getLogger(__name__)

_lock = threading.Lock()


class TaskContext(GateContext):
    def __init__(self, task: Any, ti: Any, context: Any = None, live: LivePolicy | None = None) -> None:
        task_key = TaskKey.of(ti) if ti else TaskKey(task.dag_id, task_id=task.task_id)
        known = getattr(ti, "_ti_context_from_server", None)
        super().__init__(
            task_key,
            live or LivePolicy(paths.policy_path_of(ti, task)),
            Labels.of(task, ti),
            ti,
            time_limit=_time_left(task),
            try_id=f"{ti.id}:{ti.try_number}" if known else "",
            resumed=bool(getattr(known, "task_reschedule_count", 0) or getattr(known, "next_method", None)),
            before_window=cache(partial(restore_if_abandoned, self)) if ti else lambda *_: None,
        )
        self._scopes = 0
        self._was_stopped = False
        self._is_in_callbacks = False
        self.published: dict[str, Any] | None = None
        self._notifications = Notifications(self, context or {})
        self._why_not_again = ""
        """Set once this try has had its one answer to a request for approval."""
        self._approved = Spend()
        self._has_read_top_ups = task_key.try_number <= 1
        self._task = task
        self._account: AccountContext | None = None
        self._wants_to_ask = False
        self._children: dict[int, GateContext] = {}
        self._follow(task)
        for trouble in self.live.as_far_as_known().troubles(time.time()):
            log.warning("dex: %s", trouble)
        if kinds.was_cleared(task, ti):
            self.reuse.must_run = "its task was cleared"
        if run := getattr(known, "dag_run", None):
            self.reuse.run_after = run.run_after.timestamp()
            self.reuse.is_scheduled = self.labels.run_type == "scheduled"

    def rules(self, account: AccountContext, options: Options) -> Rules:
        self._account, rules = account, super().rules(account, options)
        if options.on_refusal == "wait":
            account.note_needs(("waits", ""))
        elif self._cannot_wait:
            account.note_needs(("waits", "never"))
        if not self._has_read_top_ups and account.mode.caps:
            key = self.gate.task_key
            with suppress(DexRefusal):  # Then no billed work is admitted either.
                entries = self.ledger().entries(**key.instance)
                self.gate.set_more_time(top_ups.more_time_for(key.try_number, entries) + self._approved)
            self._has_read_top_ups = True
        return replace(rules, budget=rules.budget and rules.budget.plus(self.gate.more_time))

    def in_this_process(self) -> GateContext:
        """A forked child must not use its copy of the parent's gate, so it gets one of its own."""
        pid = os.getpid()
        if pid == self.process and not parent.address:
            return self
        if pid not in self._children:
            self._children[pid] = GateContext(self.gate.task_key, self.live, self.labels)
        return self._children[pid]

    def for_airflow(self, refusal: DexRefusal, options: Options) -> DexRefusal:
        self._wants_to_ask |= options.on_refusal == "ask"
        # Under an operator, `running` asks once the work has wound down. A bare hook has to ask here.
        return super().for_airflow(
            refusal if self._scopes or self._is_in_callbacks else self._ask(refusal, options), options
        )

    @contextmanager
    def running(self, options: Options, *, runs_client: bool = False) -> Iterator[None]:
        """Around an operator's work. However that ends, everything is settled and the XComs are pushed.

        A refusal fails dbt or a command with an error that shows no sign of it. So with `runs_client`, any refusal is
        taken as the cause.
        """
        self._scopes += 1
        try:
            yield
            self.failed = False
        except BaseException as error:
            self.failed, self._was_stopped = True, isinstance(error, AirflowTaskTimeout)
            if not runs_client or isinstance(error, AirflowSkipException):
                self._forget_handled_refusals(error)
            refusal = task_report.worst_refusal(self.gate.holders)
            if isinstance(error, DexRefusal) and (refusal is None or refusal.code != error.code):
                refusal = self.gate.refuse(error)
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

    def cause_of(self, error: Exception, *, has_clients: bool) -> DexRefusal | None:
        """Return the refusal behind a stock task's error, if Airflow would otherwise retry the task in vain."""
        self.gate.poll_unattended()
        if not has_clients:
            self._forget_handled_refusals(error)
        refusal = task_report.worst_refusal(self.gate.holders)
        return for_airflow(refusal) if refusal and not isinstance(error, DexRefusal) else None

    def at_rest(self) -> None:
        if not self._scopes:
            self._say_why_it_did_not_wait()
            ledger = self.report()
            if self.failed and (self._was_stopped or self.gate.stopping):
                ledger["status"] = "stopped"
            if ledger == self.published:  # As when a pool's connection is closed after the task.
                return
            publish(self.ti, ledger)
            if self.ti and ledger["code"]:
                log.info("dex: To get this task running again: %s", card_of(self.gate.task_key))
            self.published = deepcopy(ledger)
            if self.ti:
                self._notifications.send(ledger)

    def act_on_answer(self, event: dict[str, Any], request: str) -> None:
        """Raise the budgets that an approval was for, or fail the task."""
        self._why_not_again = "this try has had one"
        try:
            self._approved, shortage = approvals.act_on(self, event, request)
            if shortage:
                self._why_not_again = shortage
                self.gate.holder.advise(shortage)
            self.gate.set_more_time(self._approved)
        except DexRefusal:
            with self.running(Options()):
                raise

    def before_callbacks(self) -> None:
        self._was_stopped |= self.gate.stopping
        self._is_in_callbacks = True
        self.gate.begin_cleanup()

    def after_callbacks(self) -> None:
        self._is_in_callbacks = False
        if (self.published or self._open) and self.gate.accounts:
            self.close_proxies()
            self.close()
            self.at_rest()

    @property
    def _cannot_wait(self) -> bool:
        task = running.current(or_ended=True)
        return bool(task and task.has_looked and not task.can_wait)

    def _say_why_it_did_not_wait(self) -> None:
        refusal, key = task_report.worst_refusal(self.gate.holders), self.gate.task_key
        is_asked = (
            refusal and refusal.code in SKIPPABLE and self._account and waits(self._account.policy, key)
        )
        if is_asked and self._cannot_wait and not kinds.option(self._task, "on_refusal"):
            self.gate.holder.advise(
                "It could not wait for budget as the policy asks. A task waits only from Airflow 3.2, if its operator "
                "or its code names Snowflake, and if it is no sensor with mode=reschedule"
            )

    def _first_use(self, policy: Policy) -> None:
        patches.require("task context")
        if self.ti and policy.snowflake.suspend_when_done:
            ending.follow(self.ti, lambda context: self)

    def _ask(self, refusal: DexRefusal, options: Options) -> DexRefusal:
        """Parks the task on an approval, if it wants one and can safely start again from the top."""
        holder = next(
            (
                holder
                for holder in self.gate.holders
                if holder.refusal and holder.refusal.code == refusal.code
            ),
            None,
        )
        wanted = (self._wants_to_ask or options.on_refusal == "ask") and refusal.code in SKIPPABLE
        if not (wanted and self.ti and holder and self._account) or approvals.NOT_ASKED in refusal.message:
            return refusal
        lineage = kinds.lineage(self._task)
        # dbt builds its nodes anew when it starts again, and SQL may not be safe to repeat.
        is_dbt = bool(lineage & {"cosmos", "airflow_dex.operators.dbt"})
        if self._why_not_again:
            why = self._why_not_again
        elif "DbtProducerWatcherOperator" in lineage:
            why = "the tasks that watch this one have had their results"
        elif not is_dbt and self.gate.has_run:
            why = "starting again would repeat the statements that ran"
        elif threading.current_thread() is not threading.main_thread() and not self._scopes:
            why = "only the task's main thread can wait for one"
        else:
            why = ""
        refusal = (
            approvals.not_asked(refusal, why) if why else approvals.ask(self, refusal, holder, self._account)
        )
        holder.replace_refusal(refusal)
        return refusal

    def _forget_handled_refusals(self, error: BaseException | None) -> None:
        """A refusal that the task caught must not take the place of a later error, nor stop its retry."""
        causes: list[BaseException] = []
        while error and error not in causes:
            causes.append(error)
            error = error.__cause__ or error.__context__
        if not (self.gate.stopping or any(isinstance(each, DexRefusal) for each in causes)):
            for holder in self.gate.holders:
                if holder.refusal and not any(f"[{holder.refusal.code}]" in str(each) for each in causes):
                    holder.replace_refusal(None)

    def _follow(self, task: Any) -> None:
        """A task that only uses our hook has no operator of ours to stop it or to settle after it."""
        on_kill = task.on_kill

        def stop() -> None:
            self.gate.stop()
            on_kill()

        def finish(context: Any, state: str) -> None:
            failed = state != "executed"
            unreported = self.failed != failed or self.gate.is_running or bool(self._open)
            if failed and (error := context.get("exception")) and self.gate.has_refusal:
                self._forget_handled_refusals(error)
                unreported |= not self.gate.has_refusal
            refusal, current = task_report.worst_refusal(self.gate.holders), running.current()
            if refusal and not failed and current and current.has_clients:
                self.gate.holder.advise(
                    f"A statement was refused or stopped, and the task went on: {refusal}"
                )
            self.failed = failed
            self.close_proxies()
            self.close()
            if unreported or not self.published:
                self.at_rest()

        task.on_kill = stop
        callbacks.add(task, finish, ("executed", "failed", "up_for_retry"), first=True)


def gate_context_of(task: Any, context: Any) -> TaskContext:
    if not (context and context.get("ti")):
        return TaskContext(task, None, context)
    current = running.task_of(context)
    with _lock:
        if not current.gate_context:
            current.follow_callbacks(task)
            current.gate_context = TaskContext(task, current.ti, context, current.live)
            if current.callbacks_state:  # A callback is the first to use the gate.
                current.gate_context.failed = current.callbacks_state in ("failed", "up_for_retry")
                current.gate_context.before_callbacks()
    return current.gate_context


def _time_left(task: Any) -> float:
    if not task.execution_timeout:
        return math.inf
    # Airflow times a task with this alarm, so it knows how much is gone already.
    whole: float = task.execution_timeout.total_seconds()
    return min(whole, signal.getitimer(signal.ITIMER_REAL)[0] or whole)
