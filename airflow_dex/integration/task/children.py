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
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy.labels import Labels
from airflow_dex.executions.proxy import acceptor
from airflow_dex.integration import patches
from airflow_dex.integration.task import callbacks, kinds, parent, paths, running


@dataclass
class _Socket:
    task: running.RunningTask
    listener: socket.socket = field(default_factory=acceptor.listen)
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


_forking: _Socket | None = None


@cache
def follow_forks() -> None:
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)


def announce() -> None:
    """Tell the processes that the running task starts without a fork where its gate is, until it ends."""
    task = _running()
    # Our operators and Cosmos give clients a narrower way in, and Cosmos can copy the environment to a pod's spec.
    if not task or task.callbacks_state or kinds.lineage(task.ti.task) & {"airflow_dex", "cosmos"}:
        return
    ti, waiting = task.ti, _socket_of(task)
    os.environ[parent.VARIABLE] = parent.Task(
        os.getpid(), waiting.address, TaskKey.of(ti), str(paths.policy_path_of(ti)), Labels.of(ti.task, ti)
    ).written()
    if os.environ.get("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", "").startswith("airflow-db-not-allowed"):
        # With the address that a worker gives its tasks, a new process can import Airflow only in this mode.
        os.environ["PYTHON_OPERATORS_VIRTUAL_ENV_MODE"] = "1"
    waiting.watch()
    callbacks.add(ti.task, _withdraw, ("executed", "failed", "skipped", "up_for_retry"))


def _withdraw(context: Any, state: str) -> None:
    os.environ.pop(parent.VARIABLE, None)


def _running() -> running.RunningTask | None:
    """The task whose own process this is, if any."""
    # Without the runner no task runs, and asking Airflow would take 0.3 s of imports.
    return running.current() if patches.RUNNER in sys.modules and not parent.address else None


def _socket_of(task: running.RunningTask) -> _Socket:
    if task.socket is None or task.socket.listener.fileno() < 0:
        task.socket = _Socket(task)
    return task.socket


def _before_fork() -> None:
    """Open the task's socket. A `Popen` with a `preexec_fn` comes here too, and leaves the socket unused."""
    global _forking
    task = _running()
    _forking = _socket_of(task) if task else None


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
        if not waiting.task.is_latest or waiting.task.socket is not waiting:
            return waiting.listener.close()
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

    from airflow_dex.executions.logins import Arguments, Login, open_for_client
    from airflow_dex.executions.proxy import tunnel
    from airflow_dex.integration.task.logins import parameters_of
    from airflow_dex.integration.task.task_context import gate_context_of

    task = gate_context_of(waiting.task.ti.task, waiting.task.context)

    def log_in(asked: Arguments, encoded: str) -> Login:
        wanted = parent.Wanted.decoded(encoded)
        parameters = parameters_of(hook := SnowflakeHook(**wanted.hook_arguments))
        rules = task.rules(task.account(hook.get_conn_id(), parameters), wanted.options)
        rules = replace(rules, keeps_warehouse=wanted.keeps_warehouse)
        return open_for_client(task.gate, rules, parameters, {"warehouse": hook.warehouse, **asked})

    @cache
    def answer_child(encoded: str) -> Arguments:
        if encoded == parent.ASKS_FOR_POLICY:
            return {"policy": task.live.text}
        hook = SnowflakeHook(**parent.Wanted.decoded(encoded).hook_arguments)
        return tunnel.arguments_for_client(
            task.arguments(hook.get_conn_id(), parameters_of(hook)), waiting.secret
        )

    try:
        task.proxy(waiting.listener).invite(log_in, waiting.secret, answer_child)
    except BaseException:
        waiting.listener.close()
        raise
