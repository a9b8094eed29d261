"""Query, task and warehouse history: the views of SNOWFLAKE.ACCOUNT_USAGE, and the QUERY_HISTORY functions."""

from __future__ import annotations

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.tasks import history as tasks
from airflow_dex.sandbox.warehouses.replay import replay
from airflow_dex.sandbox.warehouses.warehouse import Warehouse

HOUR = 3600
QUERIES = (
    "query_id, query_text, session_id:int, user_name, role_name, warehouse_name, warehouse_size, query_tag, "
    "execution_status, error_code, error_message, start_time:time, end_time:time, total_elapsed_time:int"
)
Rows = list[dict[str, Any]]


def account_usage(account: Account, view: str) -> Result:
    if view not in _VIEWS:
        raise errors.not_modelled(f"ACCOUNT_USAGE.{view}")
    header, rows, delay = _VIEWS[view]
    with account.changed:
        return Result.of(header, rows(account, time.time() - delay))


def query_history(
    account: Account,
    *,
    end_time_range_start: float = 0,
    end_time_range_end: float = math.inf,
) -> Rows:
    """List the statements, newest first. A running statement is listed only when the range has no end."""
    start = max(end_time_range_start, time.time() - 7 * 24 * HOUR)
    queries = sorted(account.all_queries(), key=lambda query: -query.started)
    return [_query(query) for query in queries if start <= (query.ended or math.inf) <= end_time_range_end]


def _query(query: Query) -> dict[str, Any]:
    return {
        "query_id": query.id,
        "query_text": query.sql,
        "session_id": query.session.id,
        "user_name": query.session.user,
        "role_name": query.session.role,
        "warehouse_name": query.listed_under,
        "warehouse_size": query.size,
        "query_tag": query.tag,
        "execution_status": query.status,
        "error_code": query.error and query.error.padded_code,
        "error_message": query.error and query.error.message,
        "start_time": query.started,
        "end_time": query.ended or 0,
        "total_elapsed_time": round(((query.ended or time.time()) - query.started) * 1000),
    }


def _queries(account: Account, until: float) -> Rows:
    ended = (query for query in account.all_queries() if (query.ended or math.inf) <= until)
    return [_query(query) | {"execution_status": "FAIL" if query.error else "SUCCESS"} for query in ended]


def _sessions(account: Account, until: float) -> Rows:
    """List the sessions that have sent a statement."""
    queries = account.all_queries()
    return [
        {
            "session_id": session.id,
            "user_name": session.user,
            "client_application_id": session.driver or None,
            "client_environment": json.dumps({"APPLICATION": session.application}),
        }
        for session in {
            query.session.id: query.session for query in queries if query.started <= until
        }.values()
    ]


def _attribution(account: Account, until: float) -> Rows:
    return [
        _query(query) | {"root_query_id": _root(query), "credits_used_query_acceleration": query.acceleration}
        for query in account.all_queries()
        if query.warehouse and (query.ended or math.inf) <= until
    ]


