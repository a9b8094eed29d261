"""Logs clients in, and routes their requests.

A client is given an address and a secret that both end with the task. It never has the credential, or a token that
Snowflake would accept.
"""

from __future__ import annotations

import hashlib
import json
import logging
import re
import secrets
import socket
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import parse_qsl

from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.session import Send, Session
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions import connector
from airflow_dex.executions.child.airflow_dex_logins import IS_DBT
from airflow_dex.executions.dbt.sessions import DbtSession, DbtSessions
from airflow_dex.executions.logins import Arguments, Login
from airflow_dex.executions.proxy import acceptor, answers, login_request, server
from airflow_dex.executions.proxy.answers import Answer
from airflow_dex.executions.proxy.queries import Queries
from airflow_dex.executions.proxy.server import Request, Response
from airflow_dex.executions.proxy.upstream import Upstream

log = logging.getLogger(__name__)

LogIn = Callable[[Arguments, str], Login]
"""Opens a session from the client's arguments, and the text after the secret in its password."""

AnswerChild = Callable[[str], Arguments]
"""Answers a child's question, which is the text after the secret: the policy, or the corporate proxy's arguments."""

MAX_LOGIN = 1 << 20
MAX_REQUEST = 1 << 28

_CANCEL_TAKES = 3.0
_QUERY_PATH = re.compile(r"/queries/([\w-]+)/(result|abort-request)")
_RUNS_NOTHING = re.compile(r"/session/heartbeat|/telemetry/send(/sessionless)?|/monitoring/queries/+[\w-]+")
_PLAIN_PATH = re.compile(r"(/[\w-]+(\.[\w-]+)*)+/?", re.ASCII)

_RUNS_OR_LOGS_IN = re.compile(r"/(api|v\d+|console|session|oauth|fed|polaris)\b", re.IGNORECASE)
"""Paths that run SQL or start other spend (the REST APIs), or that give out tokens."""

_ABOUT_SQL = re.compile(r"sql|quer|statement|exec|dataframe|plan", re.IGNORECASE)
_KEY = re.compile(rb'"([^"]{1,80})"\s*:')


@dataclass(eq=False)
class _Client:
    session: Session
    upstream: Upstream
    queries: Queries
    dbt: DbtSession | None
    logs_out: bool
    """False for dbt 2, which never logs out. Its open session is then no sign that it died."""


