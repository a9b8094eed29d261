"""One login's state."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from airflow_dex.sandbox import errors, parameters
from airflow_dex.sandbox.data.catalog import Name, Schema, Table, View
from airflow_dex.sandbox.data.transaction import Transaction
from airflow_dex.sandbox.warehouses.warehouse import Warehouse


@dataclass(eq=False)
class Session:
    id: int
    user: str
    role: str
    warehouse: str | None = None
    database: str | None = None
    schema: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    #: By level, nearest first, the parameters that apply where the session sets none.
    inherited: dict[str, dict[str, Any]] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)
    temporary: dict[Name, Table | View] = field(default_factory=dict)
    #: By database and schema, the temporary stages and file formats.
    temporary_schemas: dict[tuple[str, str], Schema] = field(default_factory=dict)
    #: Query ids, oldest first, for LAST_QUERY_ID.
    history: list[str] = field(default_factory=list)
    #: The query id that each request id started, so that a resent request runs nothing twice.
    requests: dict[str, str] = field(default_factory=dict)
    transaction: Transaction | None = None
    #: A serverless task's compute, which stands in for a warehouse.
    compute: Warehouse | None = None
    closed: bool = False
    #: The CLIENT_CAPABILITIES of the login.
    capabilities: dict[str, Any] = field(default_factory=dict)
    #: The driver with its version, and the application that the login named.
    driver: str = ""
    application: str | None = None
    #: Whether the driver can copy a file to a stage that is a local directory.
    has_local_stages: bool = True
    #: True after USE SECONDARY ROLES ALL. Every user has been granted every role.
    has_secondary_roles: bool = False

    def parameter(self, name: str) -> Any:
        return self.setting(name)[0]

    def setting(self, name: str) -> tuple[Any, str]:
        """A parameter's value, and the level that sets it."""
        for level, values in {"SESSION": self.parameters, **self.inherited}.items():
            if name in values:
                return values[name], level
        return parameters.DEFAULTS[name], ""

    def qualify(self, path: tuple[str, ...], scope: tuple[str, str] | None = None) -> Name:
        """An object's full name, completed from ``scope`` or else the current database and schema."""
        if len(path) > 3:
            raise errors.syntax(f"'{'.'.join(path)}' has too many parts")
        database, schema = scope or (self.database, self.schema)
        database = path[0] if len(path) == 3 else database
        schema = path[-2] if len(path) > 1 else schema
        if database is None or schema is None:
            raise errors.no_current("database" if database is None else "schema")
        return Name(database, schema, path[-1])

    def commit(self) -> None:
        transaction, self.transaction = self.transaction, None
        if transaction:
            transaction.commit()

    def rollback(self) -> None:
        transaction, self.transaction = self.transaction, None
        if transaction:
            transaction.close()
