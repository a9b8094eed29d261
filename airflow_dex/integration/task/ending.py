"""Carries out `snowflake.suspend_when_done` when a task ends. Tasks that never use the gate import this too."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import callbacks, kinds
from airflow_dex.integration.task.paths import policy_path_of

if TYPE_CHECKING:
    from airflow_dex.integration.task.gate_context import GateContext

log = logging.getLogger(__name__)

_FOLLOWED = "_dex_ending"
_MOST_INSPECTED = 200
"""In a DAG with more tasks, asking Airflow is quicker than inspecting them all."""


def may_be_wanted(ti: Any) -> bool:
    """True if the task's own file or the policy in force mentions suspend_when_done. Neither is parsed yet.

    Airflow is asked only in a DAG that uses Snowflake, and not for our own tasks, which read the policy anyway.
    """
    with suppress(OSError):
        if b"suspend_when_done" in policy_path_of(ti).read_bytes():
            return True
    if kinds.is_ours(ti.task) and kinds.surely_spends(ti.task):
        return False
    tasks = ti.task.dag.tasks
    if len(tasks) <= _MOST_INSPECTED and not any(map(kinds.surely_spends, tasks)):
        return False
    from airflow_dex.integration.task import variables

    with suppress(DexRefusal, ValueError, LookupError, TypeError):  # The warehouse will suspend by itself.
        return bool(json.loads(variables.read(variables.POLICY) or "")["may_suspend"])
    return False


def follow(ti: Any, gate_context_of: Callable[[Any], GateContext]) -> None:
    """Suspend the run's unneeded warehouses once the task has ended for good. A retry is still pending work."""
    task = ti.task
    if getattr(task, _FOLLOWED, False):
        return
    setattr(task, _FOLLOWED, True)
    waits = True

    def attempt(context: Any, state: str) -> None:
        nonlocal waits
        try:
            if waits:
                waits = _suspend(context, "success" if state == "executed" else state, gate_context_of)
        except Exception as error:  # The warehouse will suspend by itself, and the task's outcome must stand.
            log.warning("suspend_when_done did nothing: %s", error)
            waits = False

    # Two tasks that end together each see the other running, so each looks again once its state is set.
    callbacks.add(task, attempt, ("executed", "success", "failed", "skipped"))


def _suspend(context: Any, outcome: str, gate_context_of: Callable[[Any], GateContext]) -> bool:
    """Suspend the run's unneeded warehouses. True if a later attempt may suspend more."""
    from airflow_dex.integration.task import pending_tasks

    ti = context["ti"]
    tasks = pending_tasks.in_run(ti, outcome)
    if any(pending_tasks.only_warehouse(task) is None for task in tasks) or pending_tasks.in_other_runs(ti):
        return True
    from airflow_dex.integration.task.suspending import suspend_run

    return suspend_run(gate_context_of(context), tasks, failed=outcome == "failed")
