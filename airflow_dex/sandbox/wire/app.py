"""The endpoints that the drivers call."""

from __future__ import annotations

import asyncio
import gzip
import json
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from airflow_dex.sandbox import errors, runner, statements
from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.session import Session
from airflow_dex.sandbox.wire import chunks, replies, rest, sql_api, storage, task_api
from airflow_dex.sandbox.wire.login import log_in, renew

Reply = dict[str, Any]

#: Seconds after which ABORT_DETACHED_QUERY ends a query whose client has gone.
DETACHED_AFTER = 300.0
_TOKEN_EXPIRED = (390112, "Your session has expired. Please login again.")
_ENDED = {
    "gone": (390111, "Session no longer exists.  New login required to access the service."),
    "expired": (390114, "Authentication token has expired.  The user must authenticate again."),
    "renewal_fails": _TOKEN_EXPIRED,
}


def _ended(reading: str) -> errors.SqlError:
    code, message = _ENDED[reading]
    return errors.SqlError(code, "08001", message)


class Call:
    """One HTTP request."""

    def __init__(self, account: Account, request: Request, body: bytes, origin: str) -> None:
        self.origin = origin
        self.account = account
        self.request = request
        self.token = request.headers.get("Authorization", "").partition('"')[2].rstrip('"')
        zipped = request.headers.get("Content-Encoding") == "gzip"
        self.body: dict[str, Any] = json.loads((gzip.decompress(body) if zipped else body) or "{}")

    def session(self) -> Session:
        session = self.account.tokens.owner("session", self.token)
        if session is None or session.closed:
            raise _ended(self.account.readings["ended_session"])
        if not self.account.tokens.works(session, self.token):
            code, message = _TOKEN_EXPIRED
            raise errors.SqlError(code, "08001", message)
        return session

    def query(self) -> Query:
        self.session()
        return self.account.query(self.request.path_params["id"])


async def _login(call: Call) -> Reply:
    return replies.success(log_in(call.account, call.body["data"], call.request.query_params))


async def _session(call: Call) -> Reply:
    if not call.request.query_params.get("delete"):
        call.session()
    elif (session := call.account.tokens.owner("session", call.token)) and not session.closed:
        call.account.end_session(call.session())
    return replies.success(None)


async def _heartbeat(call: Call) -> Reply:
    call.account.heartbeats.append(call.session().id)
    return replies.success(None)


async def _renew(call: Call) -> Reply:
    session = call.account.tokens.owner("master", call.token)
    if session is None or session.closed:
        return replies.failure(_ended("expired"), errorMessage="")
    if (kind := call.body.get("requestType")) != "RENEW":
        raise errors.not_modelled(f"token requests of the type {kind}")
    return replies.success(renew(call.account, session))


async def _submit(call: Call) -> Reply:
    body, request_id = call.body, call.request.query_params["requestId"]
    with call.account.changed:
        session = call.session()
        if request_id not in session.requests:
            bindings, parameters = body.get("bindings") or {}, body.get("parameters") or {}
            describe_only, bind_stage = bool(body.get("describeOnly")), body.get("bindStage")
            request = runner.Request(body["sqlText"], bindings, parameters, describe_only, bind_stage)
            session.requests[request_id] = runner.submit(call.account, session, request).id
    query = call.account.queries[session.requests[request_id]]
    if not body.get("asyncExec"):
        return await _outcome(call, query)
    _abort_if_detached(query)
    return replies.in_progress(query, detached=True)


async def _result(call: Call) -> Reply:
    return await _outcome(call, call.query())


async def _outcome(call: Call, query: Query) -> Reply:
    query.polls += 1
    # With the body read, the only message that can still come is that the client has gone.
    gone: asyncio.Future[Any] = asyncio.ensure_future(call.request.receive())
    either = [asyncio.wrap_future(query.done), gone]
    await asyncio.wait(either, timeout=replies.LONG_POLL, return_when=asyncio.FIRST_COMPLETED)
    gone.cancel()
    if query.done.done():
        return replies.outcome(query, call.origin)
    _abort_if_detached(query)
    return replies.in_progress(query, detached=False)


def _abort_if_detached(query: Query) -> None:
    """Abort a query whose client has gone, unless the client polls for it again in time."""
    if query.session.parameter("ABORT_DETACHED_QUERY"):
        polls = query.polls
        query.kill_after(DETACHED_AFTER, errors.canceled(), lambda: query.polls > polls)


async def _abort_request(call: Call) -> Reply:
    requests = call.session().requests
    is_resend = call.request.query_params.get("requestId") in requests
    if (query_id := requests.get(call.body.get("requestId", ""))) and not is_resend:
        call.account.queries[query_id].kill(errors.canceled())
    return replies.success(None)


async def _abort_query(call: Call) -> Reply:
    if not call.query().kill(errors.canceled()):
        raise errors.not_executing()
    return replies.success(None)


async def _monitor(call: Call) -> Reply:
    session = call.session()
    with call.account.changed:
        query = call.account.queries.get(call.request.path_params["id"])
        if query and query.session is not session and call.account.readings["query_status"] == "empty":
            query = None
        return replies.success({"queries": [replies.status(query, call.account)] if query else []})


async def _telemetry(call: Call) -> Reply:
    return replies.success("Log Received")


async def _unknown(call: Call) -> Reply:
    raise errors.not_modelled(f"the endpoint {call.request.url.path}")


_ROUTES: dict[str, Callable[[Call], Awaitable[Reply]]] = {
    "/session/v1/login-request": _login,
    "/session": _session,
    "/session/heartbeat": _heartbeat,
    "/session/token-request": _renew,
    "/queries/v1/query-request": _submit,
    "/queries/v1/abort-request": _abort_request,
    "/queries/{id}/result": _result,
    "/queries/{id}/abort-request": _abort_query,
    "/monitoring/queries/{id}": _monitor,
    "/monitoring/queries//{id}": _monitor,  # as connector 5 spells it
    "/telemetry/send": _telemetry,
    "/{path:path}": _unknown,
}


def create_app(account: Callable[[], Account], origin: Callable[[], str]) -> Starlette:
    """Build the app. ``account`` is called on each request, since a reset replaces the account.

    The URLs of chunks begin with ``origin``.
    """
    statements.load()

    def route(path: str, handler: Callable[[Call], Awaitable[Reply]]) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                return JSONResponse(await handler(Call(account(), request, await request.body(), origin())))
            except errors.SqlError as error:
                return JSONResponse(replies.failure(error), 404 if handler is _unknown else 200)
            except ClientDisconnect:
                return Response(status_code=400)

        return Route(path, endpoint, methods=["GET", "POST"])

    api = [rest.route(account, *each) for each in (*sql_api.ROUTES, *task_api.ROUTES)]
    drivers = [route(path, handler) for path, handler in _ROUTES.items()]
    return Starlette(routes=[*api, chunks.route(account), storage.route(account), *drivers])
