"""The two endpoints of the REST API that follow a task graph. They use no warehouse."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Name
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.tasks import history
from airflow_dex.sandbox.wire.rest import HttpError, Reply, RestCall, bad_payload

_PATH = "/api/v2/databases/{database}/schemas/{schema}/tasks/{name}"
# The table functions have these columns, and the REST API's TaskRun does not.
_SQL_ONLY = ("attempt_number", "scheduled_from", "config", "graph_run_group_id")


async def current_graphs(call: RestCall) -> Reply:
    with call.account.changed:
        return _reply(call, history.current_task_graphs(call.account))


async def complete_graphs(call: RestCall) -> Reply:
    with call.account.changed:
        return _reply(call, history.complete_task_graphs(call.account, error_only=call.flag("errorOnly")))


def _reply(call: RestCall, rows: history.Rows) -> Reply:
    try:
        name = Name(*(Reader(call.request.path_params[part]).name() for part in Name._fields))
        call.account.catalog.task(name)
    except errors.SqlError as error:
        raise HttpError(404, error.code, error.message) from None
    if not (limit := call.request.query_params.get("resultLimit", "1000")).isdecimal():
        raise bad_payload()
    rows = [row for row in rows if (row["database_name"], row["schema_name"], row["root_task_name"]) == name]
    return 200, [_task_run(row) for row in rows[: int(limit)]]


def _task_run(row: dict[str, Any]) -> dict[str, Any]:
    return {
        key: datetime.fromtimestamp(value, UTC).isoformat(timespec="milliseconds")
        if key.endswith("_time") and value
        else value
        for key, value in row.items()
        if key not in _SQL_ONLY
    }


ROUTES = (
    ("GET", f"{_PATH}/current-graphs", "poll", current_graphs),
    ("GET", f"{_PATH}/complete-graphs", "poll", complete_graphs),
)
