"""Puts every request of one of the connector's own connections through the gate."""

from __future__ import annotations

import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from airflow_dex.core.gate.session import Reply, Send
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.connector import RequestOptions, reply_of
from airflow_dex.executions.own_statements import is_own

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
