"""Finds the ledger's Airflow connection where tasks find it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.paths import option

if TYPE_CHECKING:
    from airflow.sdk import Connection

is_command = False
"""Whether this process runs one of our commands."""

_ENVIRONMENT_BACKEND = "airflow.secrets.environment_variables.EnvironmentVariablesBackend"


def find(conn_id: str, *, in_api_server: bool = False) -> Connection:
    """Find a connection as a task does. Airflow gives the workers' secrets backend to no command or API server."""
    from airflow.sdk import BaseHook

    has_own_backend = (is_command or in_api_server) and option("workers", "secrets_backend")
    return (has_own_backend and _as_a_worker(conn_id)) or BaseHook.get_connection(conn_id)


def _as_a_worker(conn_id: str) -> Connection | None:
    """Look in the workers' secrets backend and the environment, as a task does before it asks the API server."""
    from airflow.configuration import ensure_secrets_loaded

    try:
        found = (backend.get_connection(conn_id) for backend in ensure_secrets_loaded([_ENVIRONMENT_BACKEND]))
        return next(filter(None, found), None)
    except Exception as error:
        raise DexRefusal(
            "ledger_unreachable",
            f"Tasks look for the connection {conn_id!r} in [workers] secrets_backend, which cannot be read here "
            f"({type(error).__name__}). Give this host access to it. Or, if this host has the same connection, "
            "set AIRFLOW__WORKERS__SECRETS_BACKEND to an empty value for this command or API server.",
        ) from None
