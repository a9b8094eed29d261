"""Gives each process that a task forks a way back to the task's gate.

A child cannot use its copy of that gate: it would share its parent's sockets, and have a budget of its own. So a socket
is opened at the first fork. The gate is loaded only if a child connects to it.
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

from airflow_dex.integration.task import parent


@dataclass
class _Socket:
    context: Any
    listener: socket.socket = field(
        default_factory=lambda: socket.create_server(("127.0.0.1", 0), backlog=256)
    )
    secret: str = field(default_factory=secrets.token_urlsafe)
    is_watched: bool = False


_latest: _Socket | None = None
_forking: _Socket | None = None


@cache
def follow() -> None:
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)


def _before() -> None:
    global _latest, _forking
    from airflow.sdk import get_current_context

    _forking = None
    # A fork by `subprocess` runs another program at once.
    if (
        parent.address
        or sys._getframe().f_back is None
        or sys._getframe(1).f_globals["__name__"] == "subprocess"
    ):
        return
    with suppress(RuntimeError, KeyError):  # Outside a task.
        context = get_current_context()
        if _latest is None or _latest.context["ti"] is not context["ti"] or _latest.listener.fileno() < 0:
            _latest = _Socket(context)
        _forking = _latest


def _in_parent() -> None:
    if _forking and not _forking.is_watched:
        _forking.is_watched = True
        threading.Thread(target=_await_first_child, args=(_forking,), name="dex-forks", daemon=True).start()


def _in_child() -> None:
    if _forking:
        parent.address = (_forking.listener.getsockname()[1], _forking.secret)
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
