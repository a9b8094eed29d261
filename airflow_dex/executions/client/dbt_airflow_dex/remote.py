"""A connection of dbt's, with its line to the gate."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dbt_common.events.contextvars import get_node_info
from snowflake.connector.errors import ProgrammingError

from . import ADDRESS
from .line import Line
from .logins import unpacked
from .routing import Send, route


class Remote:
    def __init__(self, connect: Callable[..., Any], wanted: dict[str, Any], builds: list[str]) -> None:
        """`wanted` is what dbt would log in with, less any credential. The gate supplies that."""
        self._line = Line.to(os.environ[ADDRESS])
        self.in_transaction = False
        try:
            self._line.say(wanted=wanted, builds=builds)
            login = unpacked(_unless_refused(self._line.hear())["login"])
            self.connection = connection = connect(**login)
            self._line.say(id=connection.session_id, database=connection.database, schema=connection.schema)
        except BaseException:
            self._line.close()
            raise
        route(connection, self._execute, self._line.close)

    def release(self) -> None:
        """The node that used this connection has ended."""
        with suppress(OSError, ValueError):
            self._line.say(released=True)
            self._line.hear()

    def _execute(self, sql: str, parameters: dict[str, Any], send: Send) -> None:
        node = get_node_info()
        budget = (node.get("meta") or {}).get("dex")
        self._say(sql=sql, node=node.get("unique_id") or "", meta=budget)
        while "send" in (message := self._hear()):
            try:
                reply = send(message["send"] or sql, message["is_clients"])
            except BaseException:
                # With the line closed, the gate cancels whatever is left running.
                self._line.close()
                raise
            self._say(**reply)
        self.in_transaction = message["in_transaction"]
        _unless_refused(message)

    def _say(self, **message: Any) -> None:
        try:
            self._line.say(**message)
        except OSError:
            raise self._orphaned() from None

    def _hear(self) -> dict[str, Any]:
        try:
            return self._line.hear()
        except (OSError, ValueError):
            raise self._orphaned() from None

    def _orphaned(self) -> Exception:
        self.connection.close()  # Logging out rolls back, and frees the locks.
        return ProgrammingError("[not_gated] The Airflow task has gone, so this dbt sends nothing more.")


def _unless_refused(message: dict[str, Any]) -> dict[str, Any]:
    if message.get("refused"):
        raise ProgrammingError(message["refused"])
    return message
