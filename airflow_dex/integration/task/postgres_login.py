"""Reads the ledger's Airflow connection as Airflow's Postgres hook would."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL

from airflow_dex.exceptions import DexRefusal

if TYPE_CHECKING:
    from airflow.sdk import Connection

HOOKS_OWN_EXTRAS = frozenset(
    [
        *("iam", "aws_conn_id", "azure_conn_id", "cursor", "sqlalchemy_scheme", "sqlalchemy_query"),
        *("redshift", "redshift-serverless", "cluster-identifier", "workgroup-name"),
    ]
)
"""The extras that the Postgres hook keeps from its driver. A copy, since most ledgers need no Postgres provider."""

_PSYCOPGS_OWN_EXTRAS = ("autocommit", "prepare_threshold")
"""Extras that are ignored, since the ledger sets them itself."""

_is_signing = ContextVar("is_signing", default=False)


@dataclass(frozen=True)
class _Tokens:
    """A cloud identity that gives short-lived passwords."""

    conn_id: str | None
    settings: str = field(repr=False)
    """The connection's settings that `get` has cached. After a change, such as new keys, the ledger is reopened."""
    get: Callable[[], tuple[str | None, str, int]] = field(repr=False, compare=False)
    """Returns a user, a new token and a port."""

    def arguments(self) -> dict[str, Any]:
        try:
            return dict(zip(("user", "password", "port"), self.get(), strict=True))
        except Exception as error:
            raise ConnectionError(
                f"the connection {self.conn_id!r} gave no IAM token: {type(error).__name__}"
            ) from None


@dataclass(frozen=True)
class PostgresLogin:
    """Where the ledger is, and how to log in. Two are equal if their connections say the same."""

    url: URL
    _extras: tuple[tuple[str, str], ...] = field(repr=False)
    """libpq's parameters, which override the connection's own fields."""
    _tokens: _Tokens | None

    @classmethod
    def of(cls, connection: Connection) -> PostgresLogin:
        # Each task imports the driver anew, and psycopg takes 0.1 s longer.
        driver = next((name for name in ("psycopg2", "psycopg") if find_spec(name)), None)
        if not (connection.conn_type or "").startswith("postgres") or not driver:
            raise DexRefusal(
                "ledger_not_shared",
                "[dex] ledger_conn_id needs a connection of type postgres "
                f"({connection.conn_id!r} is {connection.conn_type}) "
                "and a driver, which the package's `postgres` extra brings.",
            )
        extra = connection.extra_dejson
        if not isinstance(query := extra.get("sqlalchemy_query", {}), dict):
            raise DexRefusal(
                "ledger_not_shared",
                f"The extra sqlalchemy_query of the ledger's connection {connection.conn_id!r} must be a JSON object.",
            )
        for_libpq = {
            key: str(value)
            for key, value in {**query, **extra}.items()
            if value is not None and key not in HOOKS_OWN_EXTRAS and key not in _PSYCOPGS_OWN_EXTRAS
        }
        url = URL.create(
            f"postgresql+{driver}",
            connection.login or None,
            connection.password or None,
            for_libpq.get("host") or connection.host or None,
            connection.port,
            for_libpq.get("dbname") or connection.schema or None,
        )
        tokens = None
        if extra.get("iam") and extra.get("azure_conn_id"):
            tokens = _entra_tokens(connection, extra["azure_conn_id"])
        elif extra.get("iam"):
            tokens = _rds_tokens(connection, extra.get("aws_conn_id", "aws_default"))
        return cls(url, tuple(for_libpq.items()), tokens)

    def arguments(self) -> dict[str, Any]:
        """Return the driver's arguments for one login, with a new token if the connection has `iam`."""
        return {**(self._tokens.arguments() if self._tokens else {}), **dict(self._extras)}


def passwords_of(connection: Connection) -> set[str]:
    """Return the passwords that the connection logs in with. libpq reads PGPASSWORD if it is given none."""
    extra = connection.extra_dejson
    found = [connection.password, extra.get("password")]
    if not (any(found) or extra.get("iam")):
        found.append(os.environ.get("PGPASSWORD"))
    return {str(each) for each in (*found, extra.get("sslpassword")) if each}


def _rds_tokens(connection: Connection, aws_conn_id: str | None) -> _Tokens:
    """Sign tokens as the Postgres hook does, but with one client.

    That hook looks the AWS connection up for each token, so each renewal of a lease would wait for Airflow.
    """
    aws = _provider(connection, "amazon.aws.hooks.base_aws", "amazon").AwsBaseHook(
        aws_conn_id, client_type="rds"
    )
    try:
        found = aws.conn_config
    except Exception as error:
        raise DexRefusal(
            "ledger_unreachable",
            f"The connection {aws_conn_id!r}, which signs the ledger's IAM tokens, cannot be read "
            f"({type(error).__name__}). Correct it, then retry.",
        ) from None
    logging.getLogger("botocore.auth").addFilter(_is_not_ledger_signing)

    def sign() -> tuple[str | None, str, int]:
        port, before = connection.port or 5432, _is_signing.set(True)
        try:
            return (
                connection.login,
                aws.conn.generate_db_auth_token(connection.host, port, connection.login),
                port,
            )
        finally:
            _is_signing.reset(before)

    return _Tokens(aws_conn_id, repr((found.login, found.password, found.extra_config)), sign)


def _entra_tokens(connection: Connection, azure_conn_id: str) -> _Tokens:
    _provider(connection, "microsoft.azure.hooks.base_azure", "microsoft-azure")
    hook = _provider(connection, "postgres.hooks.postgres", "postgres").PostgresHook(connection.conn_id)
    return _Tokens(azure_conn_id, "", partial(hook.get_iam_token, connection))


def _provider(connection: Connection, module: str, name: str) -> ModuleType:
    """Import a provider's module before any login, since that can take much of the login's deadline."""
    try:
        return import_module(f"airflow.providers.{module}")
    except ImportError:
        raise DexRefusal(
            "ledger_not_shared",
            f"The ledger's connection {connection.conn_id!r} has `iam`, which needs a provider that cannot be "
            f"imported. Install apache-airflow-providers-{name} on this host.",
        ) from None


def _is_not_ledger_signing(record: logging.LogRecord) -> bool:
    """Drop botocore's log records while it signs the ledger's token. At DEBUG, it logs every part of a token."""
    return not _is_signing.get()
