"""Runs the gate's own SQL on a client's connection, and reads the rows."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from airflow_dex.core.gate.session import IN_SESSION_DEADLINE
from airflow_dex.core.snowflake.metadata import Row

is_own = ContextVar("is_own", default=False)
"""True while the gate runs its own SQL, which a gated connection then sends unchecked."""


class OwnStatements:
    def __init__(self, connection: Any) -> None:
        self._connection, self.last_id = connection, ""

    def rows(self, sql: str) -> list[Row]:
        return self._fetch(lambda cursor: cursor.execute(sql, num_statements=1, timeout=IN_SESSION_DEADLINE))

    def result(self, query_id: str) -> list[Row]:
        """Fetch an earlier query's rows, without running anything."""
        return self._fetch(lambda cursor: cursor.query_result(query_id))

    def _fetch(self, run: Callable[[Any], object]) -> list[Row]:
        token = is_own.set(True)
        with self._connection.cursor() as cursor:
            try:
                run(cursor)
                names = [column[0].lower() for column in cursor.description]
                return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
            finally:
                self.last_id = cursor.sfqid or ""
                is_own.reset(token)
