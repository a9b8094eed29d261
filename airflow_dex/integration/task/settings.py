"""Finds the ledger, from Airflow's [dex] section."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL

from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.outbox import Outbox
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import ledger_connection
from airflow_dex.integration.task.paths import home, option
from airflow_dex.integration.task.postgres_login import PostgresLogin, passwords_of

if TYPE_CHECKING:
    from airflow.sdk import Connection


def outbox() -> Outbox:
    return Outbox(home() / "outbox")


def ledger(*, in_api_server: bool = False) -> Ledger:
    conn_id = option("dex", "ledger_conn_id")
    place = PostgresLogin.of(_connection(conn_id, in_api_server)) if conn_id else _sqlite()
    return _ledger(place, os.getpid())


@lru_cache(maxsize=1)
def _ledger(place: URL | PostgresLogin, pid: int) -> Ledger:
    """Open the ledger. `pid` is in the cache's key, since a fork must not share its parent's connections."""
    return Ledger(place) if isinstance(place, URL) else Ledger(place.url, place.arguments)


def _sqlite() -> URL:
    executors = [name.strip() for name in re.split("[,;]", option("core", "executor")) if name.strip()]
    remote = [name for name in executors if not re.search(r"(^|[.:=])LocalExecutor$", name)]
    # The Kubernetes executor's pods are told that their executor is the local one.
    if remote or os.environ.get("AIRFLOW_IS_K8S_EXECUTOR_POD"):
        raise DexRefusal(
            "ledger_not_shared",
            f"{remote[0] if remote else 'KubernetesExecutor'} runs tasks on several hosts, and each would keep "
            "a SQLite ledger of its own. Create a Postgres connection and name it in [dex] ledger_conn_id.",
        )
    return URL.create("sqlite", database=str(home() / "ledger.db"))


def without_ledger(env: Mapping[str, Any]) -> dict[str, Any]:
    """Return a command's environment, less the ledger's connection and any variable that holds its password."""
    from airflow_dex.executions.proxy.environment import without

    if not (conn_id := option("dex", "ledger_conn_id")):
        return dict(env)
    secrets: Collection[str] = ()
    with suppress(DexRefusal):  # The first statement that needs the ledger gets the error.
        secrets = passwords_of(_connection(conn_id))
    return without(env, [f"AIRFLOW_CONN_{conn_id.upper()}"], secrets)


def _connection(conn_id: str, in_api_server: bool = False) -> Connection:
    try:
        return ledger_connection.find(conn_id, in_api_server=in_api_server)
    except DexRefusal:
        raise
    except Exception as error:
        raise DexRefusal(
            "ledger_unreachable",
            f"The connection {conn_id!r} of [dex] ledger_conn_id cannot be read ({type(error).__name__}). "
            "Create it as a Postgres connection, then retry.",
        ) from None
