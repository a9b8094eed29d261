"""The task that this process runs. No other module remembers one.

Every task of a gated DAG imports this module, so it imports neither the gate nor Snowflake's provider.
"""

from __future__ import annotations

import threading
from typing import Any

from airflow_dex.integration.task import callbacks

_lock = threading.Lock()
_latest: RunningTask | None = None


class RunningTask:
    """One execution of a task, from its templates to its callbacks."""

    def __init__(self, context: Any) -> None:
        self.context, self.ti = context, context["ti"]
        self.gate_context: Any = None
        """The task's `TaskContext`, from the first use of the gate."""
        self.socket: Any = None
        """The socket at which child processes log in."""
        self.own_logins: Any = None
        """The task's `OwnLogins`, from the first login that brings a credential."""
        self.has_clients = False
        """True once a refusal could reach the task as another error, such as a child's exit status."""
        self.conn_ids: list[str] = []
        """The Snowflake connections that the task has looked up."""
        self.has_begun = False
        """True once the cluster policy has seen the task start."""
        self.has_looked = False
        """True once the task is past waiting for budget."""
        self.can_wait = False
        """True if the task's definition lets it wait for budget, should the policy ask for that."""
        self.live: Any = None
        """The task's `LivePolicy`, if it was read before the gate was needed."""
        self.callbacks_state: str | None = None
        """The task's final state, while Airflow runs its callbacks."""
        self._follows_callbacks = False

    @property
    def is_latest(self) -> bool:
        """Whether no later task has started in this process. Under `dag.test()`, one process runs many tasks."""
        return self is _latest

    def follow_callbacks(self, task: Any) -> None:
        """Keep the task known during its callbacks, which Airflow runs after its own context has ended."""
        if not self._follows_callbacks:
            self._follows_callbacks = True
            callbacks.add(task, self._before_callbacks, callbacks.ENDS, first=True)
            callbacks.add(task, self._after_callbacks, callbacks.ENDS)

    def _before_callbacks(self, context: Any, state: str) -> None:
        self.callbacks_state = state
        if self.gate_context:
            self.gate_context.before_callbacks()

    def _after_callbacks(self, context: Any, state: str) -> None:
        self.callbacks_state = None
        if self.gate_context:
            self.gate_context.after_callbacks()


def task_of(context: Any) -> RunningTask:
    global _latest
    with _lock:
        if _latest is None or _latest.ti is not context["ti"]:
            _latest = RunningTask(context)
        return _latest


def current(*, or_ended: bool = False) -> RunningTask | None:
    """The running task, or None outside one. `or_ended` keeps it for the listeners that follow its callbacks."""
    from airflow.sdk import get_current_context

    try:
        context = get_current_context()
    except RuntimeError:
        if _latest and (_latest.callbacks_state or (or_ended and _latest.has_begun)):
            return _latest
        return None
    return task_of(context) if "ti" in context else None