class Proxy:
    """The proxy, which serves until closed. As a context manager, it takes an exception to mean that clients failed."""

    def __init__(
        self, gate: Gate, dbt: DbtSessions | None = None, listener: socket.socket | None = None
    ) -> None:
        self._gate, self.dbt = gate, dbt or DbtSessions(gate)
        self._log_ins: dict[bytes, LogIn] = {}
        self._child_answers: dict[bytes, AnswerChild] = {}
        self._clients: dict[bytes, _Client] = {}
        self._open: set[_Client] = set()
        self.is_closed = False
        self.listener = listener or acceptor.listen()
        self.port: int = self.listener.getsockname()[1]
        self._server: server.Server | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.close(succeeded=error is None)
        if self.dbt.failure and not error:
            raise self.dbt.failure

    def invite(self, log_in: LogIn, secret: str = "", answer_child: AnswerChild | None = None) -> str:
        """Return the secret with which a client gets a session from `log_in`, and may first ask `answer_child`."""
        secret = secret or secrets.token_urlsafe(32)
        self._log_ins[_digest(secret)] = log_in
        if answer_child:
            self._child_answers[_digest(secret)] = answer_child
        self._server = self._server or server.Server(self.listener, self._respond)
        return secret

    def has_session(self, token: str) -> bool:
        return _digest(token) in self._clients

    def close(self, *, succeeded: bool = False) -> None:
        """Cancel the queries that clients still wait for, and end the sessions that they left open."""
        self.is_closed = True
        (self._server or self.listener).close()
        self._end(list(self._open), succeeded=succeeded)
        self.dbt.close()

    def _respond(self, request: Request) -> Response:
        try:
            answer = self._answer(request)
        except server.TooLarge:
            answer = answers.failure(f"[sql_too_large] The request is over {MAX_REQUEST >> 20} MB. Split it.")
        except _Unreadable as error:
            log.warning(
                "A client's request to %r cannot be read: %r",
                request.target.partition("?")[0][:60],
                type(error.__cause__),
            )
            answer = Response(b'{"success": false, "message": "The request cannot be read."}', 400)
        except Exception as error:
            answer = answers.of_error(error)
        return answer if isinstance(answer, Response) else Response(json.dumps(answer).encode())

    def _answer(self, request: Request) -> Answer | Response:
        path, _, query_string = request.target.partition("?")
        query = dict(parse_qsl(query_string))
        if path == "/session/v1/login-request":
            with _reading():
                data = json.loads(request.read(MAX_LOGIN))["data"]
                secret, wanted = login_request.secret_of(data), login_request.wanted(data, query)
            return self._log_in(request, *secret, wanted, logs_out=data.get("CLIENT_APP_ID") != "Go")
        if path == "/airflow-dex/dbt-node":
            with _reading():
                told = json.loads(request.read(MAX_LOGIN))
                digest, status, manifest = _digest(told["secret"]), told["status"], told["manifest"]
            if self.is_closed or digest not in self._log_ins:
                return answers.wrong_secret()
            self.dbt.take_report(status, manifest)
            return answers.success()
        if path == answers.CHILD_QUESTION:
            with _reading():
                given, more = login_request.secret_of(json.loads(request.read(MAX_LOGIN)))
            answer_child = self._child_answers.get(_digest(given))
            return answers.success(answer_child(more)) if answer_child else answers.wrong_secret()
        token = request.headers.get("authorization", "").partition('"')[2].rstrip('"')
        client = None if self.is_closed else self._clients.get(_digest(token))
        with _reading():
            body = request.read(MAX_REQUEST if client else MAX_LOGIN)
        if not client:
            return answers.no_session()
        request.on_hang_up.add(client.upstream.close_sockets)  # It may never log out.
        wants_json = request.headers.get("accept") == "application/json"

        if path == "/queries/v1/query-request":
            with _reading():
                request_id, statement = _id(query.get("requestId")), json.loads(body)
                if not isinstance(statement["sqlText"], str):
                    raise ValueError("sqlText is not text")
                statement["parameters"] = dict(statement.get("parameters") or {})
            return client.queries.submit(request_id, statement, wants_json=wants_json)
        if path == "/queries/v1/abort-request":
            with _reading():
                request_id = _id(json.loads(body)["requestId"])
            return client.queries.cancel(request_id)
        if query_path := _QUERY_PATH.fullmatch(path):
            if query_path[2] == "result":
                return client.queries.result(query_path[1])
            if client.queries.knows(query_path[1]):
                return client.queries.cancel(query_path[1])
        if path == "/session/token-request":
            return answers.success(login_request.tokens(token))
        if path == "/session" and query.get("delete"):
            return self._log_out(token, client)
        if query_path or _RUNS_NOTHING.fullmatch(path):
            with _reading():
                sent = json.loads(body or "{}")
            return client.upstream.call(request.method, request.target, sent, wants_json=wants_json)
        is_observed = path.startswith("/api/") and not client.session.rules.account.mode.enforces
        if is_observed or _is_harmless(request.method, path, query_string, body):
            return client.upstream.stream(request, body)
        refusal = DexRefusal(
            "not_gated",
            f"{path[:200]!r} may run SQL or give out a token past the gate. Use a driver's cursor.",
        )
        return Response(json.dumps(answers.of_error(refusal)).encode(), 403)

    def _log_in(
        self, request: Request, secret: str, more: str, wanted: Arguments, *, logs_out: bool
    ) -> Answer:
        if self.is_closed or not (log_in := self._log_ins.get(_digest(secret))):
            return answers.wrong_secret()
        if is_dbt := bool(IS_DBT.search(wanted.get("application", ""))):
            # dbt commits nothing by itself, whatever the Airflow connection's own parameters say.
            wanted["session_parameters"] = {**wanted.get("session_parameters", {}), "AUTOCOMMIT": True}
        try:
            session, connection = log_in(wanted, more)
        except DexRefusal as refusal:
            return answers.of_error(self._gate.refuse(refusal))

        def execute(sql: str, send: Send, how: connector.RequestOptions) -> None:
            if client.dbt:
                client.dbt.execute(sql, send, how)
            else:
                connector.execute(self._gate, session, sql, send, how=how)

        queries = Queries(upstream := Upstream(connection), execute)
        dbt = self.dbt.add(session, queries.send_own) if is_dbt else None
        client = _Client(session, upstream, queries, dbt, logs_out)
        request.on_hang_up.add(upstream.close_sockets)
        self._open.add(client)
        if self.is_closed:
            self._end([client], succeeded=False)
            return answers.no_session()
        self._clients[_digest(token := secrets.token_urlsafe(32))] = client
        return login_request.accepted(connection, token)

    def _log_out(self, token: str, client: _Client) -> Answer:
        self._clients.pop(_digest(token), None)
        if self._open == {client}:  # The client's process takes a while to end, so settle meanwhile.
            self._gate.flush_soon(self._gate.holder)
        self._end([client], succeeded=True)
        return answers.success()

    def _end(self, clients: list[_Client], *, succeeded: bool) -> None:
        clients = [client for client in clients if client in self._open]
        self._open.difference_update(clients)
        unfinished, patience = [], time.monotonic() + _CANCEL_TAKES
        for client in clients:
            with suppress(Exception):
                unfinished += client.queries.cancel_all()
        for done in unfinished:
            done.wait(max(0.0, patience - time.monotonic()))
        for client in clients:
            if client.dbt:
                with self.dbt.keeping_failure():
                    client.dbt.end(in_order=(succeeded or not client.logs_out) and not unfinished)
            # An async query that is left running keeps its session, as it does without the proxy.
            client.upstream.close(
                log_out=self._gate.stopping or not self._gate.runs_unattended(client.session)
            )


