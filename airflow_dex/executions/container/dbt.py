"""Makes dbt's connections in a container, and puts their requests through its gate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import snowflake.connector
from dbt_common.events.contextvars import get_node_info
from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.gate.session import TAG, Reply, Session
from airflow_dex.core.gate.tags import query_tag
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions import connector
from airflow_dex.executions.client.dbt_airflow_dex import logins
from airflow_dex.executions.client.dbt_airflow_dex.routing import route
from airflow_dex.executions.container.in_container import ContainerGate
from airflow_dex.executions.container.messages import ContainerReservation
from airflow_dex.guard import display, parse_name


@dataclass
class Connection:
    """What dbt's module expects of a connection to the gate."""

    connection: Any
    session: Session

    @property
    def in_transaction(self) -> bool:
        return self.session.begun

    def release(self) -> None:
        """Every node shares the one window, so there is nothing to settle."""


class DbtConnections:
    def __init__(self, given: ContainerReservation, login: dict[str, Any]) -> None:
        self._login = login
        self.container = ContainerGate(given, self._connect_gate)

    def log_in(self, connect: Callable[..., Any], wanted: dict[str, Any], builds: list[str]) -> Connection:
        login = logins.merged(self._login, wanted)
        given = {key.upper(): value for key, value in login["session_parameters"].items()}
        warehouse = parse_name(login["warehouse"])[-1] if login["warehouse"] else None
        try:
            session = self.container.login(
                warehouse, given, [parse_name(name) for name in builds], _budgeted_node
            )
        except DexRefusal as refusal:
            raise ProgrammingError(str(refusal)) from None
        login["warehouse"] = session.warehouse and display(session.warehouse)
        connection = connect(**{**login, "session_parameters": {**given, **session.login_parameters()}})
        session.id, session.database, session.schema = (
            connection.session_id,
            connection.database,
            connection.schema,
        )
        route(connection, partial(self._execute, session), lambda: None)
        return Connection(connection, session)

    def _connect_gate(self) -> Any:
        window, tag = self.container.window, query_tag(self.container.gate.task_key)
        own = {"warehouse": window and display(window.warehouse), "session_parameters": {TAG: tag}}
        return snowflake.connector.connect(**{"network_timeout": 90, **self._login, **own})

    def _execute(self, session: Session, sql: str, _: Any, request: Callable[..., Any]) -> None:
        def send(text: str, is_clients: bool) -> Reply:
            return Reply(**request(text, is_clients))

        try:
            node = get_node_info().get("unique_id") or ""
            connector.execute_for_dbt(self.container.gate, session, sql, send, node=node)
        except DexRefusal as refusal:
            raise ProgrammingError(str(refusal)) from None


def _budgeted_node() -> str | None:
    node = get_node_info()
    return None if (node.get("meta") or {}).get("dex") is None else str(node["unique_id"])
