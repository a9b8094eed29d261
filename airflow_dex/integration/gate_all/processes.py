"""Points each Python that a stock task starts at the task's gate, and reports programs that cannot be gated.

Every task pays for this module, so it loads the gate only when a child logs in.
"""

from __future__ import annotations

import hmac
import json
import logging
import os
import secrets
import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.child import sitecustomize
from airflow_dex.executions.dbt import profile
from airflow_dex.executions.proxy import acceptor
from airflow_dex.integration.gate_all import programs, refusals
from airflow_dex.integration.task import kinds, running
from airflow_dex.integration.task.running import RunningTask
from airflow_dex.integration.wrap import restoring_environ, wrap

log = logging.getLogger(__name__)

_LONGEST_LOGIN = 1 << 20

_following: tuple[int, str] | None = None
"""The id of the task's process, and the address that its children get."""


@contextmanager
def following(task: RunningTask) -> Iterator[None]:
    """Gate the logins of the processes that start during the block."""
    global _following
    _patch()
    logins = _Logins(task)
    _following = os.getpid(), logins.address
    added = sitecustomize.variables(os.environ, _following[1])
    with closing(logins), restoring_environ(*added, profile.PORT, profile.SECRET):
        os.environ.update(added)
        try:
            yield
        finally:
            _following = None


@cache
def _patch() -> None:
    def amend(args: Any, options: dict[str, Any]) -> None:
        if _following:
            sitecustomize.pass_on(options, _following[1])
            command = programs.Command(args, options.get("cwd"))
            if command.reads_path:
                options["env"]["PYTHONPATH"] = sitecustomize.without_ours(options["env"])
            _report_if_unreachable(command, options["env"])

    def system(stock: Any, command: Any) -> Any:
        _report_if_unreachable(programs.Command(command), os.environ)
        if _following:
            os.environ.update(sitecustomize.variables(os.environ, _following[1]))
        return stock(command)

    def with_env(stock: Any, path: Any, argv: Any, env: Any, **more: Any) -> Any:
        options = {"env": env}
        if env is not None and sitecustomize.VARIABLE not in env:  # Otherwise Popen has been here.
            amend(argv, options)
        return stock(path, argv, options["env"], **more)

    sitecustomize.before_each_process(subprocess, amend)
    wrap(os, "system", system, lambda *_: _following)
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        wrap(os, name, with_env, lambda *_: _following)


def _report_if_unreachable(command: programs.Command, env: Any) -> None:
    task = running.current() if _following and _following[0] == os.getpid() else None
    # Our own operators give every program the proxy's address.
    if task and "airflow_dex" not in kinds.lineage(task.ti.task) and (why := command.why_not(env)):
        refusals.report(why)


class _Logins(acceptor.Acceptor):
    def __init__(self, task: RunningTask) -> None:
        self._task, self._secret, self._proof = task, secrets.token_hex(), secrets.token_hex()
        super().__init__(acceptor.listen())
        self.address = f"{self.port}:{self._secret}:{self._proof}"

    def serve(self, client: socket.socket) -> None:
        with suppress(ValueError), client.makefile("rw", encoding="utf-8") as line:
            if hmac.compare_digest(line.readline(100).strip().encode(), self._secret.encode()):
                print(self._proof, file=line, flush=True)
                answer = _answer(self._task, json.loads(line.readline(_LONGEST_LOGIN)))
                print(json.dumps(answer), file=line, flush=True)


def _answer(task: RunningTask, asked: dict[str, Any]) -> dict[str, Any]:
    try:
        if leads_to_gate(asked["login"]):
            return {}
        from airflow_dex.integration.gate_all.own_logins import OwnLogins

        return OwnLogins.of(task).answer(asked)
    except DexRefusal as refusal:
        task.has_clients = True
        return {"refusal": str(refusal)}
    except Exception as error:
        log.warning("dex: A child's login could not be gated: %s: %s", type(error).__name__, error)
        with suppress(Exception):
            if refusals.gate_context().observes("snowflake_default"):
                return {}
        return {
            "refusal": f"airflow-dex could not gate this login ({type(error).__name__}). See the task's log."
        }


def leads_to_gate(login: dict[str, Any]) -> bool:
    """Whether a login is to one of this process's proxies, as that of a command or of Cosmos's dbt is."""
    return login.get("host") == acceptor.HOST and acceptor.is_ours(login.get("port"))
