"""The gate's own session. It is apart from the user's, so that LAST_QUERY_ID() there stays theirs."""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from airflow_dex.guard import quote
from airflow_dex.snowflake.text import like

log = logging.getLogger(__name__)

Row = dict[str, Any]


@dataclass(frozen=True)
class Account:
    name: str
    """As the server reports it, with its region: one account can be reached under many names."""
    region: str
    time: float
    """Snowflake's clock when it answered."""


class Control:
    """Logs in at its first use, and again after `close`."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self.timeout: int | None = None
        """Seconds after which the connector cancels a request."""
        self._connection: Any = None
        self._opening = threading.Lock()
        self._explaining = threading.Lock()

    def open(self) -> Any:
        with self._opening:
            if self._connection is None or self._connection.is_closed():
                self._connection = self._connect()
            return self._connection

    def close(self) -> None:
        with self._opening:
            connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def rows(self, sql: str) -> list[Row]:
        with self.open().cursor() as cursor:
            cursor.execute(sql, timeout=self.timeout)
            names = [column[0].lower() for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def account(self) -> Account:
        [row] = self.rows("select current_account() as a, current_region() as r, current_timestamp() as t")
        return Account(f"{row['r']}.{row['a']}", row["r"], row["t"].timestamp())

    def warehouse(self, name: str) -> Row | None:
        return next(
            (row for row in self.rows(f"show warehouses like {like(name)}") if row["name"] == name), None
        )

    def planned_bytes(self, sql: str, database: str | None, schema: str | None) -> int | None:
        """The bytes left to scan after pruning. None if the plan reads no table, or there is no plan."""
        with self._explaining:
            connection = self.open()
            if database and (connection.database, connection.schema) != (database, schema):
                self.rows(
                    f"use schema {quote(database, schema)}" if schema else f"use database {quote(database)}"
                )
            [row] = self.rows(f"explain using json\n{sql}")
        totals = json.loads(row["content"])["GlobalStats"]
        return int(totals["bytesAssigned"]) if totals.get("partitionsTotal") else None

    def still_running(self, query_id: str) -> bool:
        connection = self.open()
        return bool(connection.is_still_running(connection.get_query_status(query_id)))

    def cancel(self, session_id: int) -> bool:
        return self._attempt(f"select system$cancel_all_queries({int(session_id)})")

    def abort(self, session_id: int) -> bool:
        """End a session, and with it its queries, its transaction and its locks."""
        return self._attempt(f"select system$abort_session({int(session_id)})")

    def _attempt(self, sql: str) -> bool:
        try:
            self.rows(sql)
        except Exception as error:
            log.info("`%s` failed: %s", sql, error)
            return False
        return True
