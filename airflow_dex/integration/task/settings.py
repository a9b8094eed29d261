"""Finds the ledger, from Airflow's [dex] section."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from importlib.util import find_spec

from sqlalchemy import URL

from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.outbox import Outbox
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import ledger_connection
from airflow_dex.integration.task.paths import home, option

_LIBPQ_EXTRAS = ("sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "options", "connect_timeout")


def outbox() -> Outbox:
    return Outbox(home() / "outbox")


def ledger(*, in_api_server: bool = False) -> Ledger:
    conn_id = option("dex", "ledger_conn_id")
    return _ledger(_postgres(conn_id, in_api_server) if conn_id else _sqlite(), os.getpid())


@lru_cache(maxsize=1)
def _ledger(url: URL, pid: int) -> Ledger:
    """A forked process must not share its parent's database connections."""
    return Ledger(url)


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


def _postgres(conn_id: str, in_api_server: bool) -> URL:
    try:
        connection = ledger_connection.find(conn_id, in_api_server=in_api_server)
    except DexRefusal:
        raise
    except Exception as error:
        raise DexRefusal(
            "ledger_unreachable",
            f"The connection {conn_id!r} of [dex] ledger_conn_id cannot be read ({type(error).__name__}). "
            "Create it as a Postgres connection, then retry.",
        ) from None
    # Each task imports the driver anew, and psycopg takes 0.1 s longer.
    driver = next((name for name in ("psycopg2", "psycopg") if find_spec(name)), None)
    if not (connection.conn_type or "").startswith("postgres") or not driver:
        raise DexRefusal(
            "ledger_not_shared",
            f"[dex] ledger_conn_id needs a connection of type postgres ({conn_id!r} is {connection.conn_type}) "
            "and a driver, which the package's `postgres` extra brings.",
        )
    extra = connection.extra_dejson
    return URL.create(
        f"postgresql+{driver}",
        connection.login or None,
        connection.password or None,
        connection.host or None,
        connection.port,
        connection.schema or None,
        {key: str(extra[key]) for key in _LIBPQ_EXTRAS if key in extra},
    )
