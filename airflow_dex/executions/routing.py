"""Puts every request of one of the connector's own connections through the gate, apart from the gate's own."""

from __future__ import annotations

import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from airflow_dex.core.gate.session import IN_SESSION_DEADLINE, Reply, Send
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.connector import RequestOptions, reply_of

Execute = Callable[[str, Send, RequestOptions], None]
"""Sends a statement through the gate, or raises."""


def route(connection: Any, execute: Execute, closed: Callable[[], None]) -> None:
    """Gate a connection by replacing `cmd_query`, which every cursor calls with the binds filled in."""
    request, close, process = connection.cmd_query, connection.close, os.getpid()

    def gated_request(sql: str, sequence_counter: int, request_id: uuid.UUID, **options: Any) -> Any:
        if os.getpid() != process:
            raise DexRefusal(
                "not_gated",
                "This connection was opened before the process forked. Get a new one from the hook in the child. "
                "For an engine, call engine.dispose(close=False) there first.",
            )
        if is_own.get():
            return request(sql, sequence_counter, request_id, **options)
        options["statement_params"] = dict(options.get("statement_params") or {})
        answers = []
        how = RequestOptions(
            bool(options.get("_no_results")),
            bool(options.get("describe_only")),
            options.get("statement_params"),
            has_binds=bool(options.get("binding_params") or options.get("binding_stage")),
        )

        def send(text: str, is_clients: bool) -> Reply:
            if not is_clients:
                return reply_of(
                    request(text, connection._next_sequence_counter(), uuid.uuid4()), with_rows=True
                )
            answers.append(request(text, sequence_counter, request_id, **options))
            return reply_of(answers[0], running=how.asynchronous)

        execute(sql, send, how)
        return answers[0]

    def gated_close(*args: Any, **kwargs: Any) -> None:
        if os.getpid() != process:
            return  # Logging out would end the parent's session.
        if connection.is_closed():
            close(*args, **kwargs)
            return
        with _in_background(partial(close, *args, **kwargs)):
            closed()

    connection.cmd_query, connection.close = gated_request, gated_close


@contextmanager
def _in_background(work: Callable[[], object]) -> Iterator[None]:
    """Run `work` in a thread during the block. At the interpreter's exit no thread can start, so `work` runs first."""
    thread = threading.Thread(target=work, name="dex-logout")
    try:
        thread.start()
    except RuntimeError:
        work()
    try:
        yield
    finally:
        if thread.ident:
            thread.join()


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
