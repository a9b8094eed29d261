"""In a process that a task has forked or started: logs in through the task's own proxy, and so shares its budget.

The child does not look the connection up, since it would share its parent's one line to Airflow with its siblings.
"""

from __future__ import annotations

import base64
import json
import os
from contextlib import AbstractContextManager, closing, suppress
from typing import Any, NamedTuple

import msgspec
import psutil

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy.labels import Labels
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.errors import for_airflow
from airflow_dex.integration.task.options import Options
from airflow_dex.integration.wrap import overriding

Address = tuple[int, str]
"""The port and the secret of a task's socket."""
address: Address | None = None
"""The address of the parent task. None in the task's own process."""
VARIABLE = "AIRFLOW_DEX_TASK"
ASKS_FOR_POLICY = "policy"

_HOOK_ARGUMENTS = (
    "account",
    "region",
    "warehouse",
    "database",
    "schema",
    "role",
    "authenticator",
    "session_parameters",
)


class Task(NamedTuple):
    """The description of its task that a process finds in `VARIABLE`, if it was not forked."""

    process: int
    address: Address
    key: TaskKey
    policy_path: str
    labels: Labels

    def written(self) -> str:
        return json.dumps(self, default=vars)

    def is_running(self) -> bool:
        """Whether the task's socket still listens. Under `dag.test()`, its process outlives the task."""
        try:
            sockets = psutil.Process(self.process).net_connections()
        except psutil.Error as error:
            return isinstance(error, psutil.AccessDenied)
        return any(
            each.status == psutil.CONN_LISTEN and each.laddr.port == self.address[0] for each in sockets
        )


def join_task() -> Task | None:
    """Return the running task that started this process, if there is one, and set `address`."""
    global address
    if not (written := os.environ.get(VARIABLE)):
        return None
    task = msgspec.json.decode(written, type=Task)
    if task.process == os.getpid() or not task.is_running():
        return None
    address = task.address
    return task


class Wanted(NamedTuple):
    """The login that a child asks for. It travels after the secret in the child's password."""

    hook_arguments: dict[str, Any]
    options: Options
    keeps_warehouse: bool

    @classmethod
    def decoded(cls, text: str) -> Wanted:
        hook_arguments, options, keeps_warehouse = json.loads(base64.urlsafe_b64decode(text))
        return cls(hook_arguments, Options(**options), keeps_warehouse)


def logging_in(hook: Any, options: Options, *, keeps_warehouse: bool) -> AbstractContextManager[None]:
    """Make the hook's arguments for the connector lead to the parent, while the block lasts."""
    assert address
    given = {
        "snowflake_conn_id": hook.get_conn_id(),
        **{name: getattr(hook, name, None) for name in _HOOK_ARGUMENTS},
    }
    wanted = base64.urlsafe_b64encode(
        json.dumps([given, vars(options), keeps_warehouse], default=list).encode()
    )
    password = f"{address[1]}:{wanted.decode()}"
    login = {
        "account": "parent",
        "user": "child",
        "password": password,
        "host": "127.0.0.1",
        "port": address[0],
    }
    return overriding(hook, _get_conn_params=login.copy)


def connect(arguments: dict[str, Any]) -> Any:
    """Log in through the parent. The connection raises refusals as it would in the task's own process."""
    from snowflake.connector.errors import Error

    from airflow_dex.executions import logins
    from airflow_dex.executions.proxy import answers, environment

    environment.exempt_loopback()
    try:
        connection = logins.log_in(
            {**arguments, **_corporate_proxy(arguments["password"]), "protocol": "http"}
        )
    except Error as error:
        if refusal := DexRefusal.found_in(str(error)):
            raise for_airflow(refusal) from None
        raise
    request = connection.cmd_query

    def raising_refusals(*args: Any, **kwargs: Any) -> Any:
        answer = request(*args, **kwargs)
        if refused := answer["data"].get(answers.REFUSAL):
            raise for_airflow(DexRefusal(*refused))
        return answer

    connection.cmd_query = raising_refusals
    return connection


def published_policy() -> str | None:
    """The policy that the parent was given. If it cannot answer, the file decides."""
    assert address
    return _ask(f"{address[1]}:{ASKS_FOR_POLICY}").get("policy")


def _corporate_proxy(password: str) -> dict[str, Any]:
    """Ask the parent for the connector's proxy arguments. If it cannot answer, the login will say why."""
    arguments = _ask(password)
    return {**arguments, "no_proxy": os.environ["no_proxy"]} if arguments else {}


def _ask(password: str) -> dict[str, Any]:
    from http.client import HTTPConnection, HTTPException

    from airflow_dex.executions.proxy import acceptor, answers

    assert address
    with (
        suppress(OSError, HTTPException),
        closing(HTTPConnection(acceptor.HOST, address[0], timeout=60)) as http,
    ):
        http.request("POST", answers.CHILD_QUESTION, json.dumps({"PASSWORD": password}))
        answer = json.load(http.getresponse())
        if answer["success"] and answer["data"]:
            return dict(answer["data"])
    return {}
