"""Carries out `snowflake.suspend_when_done` when a task ends. Tasks that never use the gate import this too."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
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


def follow_if_wanted(
    ti: Any, gate_context_of: Callable[[Any], GateContext], used_gate: Callable[[], bool]
) -> None:
    """Follow a task if its own file or the policy in force mentions suspend_when_done. Neither is parsed yet.

    Airflow is asked only in a DAG that uses Snowflake, and only if the task ends without having read the policy.
    """
    with suppress(OSError):
        if b"suspend_when_done" in policy_path_of(ti).read_bytes():
            follow(ti, gate_context_of)
            return
    tasks = ti.task.dag.tasks
    if len(tasks) > _MOST_INSPECTED or any(map(kinds.surely_spends, tasks)):
        _after_task(ti, gate_context_of, cache(lambda: not used_gate() and _is_published()))


def follow(ti: Any, gate_context_of: Callable[[Any], GateContext]) -> None:
    """Suspend the run's unneeded warehouses once the task has ended for good. A retry is still pending work."""
    if not getattr(ti.task, _FOLLOWED, False):
        setattr(ti.task, _FOLLOWED, True)
        _after_task(ti, gate_context_of, lambda: True)


def _is_published() -> bool:
    from airflow_dex.integration.task import variables

    with suppress(DexRefusal, ValueError, LookupError, TypeError):  # The warehouse will suspend by itself.
        return bool(json.loads(variables.read(variables.POLICY) or "")["may_suspend"])
    return False


def _after_task(
    ti: Any, gate_context_of: Callable[[Any], GateContext], is_wanted: Callable[[], bool]
) -> None:
    waits = True

    def attempt(context: Any, state: str) -> None:
        nonlocal waits
        try:
            if waits and is_wanted():
                waits = _suspend(context, "success" if state == "executed" else state, gate_context_of)
        except Exception as error:  # The warehouse will suspend by itself, and the task's outcome must stand.
            log.warning("suspend_when_done did nothing: %s", error)
            waits = False

    # Two tasks that end together each see the other running, so each looks again once its state is set.
    callbacks.add(ti.task, attempt, ("executed", "success", "failed", "skipped"))


def _suspend(context: Any, outcome: str, gate_context_of: Callable[[Any], GateContext]) -> bool:
    """Suspend the run's unneeded warehouses. True if a later attempt may suspend more."""
    from airflow_dex.integration.task import pending_tasks

    ti = context["ti"]
    tasks = pending_tasks.in_run(ti, outcome)
    if any(pending_tasks.only_warehouse(task) is None for task in tasks) or pending_tasks.in_other_runs(ti):
        return True
    from airflow_dex.integration.task.suspending import suspend_run

    return suspend_run(gate_context_of(context), tasks, failed=outcome == "failed")
