"""Gives each process that a task forks or starts a way back to the task's gate.

A child cannot use its copy of that gate: it would share its parent's sockets, and have a budget of its own. So the task
opens a socket. A forked child is told of it at the fork, and any other by the environment. The gate is loaded only if a
child connects.
"""

from __future__ import annotations

import os
import secrets
import select
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy.labels import Labels
from airflow_dex.integration import patches
from airflow_dex.integration.task import callbacks, kinds, parent, paths


@dataclass
class _Socket:
    context: Any
    listener: socket.socket = field(
        default_factory=lambda: socket.create_server(("127.0.0.1", 0), backlog=256)
    )
    secret: str = field(default_factory=secrets.token_urlsafe)
    is_watched: bool = False

    @property
    def address(self) -> parent.Address:
        return self.listener.getsockname()[1], self.secret

    def watch(self) -> None:
        if not self.is_watched:
            self.is_watched = True
            threading.Thread(
                target=_await_first_child, args=(self,), name="dex-children", daemon=True
            ).start()


_latest: _Socket | None = None
_forking: _Socket | None = None


@cache
def follow_forks() -> None:
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)


def announce(context: Any = None) -> None:
    """For the processes that the task starts without a fork, until it ends. By default, the running task."""
    context = context or _running()
    # These give their clients a narrower way in, and Cosmos can put the environment in a pod's spec.
    if not context or kinds.lineage(context["ti"].task) & {"airflow_dex", "cosmos"}:
        return
    ti, waiting = context["ti"], _socket_of(context)
    task = parent.Task(
        os.getpid(), waiting.address, TaskKey.of(ti), str(paths.policy_path_of(ti)), Labels.of(ti.task)
    )
    os.environ[parent.VARIABLE] = task.written()
    if os.environ.get("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", "").startswith("airflow-db-not-allowed"):
        # With the address that a worker gives its tasks, a new process can import Airflow only in this mode.
        os.environ["PYTHON_OPERATORS_VIRTUAL_ENV_MODE"] = "1"
    waiting.watch()
    callbacks.add(ti.task, _withdraw, ("executed", "failed", "skipped", "up_for_retry"))


def _withdraw(context: Any, state: str) -> None:
    os.environ.pop(parent.VARIABLE, None)


def _running() -> Any:
    """The context of the task whose own process this is, if any."""
    if patches.RUNNER not in sys.modules:  # No task runs, and asking Airflow would take 0.3 s of imports.
        return None
    from airflow.sdk import get_current_context

    with suppress(RuntimeError):
        context = get_current_context()
        return context if "ti" in context and not parent.address else None
    return None


def _socket_of(context: Any) -> _Socket:
    global _latest
    if _latest is None or _latest.context["ti"] is not context["ti"] or _latest.listener.fileno() < 0:
        _latest = _Socket(context)
    return _latest


def _before_fork() -> None:
    global _forking
    # A fork by `subprocess` runs another program at once.
    caller = sys._getframe().f_back
    context = caller and caller.f_globals["__name__"] != "subprocess" and _running()
    _forking = _socket_of(context) if context else None


def _in_parent() -> None:
    if _forking:
        _forking.watch()


def _in_child() -> None:
    if _forking:
        parent.address = _forking.address
        _forking.listener.close()


def _await_first_child(waiting: _Socket) -> None:
    poll = select.poll()
    poll.register(waiting.listener, select.POLLIN)
    while not poll.poll(1000):
        if waiting is not _latest:
            return waiting.listener.close()
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

    from airflow_dex.executions.logins import Arguments, Login, open_for_client
    from airflow_dex.integration.task.logins import parameters_of
    from airflow_dex.integration.task.task_context import gate_context_of

    task = gate_context_of(waiting.context["ti"].task, waiting.context)

    def log_in(asked: Arguments, encoded: str) -> Login:
        wanted = parent.Wanted.decoded(encoded)
        parameters = parameters_of(hook := SnowflakeHook(**wanted.hook_arguments))
        rules = task.rules(task.account(hook.get_conn_id(), parameters), wanted.options)
        rules = replace(rules, keeps_warehouse=wanted.keeps_warehouse)
        return open_for_client(task.gate, rules, parameters, {"warehouse": hook.warehouse, **asked})

    try:
        task.proxy(waiting.listener).invite(log_in, waiting.secret)
    except BaseException:
        waiting.listener.close()
        raise
