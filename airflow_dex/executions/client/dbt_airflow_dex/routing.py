"""Routes every request of a connector's connection through the gate."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

Send = Callable[[str, bool], "dict[str, Any]"]
Execute = Callable[[str, "dict[str, Any]", Send], None]
"""Is given the SQL, the connector's options for the request, and the means to send. It sends the SQL or raises."""


def route(connection: Any, execute: Execute, closed: Callable[[], None]) -> None:
    """`cmd_query` is below every cursor class and every way to execute, and sees SQL with its binds filled in."""
    request, close = connection.cmd_query, connection.close

    def gated_request(sql: str, sequence_counter: int, request_id: uuid.UUID, **options: Any) -> Any:
        answers = []

        def send(text: str, is_clients: bool) -> dict[str, Any]:
            if is_clients:
                answers.append(answer := request(text, sequence_counter, request_id, **options))
            else:
                answer = request(text, connection._next_sequence_counter(), uuid.uuid4())
            data = answer["data"]
            return {
                "ok": bool(answer.get("success")),
                "query_id": data.get("queryId") or "",
                "code": str(answer.get("code") or ""),
                "running": is_clients and bool(options.get("_no_results")),
                "warehouse": data.get("finalWarehouseName"),
                "database": data.get("finalDatabaseName"),
                "schema": data.get("finalSchemaName"),
            }

        execute(sql, options, send)
        return answers[0]

    def gated_close(*args: Any, **kwargs: Any) -> None:
        was_open = not connection.is_closed()
        try:
            close(*args, **kwargs)
        finally:
            if was_open:
                closed()

    connection.cmd_query, connection.close = gated_request, gated_close
