"""Carries out `snowflake.suspend_when_done` when a task ends. Tasks that never use the gate import this too."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from airflow_dex.integration.task import callbacks
from airflow_dex.integration.task.paths import policy_path_of

if TYPE_CHECKING:
    from airflow_dex.integration.task.gate_context import GateContext

log = logging.getLogger(__name__)

_FOLLOWED = "_dex_ending"


def may_be_wanted(ti: Any) -> bool:
    """True if the policy file mentions suspend_when_done. Parsing the file is left until the task ends.

    It goes by the file of the task's own bundle, since a task that does not use Snowflake must ask Airflow nothing.
    """
    try:
        return b"suspend_when_done" in policy_path_of(ti).read_bytes()
    except OSError:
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
