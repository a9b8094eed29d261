"""The endpoints of the REST API that follow a task graph, as Snowflake's OpenAPI spec has them."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import pytz

from airflow_dex.sandbox import errors, runner
from airflow_dex.sandbox.data.catalog import Name
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.tasks import history
from airflow_dex.sandbox.wire.rest import RESULTS, HttpError, Reply, RestCall, bad_payload

_PATH = "/api/v2/databases/{database}/schemas/{schema}/tasks/{name}"
# The table functions have these columns, and the REST API's TaskRun does not.
_SQL_ONLY = ("attempt_number", "scheduled_from", "config", "graph_run_group_id")
_ACCOUNTS_ZONE = pytz.timezone("America/Los_Angeles")
_MISSING = 2003


async def current_graphs(call: RestCall) -> Reply:
    return await _reply(
        call, "current_task_graphs", lambda: history.current_task_graphs(call.account.graph_runs)
    )


async def complete_graphs(call: RestCall) -> Reply:
    def rows() -> history.Rows:
        if call.account.readings["graph_skips"] == "listed" and not call.flag("errorOnly"):
            return history.ended_graphs(call.account.graph_runs)
        return history.complete_task_graphs(call.account.graph_runs, error_only=call.flag("errorOnly"))

    return await _reply(call, "complete_task_graphs", rows)


async def result(call: RestCall) -> Reply:
    if (rows := call.account.rest_results.get(call.request.path_params["handle"])) is None:
        raise HttpError(404, 390404, "The result does not exist.")
    return 200, rows


async def _reply(call: RestCall, function: str, rows: Callable[[], history.Rows]) -> Reply:
    if not (limit := call.request.query_params.get("resultLimit", "1000")).isdecimal():
        raise bad_payload()
    account = call.account
    try:
        name = Name(*(Reader(call.request.path_params[part]).name() for part in Name._fields))
        await _run_query(call, name, f"select * from table(information_schema.{function}())")
    except errors.SqlError as error:
        raise HttpError(404 if error.code == _MISSING else 400, error.code, error.message) from None
    with account.changed:
        ours = [
            row for row in rows() if (row["database_name"], row["schema_name"], row["root_task_name"]) == name
        ]
    runs = [_task_run(row, account.readings["graph_times"]) for row in ours[: int(limit)]]
    if account.readings["graph_reply"] == "at_once":
        return 200, runs
    account.rest_results[handle := str(uuid.uuid4())] = runs
    return 202, {"code": "392604", "message": "Request execution in progress.", "resultHandler": handle}


async def _run_query(call: RestCall, task: Name, sql: str) -> None:
    """Run a query in a session of its own, under the headers' role and warehouse, or else the user's defaults."""
    account, headers = call.account, call.request.headers

    def work(run: Execution, _: str) -> Result:
        run.catalog.task(task)
        if account.readings["graph_calls"] == "wake":
            run.use_warehouse()
        return Result.status()

    role, warehouse = (
        Reader(text).name() if (text := headers.get(f"X-Snowflake-{key}")) else None
        for key in ("Role", "Warehouse")
    )
    with account.changed:
        session = account.add_session(call.user, role)
        account.enter(session, warehouse, None, None)
        query = runner.submit_work(account, session, sql, work)
    await asyncio.wrap_future(query.done)
    account.end_session(session)
    query.outcome()


def _task_run(row: dict[str, Any], times: str) -> dict[str, Any]:
    """Turn a history row into a TaskRun. The spec allows no null, and requires a next time even with no schedule."""
    row = {"next_scheduled_time": row["scheduled_time"], **row}
    return {
        key: _time(value, times) if key.endswith("_time") else value
        for key, value in row.items()
        if key not in _SQL_ONLY and value is not None
    }


def _time(seconds: float, reading: str) -> str:
    time = datetime.fromtimestamp(seconds, UTC if reading == "utc" else _ACCOUNTS_ZONE)
    return (time if reading == "offset" else time.replace(tzinfo=None)).isoformat(timespec="microseconds")


ROUTES = (
    ("GET", f"{_PATH}/current-graphs", "poll", current_graphs),
    ("GET", f"{_PATH}/complete-graphs", "poll", complete_graphs),
    ("GET", RESULTS + "/{handle}", "poll", result),
)
