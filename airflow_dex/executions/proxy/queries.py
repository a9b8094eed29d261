"""One client session's queries. Each request id is admitted and run once, however often it is sent."""

from __future__ import annotations

import threading
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from airflow_dex.core.gate.session import Reply, Send
from airflow_dex.core.gate.work import Withdrawn
from airflow_dex.core.snowflake.errors import CANCELLED
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.connector import RequestOptions, reply_of
from airflow_dex.executions.proxy import answers
from airflow_dex.executions.proxy.answers import Answer
from airflow_dex.executions.proxy.upstream import Upstream

LONG_POLL = 45.0
"""Seconds after which a driver is told to ask again, since its socket times out at 60 s."""

_KEPT_WHOLE = 4
"""How many of the latest answers are kept. An older answer is fetched again by its query id."""


@dataclass(eq=False)
class _Query:
    done: threading.Event = field(default_factory=threading.Event)
    answer: Answer = field(default_factory=dict)
    is_sent: bool = False
    is_withdrawn: bool = False


class Queries:
    def __init__(self, upstream: Upstream, execute: Callable[[str, Send, RequestOptions], None]) -> None:
        self._upstream, self._execute, self._lock = upstream, execute, threading.Lock()
        self._queries: dict[str, _Query] = {}
        self._delivered: deque[str] = deque()
        self._query_ids: dict[str, str] = {}
        """The query id of each request whose answer is no longer kept."""

    def submit(self, request_id: str, body: dict[str, Any], *, wants_json: bool) -> Answer:
        with self._lock:
            if request_id not in self._queries and request_id not in self._query_ids:
                query = self._queries[request_id] = _Query()
                arguments = (query, request_id, body, wants_json)
                threading.Thread(target=self._run, args=arguments, name="dex-query", daemon=True).start()
        return self.result(request_id)

    def result(self, wanted: str) -> Answer:
        """Return the answer for a request id of this session, or for any query id."""
        if not (query := self._queries.get(wanted)):
            query_id = self._query_ids.get(wanted, wanted)
            if not query_id:
                return answers.failure("This request has already been answered, and is not run again.")
            return self._upstream.call("GET", f"/queries/{query_id}/result")
        if not query.done.wait(LONG_POLL):
            return answers.in_progress(wanted)
        self._note_delivered(wanted, query)
        return query.answer

    def knows(self, request_id: str) -> bool:
        return request_id in self._queries

    def cancel(self, request_id: str) -> Answer:
        """Cancel a request. A request that still waits for admission is never sent."""
        with self._lock:
            if (query := self._queries.get(request_id)) and not query.is_sent:
                query.is_withdrawn = True
                return answers.success()
        return self._upstream.call(
            "POST", f"/queries/v1/abort-request?requestId={uuid.uuid4()}", {"requestId": request_id}
        )

    def cancel_all(self) -> list[threading.Event]:
        """Cancel every unfinished query, and return the events that signal their ends."""
        unfinished = {
            key: query.done for key, query in list(self._queries.items()) if not query.done.is_set()
        }
        for request_id in unfinished:
            self.cancel(request_id)
        return list(unfinished.values())

    def send_own(self, sql: str) -> Reply:
        return reply_of(self._upstream.query({"sqlText": sql}), with_rows=True)

    def _run(self, query: _Query, request_id: str, body: dict[str, Any], wants_json: bool) -> None:
        body.pop("dataframeAst", None)  # Snowpark's plan is SQL in another form, which the guard cannot read.
        how = RequestOptions(
            bool(body.get("asyncExec")),
            bool(body.get("describeOnly")),
            parameters := body.pop("parameters"),
            lambda: query.is_withdrawn,
            has_binds=bool(body.get("bindings") or body.get("bindStage")),
            only_describe=lambda: body.update(describeOnly=True),
        )

        def send(sql: str, is_clients: bool) -> Reply:
            if not is_clients:
                return self.send_own(sql)
            with self._lock:
                query.is_sent = not query.is_withdrawn
            if not query.is_sent:
                query.answer = answers.cancelled()
                return Reply(ok=False, code=CANCELLED)
            sent = {**body, "sqlText": sql, **({"parameters": parameters} if parameters else {})}
            query.answer = self._upstream.query(sent, request_id, wants_json=wants_json)
            return reply_of(query.answer, running=how.asynchronous)

        try:
            self._execute(body["sqlText"], send, how)
        except Withdrawn:
            query.answer = answers.cancelled()
        except Exception as error:
            query_id = isinstance(error, DexRefusal) and (query.answer.get("data") or {}).get("queryId")
            query.answer = answers.of_error(error)
            if query_id:
                query.answer["data"]["queryId"] = query_id
        finally:
            query.done.set()

    def _note_delivered(self, request_id: str, query: _Query) -> None:
        with self._lock:
            if query.answer.get("code") == answers.TOKEN_EXPIRED:  # Nothing ran, and it will come again.
                self._queries.pop(request_id, None)
            elif request_id in self._queries and request_id not in self._delivered:
                self._delivered.append(request_id)
            if len(self._delivered) > _KEPT_WHOLE:
                oldest = self._delivered.popleft()
                data = self._queries[oldest].answer.get("data") or {}
                self._query_ids[oldest] = data.get("queryId") or ""
                del self._queries[oldest]
