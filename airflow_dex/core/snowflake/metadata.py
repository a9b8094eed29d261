"""The gate's own session. It is apart from the user's, so that LAST_QUERY_ID() there stays theirs."""

from __future__ import annotations

import json
import logging
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from airflow_dex.core.billing.spans import Span
from airflow_dex.core.clock import Clock
from airflow_dex.core.snowflake.text import like, literal
from airflow_dex.guard import quote
from airflow_dex.guard.verdict import ALL_ROLES

log = logging.getLogger(__name__)

Row = dict[str, Any]
Answer = TypeVar("Answer")

SESSION_ENDED = frozenset({390104, *range(390110, 390116)})
"""The codes for a session that is gone, or whose tokens have expired or are not known."""

_SIZE = "warehouseExternalSize"


@dataclass(frozen=True)
class Account:
    name: str
    """As the server reports it, with its region: one account can be reached under many names."""
    region: str
    time: float
    """Snowflake's clock when it answered."""


@dataclass(frozen=True)
class QueryState:
    running: bool
    ok: bool
    span: Span | None
    """When the query started and ended, by Snowflake's record."""
    queued: float | None = None
    """The seconds in the warehouse's queue, if the record has them."""
    session_id: int = 0
    used_warehouse: bool | None = None
    """None if the record does not say."""


