"""The SQL API, version 2. Each request runs in a session of its own."""

from __future__ import annotations

import asyncio
from typing import Any

from airflow_dex.sandbox import errors, parameters, runner
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.records import Login
from airflow_dex.sandbox.sql import lexer
from airflow_dex.sandbox.wire import json_rows, replies
from airflow_dex.sandbox.wire.rest import HttpError, Reply, RestCall, bad_payload, failure

_PATH = "/api/v2/statements"
_SESSION_PARAMETERS = ("QUERY_TAG", "MULTI_STATEMENT_COUNT", "USE_CACHED_RESULT", "TIMEZONE")
_FORMATS = ("BINARY", "DATE", "TIME", "TIMESTAMP", "TIMESTAMP_LTZ", "TIMESTAMP_NTZ", "TIMESTAMP_TZ")
_ALLOWED = {*_SESSION_PARAMETERS, "CLIENT_RESULT_CHUNK_SIZE", "ROWS_PER_RESULTSET"}
_ALLOWED |= {f"{kind}_OUTPUT_FORMAT" for kind in _FORMATS}
_ONLY_IN_A_BATCH = (
    "USE ",
    "ALTER SESSION ",
    "SET ",
    "COMMIT ",
    "ROLLBACK ",
    "BEGIN TRANSACTION ",
    "CREATE TEMP",
)


async def submit(call: RestCall) -> Reply:
    request_id = call.request.query_params.get("requestId")
    query = call.account.api_requests.get(request_id) if call.flag("retry") else None
    # Snowflake promises not to run a statement again only once it has succeeded.
    if query is None or query.result is None:
        query = _start(call)
        if request_id:
            call.account.api_requests[request_id] = query
    if call.flag("async"):
        return _running(query)
    await asyncio.wait([asyncio.wrap_future(query.done)], timeout=replies.LONG_POLL)
    status, body = _outcome(query, 0)
    return 408 if body["code"] == "000630" else status, body


async def poll(call: RestCall) -> Reply:
    partition = call.request.query_params.get("partition", "0")
    if not partition.isdecimal():
        raise bad_payload()
    status, body = _outcome(_query(call), int(partition))
    return int(call.account.readings["api_timeout"]) if body.get("code") == "000630" else status, body


async def cancel(call: RestCall) -> Reply:
    query = _query(call)
    query.kill(errors.canceled())
    if not query.killed:
        raise errors.not_executing()
    return 200, failure(errors.canceled()) | _handle(query)


def _start(call: RestCall) -> Query:
    account, body = call.account, call.body
    sql, given = body.get("statement"), _parameters(body)
    if not isinstance(sql, str):
        raise bad_payload()
    _require_supported(sql)
    with account.changed:
        session = account.add_session(call.user, body.get("role"))
        session.parameters = given
        account.enter(session, body.get("warehouse"), body.get("database"), body.get("schema"))
        account.logins.append(
            Login(session.id, call.user, call.method, "SQL API", body.get("warehouse"), dict(given))
        )
        query = runner.submit(account, session, runner.Request(sql, body.get("bindings") or {}))
    query.done.add_done_callback(lambda _: account.end_session(session))
    return query


def _parameters(body: dict[str, Any]) -> dict[str, Any]:
    given = {name.upper(): value for name, value in (body.get("parameters") or {}).items()}
    if unknown := given.keys() - _ALLOWED:
        raise HttpError(400, 391917, f"Invalid parameter. {min(unknown)} is not allowed in the SQL API.")
    given.pop("CLIENT_RESULT_CHUNK_SIZE", None)
    if (timeout := body.get("timeout")) is not None:
        if not isinstance(timeout, int) or not 0 <= timeout <= parameters.MAX_TIMEOUT:
            raise bad_payload()
        given[parameters.TIMEOUT] = timeout or parameters.MAX_TIMEOUT
    return {name: parameters.checked(name, value) for name, value in given.items() if value is not None}


def _require_supported(sql: str) -> None:
    statements = lexer.split(sql)
    words = [token.key for token in lexer.tokenize(statements[0])] if len(statements) == 1 else []
    if words == ["BEGIN"] or f"{' '.join(words[:2])} ".startswith(_ONLY_IN_A_BATCH):
        raise errors.SqlError(391911, "0A000", f"Command not supported by SQL API: {words[0]}")


def _query(call: RestCall) -> Query:
    return call.account.query(call.request.path_params["handle"])


def _handle(query: Query) -> dict[str, Any]:
    return {"statementHandle": query.id, "statementStatusUrl": f"{_PATH}/{query.id}"}


def _running(query: Query) -> Reply:
    return 202, {"code": "333334", "message": "Asynchronous execution in progress.", **_handle(query)}


def _outcome(query: Query, partition: int) -> Reply:
    if not query.done.done():
        return _running(query)
    if query.result is None:
        return 422, failure(query.error or errors.canceled()) | _handle(query)
    if partition:
        if not (rows := json_rows.partition(query.result, partition)):
            raise HttpError(400, 391922, f"Invalid partition {partition}.")
        return 200, {"data": rows}
    body = {
        "code": "090001",
        "sqlState": "00000",
        "message": "Statement executed successfully.",
        "createdOn": int(query.started * 1000),
        "resultSetMetaData": json_rows.metadata(query.result),
        "data": json_rows.partition(query.result, 0),
        **_handle(query),
    }
    return 200, body | ({"statementHandles": query.result.children} if query.result.children else {})


ROUTES = (
    ("POST", _PATH, "submit", submit),
    ("GET", _PATH + "/{handle}", "poll", poll),
    ("POST", _PATH + "/{handle}/cancel", "cancel", cancel),
)
