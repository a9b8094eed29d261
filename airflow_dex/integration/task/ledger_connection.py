"""The Airflow connection of the ledger. As with `airflow_config`, only a plain one is read without Airflow."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Literal
from urllib.parse import parse_qsl, unquote

import msgspec

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import airflow_config
from airflow_dex.integration.task.airflow_config import NeedsAirflow

if TYPE_CHECKING:
    from airflow.sdk import Connection

is_command = False
"""Whether this process runs one of our commands."""

_ENVIRONMENT_BACKEND = "airflow.secrets.environment_variables.EnvironmentVariablesBackend"

# Airflow reads a query's values as JSON where it can, so only words, paths and whole numbers are plain.
_PLAIN_PAIR = r"[a-z][a-z_]*=(?!true\b|false\b|null\b)(?:[a-z/][\w./-]*|[1-9]\d*)"
_PLAIN_URI = re.compile(
    r"postgres(?:ql)?://(?:(?P<login>[\w.~%-]+)(?::(?P<password>[\w.~%!$&*+,;=-]*))?@)?"
    r"(?P<host>[a-z0-9_.-]+)(?::(?P<port>[1-5]?\d{1,4}))?/(?P<schema>[\w.-]+)"
    rf"(?:\?(?P<query>{_PLAIN_PAIR}(?:&{_PLAIN_PAIR})*))?",
    re.ASCII,
)


class PlainConnection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The fields have the names that Airflow's Connection gives them."""

    conn_type: Literal["postgres", "postgresql"]
    login: str | None = None
    password: str | None = None
    host: str | None = None
    port: int | None = None
    schema: str | None = None
    extra_dejson: dict[str, str | int] = msgspec.field(default_factory=dict, name="extra")


def find(conn_id: str, *, in_api_server: bool = False) -> Connection | PlainConnection:
    """The one that tasks find. Airflow gives the workers' secrets backend to neither a command nor the API server."""
    try:
        return without_airflow(conn_id)
    except NeedsAirflow:
        from airflow.sdk import BaseHook

        has_own_backend = (is_command or in_api_server) and airflow_config.option(
            "workers", "secrets_backend"
        )
        return (has_own_backend and _as_a_worker(conn_id)) or BaseHook.get_connection(conn_id)


def _as_a_worker(conn_id: str) -> Connection | None:
    """A task looks in the workers' backend and the environment before it asks the API server."""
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


def without_airflow(conn_id: str) -> PlainConnection:
    """Airflow looks in a secrets backend before the environment, and in its own database after it."""
    backends = (("secrets", "backend"), ("workers", "secrets_backend"))
    is_of_a_team = "___" in conn_id
    if is_of_a_team or any(airflow_config.without_airflow(*backend) for backend in backends):
        raise NeedsAirflow
    return parse(os.environ.get(f"AIRFLOW_CONN_{conn_id.upper()}", ""))


def parse(text: str) -> PlainConnection:
    """A connection as an environment variable holds it: a URI or JSON.

    >>> parse("postgresql://dex:p%40ss@db:5432/ledger?sslmode=require").password
    'p@ss'
    """
    if uri := _PLAIN_URI.fullmatch(text):
        return PlainConnection(
            conn_type="postgres",
            login=uri["login"] and unquote(uri["login"]),
            password=uri["password"] and unquote(uri["password"]),
            host=uri["host"],
            port=int(uri["port"]) if uri["port"] else None,
            schema=uri["schema"],
            extra_dejson=dict(parse_qsl(uri["query"] or "")),
        )
    try:
        return msgspec.json.decode(text, type=PlainConnection)
    except (msgspec.DecodeError, UnicodeError):
        raise NeedsAirflow from None