class _Unreadable(Exception):
    """A client's request is not what a driver would send."""


@contextmanager
def _reading() -> Iterator[None]:
    """Blame a parsing error on the client. Wrap only the reading of a request, never the proxy's own work."""
    try:
        yield
    except (ValueError, LookupError, AttributeError, TypeError, zlib.error, RecursionError) as error:
        raise _Unreadable from error


def _digest(secret: str) -> bytes:
    """Hash a secret for a look-up, so that the look-up's timing reveals nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _id(written: str | None) -> str:
    return str(uuid.UUID(written) if written else uuid.uuid4())


def _is_harmless(method: str, path: str, query: str, body: bytes) -> bool:
    """Whether a request that the proxy does not know may be passed on to Snowflake.

    >>> _is_harmless("POST", "/metrics/send", "", b'{"count": 1}'), _is_harmless("GET", "/queries/1/chunks", "", b"")
    (True, True)
    >>> _is_harmless("POST", "/run", "", b'{"sqlText": "select 1"}'), _is_harmless("GET", "/x/../api/v2", "", b"")
    (False, False)
    """
    if not _PLAIN_PATH.fullmatch(path) or _RUNS_OR_LOGS_IN.match(path) or _ABOUT_SQL.search(query):
        return False
    if method == "GET" and not body:
        return True
    is_readable = body.lstrip()[:1] in (b"", b"{") and b"\\u" not in body
    keys = b" ".join(_KEY.findall(body)).decode(errors="replace")
    return is_readable and not _ABOUT_SQL.search(f"{path} {keys}")
