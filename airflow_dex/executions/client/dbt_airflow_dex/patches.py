"""The places in dbt and the connector where the gate comes in. Without its address, each does as before."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import snowflake.connector
from dbt.adapters.snowflake.connections import SnowflakeConnectionManager, SnowflakeCredentials
from dbt.task.base import ConfiguredTask
from dbt_common.events.contextvars import get_node_info

from . import ADDRESS
from .names import require
from .remote import Remote
from .whole_tables import SeedLoad, needs_transaction
from .wrap import wrap

_builds: list[str] = []
"""The relations that the project builds."""

_thread = threading.local()
"""dbt gives each thread one node at a time."""


def install(log_in: Callable[..., Any] = Remote) -> None:
    """`log_in` makes each of dbt's connections, and gives something like a `Remote`."""
    require()
    if not hasattr(SnowflakeCredentials.auth_args, "__wrapped__"):
        _patch(SnowflakeCredentials, "auth_args", _auth_args)
        _patch(snowflake.connector, "connect", partial(_connect, log_in))
        _patch(ConfiguredTask, "__init__", _start_task)
        _patch(SnowflakeConnectionManager, "add_query", _add_query)
        _patch(SnowflakeConnectionManager, "commit", _commit)
        _patch(SnowflakeConnectionManager, "release", _release)


def _patch(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    wrap(owner, name, replacement, lambda *_: ADDRESS in os.environ)


def _auth_args(original: Any, credentials: Any) -> dict[str, Any]:
    return {"reuse_connections": credentials.reuse_connections}


def _connect(log_in: Any, connect: Any, **arguments: Any) -> Any:
    # Under dbtRunner the task's own connections come by here too.
    if arguments.get("application") != "dbt":
        return connect(**arguments)
    remote = log_in(connect, arguments, _builds)
    remote.connection._dex_remote = remote
    return remote.connection


def _remote_of(manager: Any) -> Any:
    """Not the thread's: a new thread inherits the open connection of a dead one with the same id."""
    connection = manager.get_if_exists()
    return (
        getattr(connection.handle, "_dex_remote", None) if connection and connection.state == "open" else None
    )


def _start_task(original: Any, task: Any, *args: Any, **kwargs: Any) -> None:
    original(task, *args, **kwargs)
    nodes = task.manifest.nodes.values() if task.manifest else ()
    _builds[:] = [node.relation_name for node in nodes if node.relation_name]


def _add_query(add_query: Any, manager: Any, sql: str, *args: Any, **kwargs: Any) -> Any:
    node = get_node_info()
    if node.get("resource_type") == "seed":
        relation = node["node_relation"]["relation_name"]
        if getattr(_thread, "seed", None) is None:
            _thread.seed, _thread.run = SeedLoad(relation), partial(add_query, manager, auto_begin=False)
        sql = _thread.seed.redirect(sql, _thread.run)
    elif node.get("materialized") == "incremental" and ";" in sql:
        statements = manager._stripped_queries(sql)
        if needs_transaction(statements) and not ((remote := _remote_of(manager)) and remote.in_transaction):
            add_query(manager, "begin", auto_begin=False)
            result = add_query(manager, sql, *args, **kwargs)
            add_query(manager, "commit", auto_begin=False)
            return result
    return add_query(manager, sql, *args, **kwargs)


def _commit(commit: Any, manager: Any) -> Any:
    if seed := getattr(_thread, "seed", None):
        seed.publish(_thread.run)
    return commit(manager)


def _release(release: Any, manager: Any) -> Any:
    if seed := getattr(_thread, "seed", None):
        with suppress(Exception):  # The next load replaces a copy that is left behind.
            seed.discard(_thread.run)
        _thread.seed = None
    if remote := _remote_of(manager):
        remote.release()
    return release(manager)
