"""`on_refusal="wait"`: reschedules a task before its own code starts, until its budgets have room for it."""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, NoReturn

from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.waiting import SOON, Look
from airflow_dex.core.ledger import waiters
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.policy.shared import shared_budgets, waits
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import parse_name
from airflow_dex.integration.task import callbacks, kinds, paths, settings, variables
from airflow_dex.integration.task.errors import FinalRefusal
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.integration.task.options import Options
from airflow_dex.integration.task.processes import has_ended
from airflow_dex.integration.task.running import RunningTask
from airflow_dex.integration.task.task_context import gate_context_of
from airflow_dex.integration.version_compat import reschedule_error

log = logging.getLogger(__name__)

_SHORTEST_SLEEP = 15.0
"""The shortest reschedule. A scheduler fails a task that is due before its executor has reported the last exit."""

_PRODUCER_MAY_WAIT = (None, "scheduled", "queued", "running", "up_for_reschedule")


class BudgetWait:
    """One start of a task that may have to wait. A WATCHER consumer follows its producer."""

    def __init__(self, running: RunningTask, conn_id: str) -> None:
        self._context, self._ti, self._conn_id = running.context, running.ti, conn_id
        producer_id = getattr(self._ti.task, "producer_task_id", None) if self._ti.try_number == 1 else None
        self._task = self._ti.task.dag.task_dict[producer_id] if producer_id else self._ti.task
        self._live = LivePolicy(paths.policy_path_of(self._ti))
        running.live = None if self._live.failure else self._live
        self._whose = (self._ti.dag_id, conn_id, Labels.of(self._task, self._ti))
        key = TaskKey.of(self._ti)
        ids = (self._task.task_id, -1 if producer_id else key.map_index, key.try_number)
        self._key = self._live.published.key(key.dag_id, key.run_id, *ids)

    def wait_if_short(self) -> None:
        """Reschedule the task if its budgets are short. A mistake in the set-up is left for the gate to report."""
        try:
            policy = self._live.in_force().policy(*self._whose)
        except DexRefusal as refusal:
            if refusal.retryable and self._context.get("task_reschedule_count"):
                self._sleep(time.time() + SOON, refusal.message)
            return
        argument = kinds.option(self._task, "on_refusal")
        if not (policy.enforced and (argument == "wait" if argument else waits(policy, self._key))):
            return
        if (
            not any(budget.period for budget in shared_budgets(policy, self._key, 0))
            or not self._is_snowflake()
        ):
            return
        is_own = self._task is self._ti.task
        if is_own:
            callbacks.add(self._task, lambda *_: self._leave(), callbacks.ENDS)
        if self._ti._ti_context_from_server.next_method or self._live.switch_for(*self._whose):
            return
        first = self._ti.get_first_reschedule_date(self._context)
        since = first.timestamp() if first else time.time()
        try:
            if is_own:
                self._look(policy, since)
            else:
                self._follow_producer(policy)
        except DexRefusal as refusal:
            if isinstance(refusal, FinalRefusal):
                raise
            if refusal.retryable and time.time() < since + policy.waiting.timeout:
                self._sleep(time.time() + max(1, policy.waiting.every), refusal.message)

    def _look(self, policy: Policy, since: float) -> None:
        now, reuses = time.time(), kinds.option(self._task, "reuse_unchanged")
        may_reuse = policy.snowflake.reuse_unchanged if reuses is None else reuses
        may_reuse &= not kinds.was_cleared(self._task, self._ti)
        budget = policy.budget_of(kinds.option(self._task, "budget") or policy.budget.ceiling, "budget=")
        look = Look(
            policy, self._key, since, budget, self._warehouse(), may_reuse, partial(has_ended, self._ti)
        )
        waiter, obstacle = look.take(settings.ledger(), self._live.in_force().budgets(now), now)
        gives_up = since + policy.waiting.timeout
        if obstacle and now < gives_up:
            self._sleep(
                waiter.next_look,
                f"{waiter.waits_for} It fails if it is waiting at {refusals.when(gives_up)}.",
            )
        if obstacle:
            with gate_context_of(self._task, self._context).running(Options()):
                raise refusals.waited_in_vain(waiter, obstacle, now - since, policy)

    def _follow_producer(self, policy: Policy) -> None:
        """Reschedule a consumer while its producer waits, or it would hold a worker and could time out."""
        now, ti, producer_id = time.time(), self._ti, self._task.task_id
        line = waiters.read(settings.ledger().database, self._key.deployment)
        producer = next((each for each in line if each.task_key.instance == self._key.instance), None)
        if producer and producer.is_released:
            return
        states = ti.get_task_states(dag_id=ti.dag_id, task_ids=[producer_id], run_ids=[ti.run_id])
        if states.get(ti.run_id, {}).get(producer_id) in _PRODUCER_MAY_WAIT:
            pause = min(max(1, policy.waiting.every), SOON) / 3
            self._sleep(
                max(now, producer.next_look if producer else 0) + pause, f"{producer_id} has yet to start."
            )

    def _sleep(self, until: float, why: str) -> NoReturn:
        until = until if variables.is_dag_test() else max(until, time.time() + _SHORTEST_SLEEP)
        line = (
            f"waiting for budget: {why} It looks again at {datetime.fromtimestamp(until, UTC):%H:%M:%S} UTC."
        )
        log.info("dex: %s", line)
        with suppress(Exception):  # The log and the pages say it too.
            self._ti.xcom_push(key="dex_summary", value=line)
        raise reschedule_error()(datetime.fromtimestamp(until, UTC))

    def _leave(self) -> None:
        with suppress(DexRefusal):  # The task's place in the line expires by itself.
            waiters.leave(settings.ledger().database, self._key)

    def _is_snowflake(self) -> bool:
        return kinds.is_ours(self._task) or getattr(self._connection, "conn_type", None) == "snowflake"

    @cached_property
    def _connection(self) -> Any:
        with suppress(AirflowNotFoundException):
            return BaseHook.get_connection(self._conn_id)
        return None

    def _warehouse(self) -> str | None:
        """The warehouse that the task names. A stock task that names none gets its connection's."""
        task = self._task
        mapping = getattr(getattr(task, "profile_config", None), "profile_mapping", None)
        places = [vars(task), getattr(task, "hook_params", None), getattr(mapping, "profile_args", None)]
        if not kinds.is_ours(task):
            places.append(self._connection.extra_dejson)
        written = next((each["warehouse"] for each in places if each and each.get("warehouse")), "")
        with suppress(ValueError):
            return parse_name(str(written))[0]
        return None