class MetadataSession:
    """The gate's own session. It logs in at its first use, and again after `close` or when Snowflake has ended it.

    Its calls wait as long as the connector does. The gate gives each a deadline, in `AccountContext`.
    """

    def __init__(self, connect: Callable[[], Any], tag: str = "", clock: Clock | None = None) -> None:
        """The login sets no parameter. `tag` goes with each statement."""
        self._connect, self._tag, self._clock = connect, tag, clock or Clock()
        self._as_role: dict[str, MetadataSession] = {}
        self._connection: Any = None
        self._opening, self._counting = self._clock.new_lock(), self._clock.new_lock()
        self._explaining: Counter[tuple[str | None, str | None]] = Counter()
        """How many EXPLAINs are under way, by database and schema."""

    @property
    def is_open(self) -> bool:
        return self._connection is not None and not self._connection.is_closed()

    def open(self) -> Any:
        with self._opening:
            if not self.is_open:
                self._connection = self._connect()
            return self._connection

    def close(self) -> None:
        with self._opening:
            connection, self._connection = self._connection, None
        if connection:
            connection.close()
        for other in list(self._as_role.values()):
            other.close()

    def as_role(self, role: str | None) -> MetadataSession:
        """A session that sees what one with this role does. Another role takes another login."""
        if role is None or role == self.open().role:
            return self

        def connect() -> Any:
            connection = self._connect()
            try:
                self._rows(
                    connection, "use secondary roles all" if role == ALL_ROLES else f"use role {quote(role)}"
                )
            except BaseException:
                connection.close()
                raise
            return connection

        return self._as_role.setdefault(role, MetadataSession(connect, self._tag, self._clock))

    def rows(self, sql: str) -> list[Row]:
        return self._in_session(lambda connection: self._rows(connection, sql))

    def account(self) -> Account:
        [row] = self.rows("select current_account() as a, current_region() as r, current_timestamp() as t")
        return Account(f"{row['r']}.{row['a']}", row["r"], row["t"].timestamp())

    def warehouse(self, name: str) -> Row | None:
        return next(
            (row for row in self.rows(f"show warehouses like {like(name)}") if row["name"] == name), None
        )

    def inherited_parameters(self) -> dict[str, str]:
        """The parameters that the user or the account sets. This session sets none, which would hide them."""
        rows = self._in_session(lambda connection: self._rows(connection, "show parameters", tagged=False))
        return {row["key"]: row["value"] for row in rows if row["level"]}

    def planned_bytes(self, sql: str, database: str | None, schema: str | None) -> int | None:
        """The bytes left to scan after pruning. None if the plan reads no table, or there is no plan.

        Threads share the session's current schema. Rather than wait, an EXPLAIN for another schema gets None.
        """

        def explain(connection: Any) -> list[Row]:
            if database and (connection.database, connection.schema) != (database, schema):
                place = f"schema {quote(database, schema)}" if schema else f"database {quote(database)}"
                self._rows(connection, f"use {place}")
            return self._rows(connection, f"explain using json\n{sql}")

        with self._counting:
            if self._explaining.total() > self._explaining[database, schema]:
                return None
            self._explaining[database, schema] += 1
        try:
            [row] = self._in_session(explain)
        finally:
            with self._counting:
                self._explaining[database, schema] -= 1
        totals = json.loads(row["content"])["GlobalStats"]
        return int(totals["bytesAssigned"]) if totals.get("partitionsTotal") else None

    def query(self, query_id: str) -> QueryState | None:
        """From the drivers' status call, which needs no warehouse and is not documented. None if it does not say."""

        def ask(connection: Any) -> QueryState | None:
            status, answer = connection._get_query_status(query_id)
            if not answer.get("success", True):
                raise _StatusError(int(answer.get("code") or 0))
            if not (found := answer["data"].get("queries")):
                return None
            start, end = (float(found[0].get(key) or 0) / 1000 for key in ("startTime", "endTime"))
            running = bool(connection.is_still_running(status))
            stats = found[0].get("stats")
            queued = float(stats.get("queuedLoadTime") or 0) / 1000 if stats else None
            span, session_id = (start, end) if 0 < start <= end else None, int(found[0].get("sessionId") or 0)
            used = bool(found[0][_SIZE]) if _SIZE in found[0] else None
            return QueryState(running, status.name == "SUCCESS", span, queued, session_id, used)

        try:
            return self._in_session(ask)
        except Exception as error:
            log.info("The status of query %s cannot be read: %r", query_id, error)
            return None

    def blockers(self, session_id: int, query_ids: Collection[str]) -> set[int] | None:
        """This user's sessions whose locks a session or some queries wait for. None if they wait for no lock."""
        locks = self.rows("show locks")
        if not (waiting := [row for row in locks if row["status"] == "WAITING"]):
            return None
        sessions = {str(row["id"]): int(row["session"]) for row in self.rows("show transactions")}
        wanted = {
            row["resource"]
            for row in waiting
            if row["query_id"] in query_ids or sessions.get(str(row["transaction"])) == session_id
        }
        holding = (row for row in locks if row["status"] == "HOLDING" and row["resource"] in wanted)
        return (
            {sessions.get(str(row["transaction"]), session_id) for row in holding} - {session_id}
            if wanted
            else None
        )

    def cancel(self, session_id: int) -> bool:
        return self._attempt(f"select system$cancel_all_queries({int(session_id)})")

    def cancel_query(self, query_id: str) -> bool:
        return self._attempt(f"select system$cancel_query({literal(query_id)})")

    def abort(self, session_id: int) -> bool:
        """End a session, and with it its queries, its transaction and its locks."""
        return self._attempt(f"select system$abort_session({int(session_id)})")

    def abort_transactions(self, session_id: int) -> bool:
        """Roll back the explicit transactions of one of this user's sessions."""
        try:
            ids = [
                int(row["id"]) for row in self.rows("show transactions") if int(row["session"]) == session_id
            ]
        except Exception as error:
            log.info("The transactions of session %s cannot be listed: %s", session_id, error)
            return False
        aborted = [self._attempt(f"select system$abort_transaction({each})") for each in ids]
        return all(aborted)

    def _attempt(self, sql: str) -> bool:
        try:
            self.rows(sql)
        except Exception as error:
            log.info("`%s` failed: %s", sql, error)
            return False
        return True

    def _rows(self, connection: Any, sql: str, *, tagged: bool = True) -> list[Row]:
        with connection.cursor() as cursor:
            cursor.execute(sql, _statement_params={"QUERY_TAG": self._tag} if self._tag and tagged else None)
            names = [column[0].lower() for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def _in_session(self, request: Callable[[Any], Answer]) -> Answer:
        """A session that has ended has run nothing of the request, so a new one can."""
        connection = self.open()
        try:
            return request(connection)
        except Exception as error:
            if getattr(error, "errno", None) not in SESSION_ENDED and self._connection in (connection, None):
                raise
        with self._opening:
            if self._connection is connection:
                self._connection = None
                with suppress(Exception):
                    connection.close(retry=False)
        return request(self.open())


class _StatusError(Exception):
    def __init__(self, errno: int) -> None:
        super().__init__(errno)
        self.errno = errno
