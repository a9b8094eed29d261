"""One session's requests to Snowflake.

They go through the connector's transport, which checks certificates, follows redirects, retries, polls a long
query and renews the session's token.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlencode

from airflow_dex.executions.proxy.answers import Answer
from airflow_dex.executions.proxy.server import Request, Response

_QUERY = "/queries/v1/query-request"
_PASSED_ON = ("accept", "content-type", "user-agent")


class Upstream:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def query(self, body: dict[str, Any], request_id: str = "", *, wants_json: bool = False) -> Answer:
        """Send a query and wait for its end. An asynchronous query returns at once."""
        body = {"querySubmissionTime": int(time.time() * 1000), "asyncExec": False, **body}
        answer: Answer = self._connection.rest.request(
            f"{_QUERY}?{urlencode({'requestId': request_id or uuid.uuid4()})}",
            {**body, "sequenceId": self._connection._next_sequence_counter()},
            client="rest" if wants_json else "sfsql",
            _no_results=bool(body["asyncExec"]),
            _include_retry_params=True,
        )
        return answer

    def call(self, method: str, target: str, body: Any = None, *, wants_json: bool = False) -> Answer:
        client = "rest" if wants_json else "sfsql"
        answer: Answer = self._connection.rest.request(target, body, method.lower(), client)
        return answer

    def stream(self, request: Request, body: bytes) -> Response:
        """Pass on a request that the proxy does not know, and stream the answer back."""
        rest, stack = self._connection.rest, ExitStack()
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        headers["Authorization"] = f'Snowflake Token="{rest.token}"'
        with stack:
            session = stack.enter_context(rest.use_session(url := rest.server_url + request.target))
            answer = stack.enter_context(
                session.request(request.method, url, headers=headers, data=body, stream=True, timeout=60)
            )
            reading = stack.pop_all()

        def parts() -> Iterator[bytes]:
            with reading:
                yield from answer.iter_content(1 << 16)

        kind = answer.headers.get("Content-Type", "application/octet-stream")
        return Response(parts(), answer.status_code, (("Content-Type", kind),))

    def close_sockets(self) -> None:
        """Free the descriptors of idle connections. The session lives on, and its next request connects anew."""
        if rest := self._connection.rest:
            rest.session_manager.close()

    def close(self, *, log_out: bool) -> None:
        if not log_out and self._connection.rest:
            self._connection.rest.close()  # With its token forgotten, the connector cannot log out.
        self._connection.close(retry=False)