def _query_metering(account: Account, until: float) -> Rows:
    """A row for each hour of each query."""
    return [
        {
            "query_id": query.id,
            "root_query_id": _root(query),
            "warehouse_name": query.warehouse,
            "query_metering_hour": hour,
            "query_start_time": query.started,
            "query_end_time": end,
            "query_tag": query.tag,
            "credits_used_compute": share * query.credits,
            "credits_used": share * query.credits,
        }
        for query in account.past_queries
        if query.credits and (end := query.ended or math.inf) <= until
        for hour in range(int(query.started // HOUR) * HOUR, math.ceil(end), HOUR)
        for share in [(min(end, hour + HOUR) - max(query.started, hour)) / (end - query.started)]
    ]


def _task_runs(account: Account, until: float) -> Rows:
    rows = tasks.task_history([*account.past_graph_runs, *account.graph_runs])
    return [row for row in rows if (row.get("completed_time") or math.inf) <= until]


def _serverless(account: Account, until: float) -> Rows:
    """A row for each hour of each serverless task, whoever started its runs. The credits are text."""
    credits: defaultdict[tuple[int, str, str, str], float] = defaultdict(float)
    for graph in (*account.past_graph_runs, *account.graph_runs):
        for name, run in graph.runs.items():
            start, end = run.query.started, run.query.ended or time.time()
            stop, used = min(end, until), run.serverless_credits(end)
            for hour in range(
                int(start // HOUR) * HOUR, math.ceil(stop) if used and stop > start else 0, HOUR
            ):
                share = (min(stop, hour + HOUR) - max(start, hour)) / (end - start)
                credits[hour, graph.root.database, graph.root.schema, name] += used * share
    return [
        {
            "start_time": hour,
            "end_time": hour + HOUR,
            "credits_used": f"{used:.9f}",
            "task_name": name,
            "schema_name": schema,
            "database_name": database,
        }
        for (hour, database, schema, name), used in sorted(credits.items())
    ]


def _root(query: Query) -> str | None:
    return query.lineage()[-1].id if query.parent else None


def _warehouses(account: Account) -> Iterator[tuple[int, Warehouse]]:
    """Yield each warehouse with its id: once as it was in the added past, and once as it is now."""
    for number, warehouse in enumerate(account.metered, 1):
        if past := account.past_work.get(warehouse):
            yield number, replay(warehouse.name, past, account.timing)
        yield number, warehouse


def _metering(account: Account, until: float) -> Rows:
    credits: defaultdict[tuple[int, int, str], float] = defaultdict(float)
    for number, warehouse in _warehouses(account):
        for start, end, rate in warehouse.billed_spans(time.time()):
            stop = min(end, until)
            for hour in range(int(start // HOUR) * HOUR, math.ceil(stop) if stop > start else 0, HOUR):
                credits[hour, number, warehouse.name] += (
                    rate * (min(stop, hour + HOUR) - max(start, hour)) / HOUR
                )
    return [
        {
            "start_time": hour,
            "end_time": hour + HOUR,
            "warehouse_id": number,
            "warehouse_name": name,
            "credits_used": used,
            "credits_used_compute": used,
            "credits_used_cloud_services": 0,
        }
        for (hour, number, name), used in sorted(credits.items())
    ]


def _events(account: Account, until: float) -> Rows:
    return [
        {
            "timestamp": moment,
            "warehouse_id": number,
            "warehouse_name": warehouse.name,
            "event_name": name,
            "event_reason": reason,
            "event_state": "STARTED",
        }
        for number, warehouse in _warehouses(account)
        for moment, name, reason in warehouse.events(time.time())
        if moment <= until
    ]


#: The header, the rows up to a time, and the documented delay.
_VIEWS: dict[str, tuple[str, Callable[[Account, float], Rows], float]] = {
    "QUERY_HISTORY": (QUERIES, _queries, 0.75 * HOUR),
    "SESSIONS": ("session_id:int, user_name, client_application_id, client_environment", _sessions, 3 * HOUR),
    "QUERY_ATTRIBUTION_HISTORY": (
        "query_id, root_query_id, warehouse_name, query_tag, user_name, start_time:time, end_time:time, "
        "credits_used_query_acceleration:credits",
        _attribution,
        8 * HOUR,
    ),
    "QUERY_METERING_HISTORY": (
        "query_id, root_query_id, warehouse_name, query_metering_hour:time, query_start_time:time, "
        "query_end_time:time, query_tag, credits_used_compute:credits, credits_used:credits",
        _query_metering,
        HOUR,
    ),
    "TASK_HISTORY": (tasks.TASKS, _task_runs, 0.75 * HOUR),
    "SERVERLESS_TASK_HISTORY": (
        "start_time:time, end_time:time, credits_used, task_name, schema_name, database_name",
        _serverless,
        3 * HOUR,
    ),
    "WAREHOUSE_METERING_HISTORY": (
        "start_time:time, end_time:time, warehouse_id:int, warehouse_name, credits_used:credits, "
        "credits_used_compute:credits, credits_used_cloud_services:credits",
        _metering,
        3 * HOUR,
    ),
    "WAREHOUSE_EVENTS_HISTORY": (
        "timestamp:time, warehouse_id:int, warehouse_name, event_name, event_reason, event_state",
        _events,
        3 * HOUR,
    ),
}
