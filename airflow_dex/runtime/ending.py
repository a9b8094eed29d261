"""Carries out `snowflake.suspend_when_done` when a task ends. Tasks that never use the gate import this too."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from airflow_dex.runtime.paths import policy_path

log = logging.getLogger(__name__)

_FOLLOWED = "_dex_ending"


def may_be_wanted(ti: Any) -> bool:
    """A look at the policy file that costs next to nothing. What it says for this DAG is found out later."""
    bundle = getattr(ti, "bundle_instance", None)
    try:
        return b"suspend_when_done" in policy_path(bundle and Path(bundle.path)).read_bytes()
    except OSError:
        return False


def follow(ti: Any) -> None:
    """Suspend what the run is done with when this task has ended for good. A retry is work still to come."""
    task = ti.task
    if getattr(task, _FOLLOWED, False):
        return
    setattr(task, _FOLLOWED, True)
    post_execute, waits = task._post_execute_hook, True

    def attempt(context: Any, outcome: str) -> None:
        nonlocal waits
        try:
            if waits:
                waits = _suspend(context, outcome)
        except Exception as error:  # The warehouse will suspend by itself, and the task's outcome must stand.
            log.warning("suspend_when_done did nothing: %s", error)
            waits = False

    def succeeded(context: Any, result: Any = None) -> None:
        if post_execute:
            post_execute(context, result)
        attempt(context, "success")

    task._post_execute_hook = succeeded
    # Two tasks that end together each see the other running, so each looks again once its state is set.
    for kind, outcome in (("success", "success"), ("failure", "failed"), ("skipped", "skipped")):
        callbacks = getattr(task, name := f"on_{kind}_callback")
        setattr(task, name, [*callbacks, lambda context, outcome=outcome: attempt(context, outcome)])


def _suspend(context: Any, outcome: str) -> bool:
    """True if it may be worth another look."""
    from airflow_dex.runtime import to_come

    ti = context["ti"]
    tasks = to_come.in_run(ti, outcome)
    if any(to_come.only_warehouse(task) is None for task in tasks) or to_come.in_other_runs(ti):
        return True
    from airflow_dex.runtime.suspending import suspend_run

    return suspend_run(context, tasks, failed=outcome == "failed")
