"""The rows of TASK_HISTORY, CURRENT_TASK_GRAPHS and COMPLETE_TASK_GRAPHS, newest first."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_dex.sandbox.account import Account
    from airflow_dex.sandbox.tasks.runs import GraphRun

_SHARED = (
    "scheduled_time:time, query_start_time:time, next_scheduled_time:time, root_task_id, graph_version:int, "
    "run_id:int, attempt_number:int, scheduled_from, config, graph_run_group_id"
)
TASKS = (
    "query_id, name, database_name, schema_name, query_text, condition_text, state, error_code, error_message, "
    f"completed_time:time, return_value, {_SHARED}"
)
CURRENT = (
    "root_task_name, database_name, schema_name, state, first_error_task_name, first_error_code:int, "
    f"first_error_message, {_SHARED}"
)
COMPLETE = f"{CURRENT}, completed_time:time"
Rows = list[dict[str, Any]]


def task_history(
    account: Account,
    *,
    scheduled_time_range_start: float = 0,
    scheduled_time_range_end: float = math.inf,
    task_name: str | None = None,
    error_only: bool = False,
    root_task_id: str | None = None,
) -> Rows:
    rows: Rows = [
        {
            **_shared(graph),
            "query_id": run.query.id,
            "name": name,
            "query_text": run.task.sql,
            "state": run.state,
            "error_code": run.query.error and f"{run.query.error.code:06d}",
            "error_message": run.query.error and run.query.error.message,
            "scheduled_time": run.query.started if run.task.parents else graph.scheduled,
            "query_start_time": run.query.started,
            "completed_time": run.query.ended,
        }
        for graph in account.graph_runs
        for name, run in graph.runs.items()
        if _named(name, task_name)
        and root_task_id in (None, graph.root_task.id)
        and (run.query.error or not error_only)
    ]
    rows = [
        row for row in rows if scheduled_time_range_start <= row["scheduled_time"] <= scheduled_time_range_end
    ]
    return sorted(rows, key=lambda row: -row["scheduled_time"])


def current_task_graphs(account: Account, *, root_task_name: str | None = None) -> Rows:
    graphs = [graph for graph in reversed(account.graph_runs) if not graph.ended]
    return [_graph(graph) for graph in graphs if _named(graph.root.name, root_task_name)]


def complete_task_graphs(
    account: Account, *, root_task_name: str | None = None, error_only: bool = False
) -> Rows:
    rows = [
        _graph(graph) | {"completed_time": graph.ended}
        for graph in account.graph_runs
        if (graph.ended or 0) > time.time() - 3600 and _named(graph.root.name, root_task_name)
    ]
    rows.sort(key=lambda row: -(row["completed_time"] or 0))
    return [row for row in rows if row["state"] != "SUCCEEDED" or not error_only]


def _named(name: str, wanted: str | None) -> bool:
    return wanted is None or name.upper() == wanted.upper()


def _graph(graph: GraphRun) -> dict[str, Any]:
    failed = graph.first_error
    error = failed.query.error if failed else None
    return _shared(graph) | {
        "root_task_name": graph.root.name,
        "state": graph.state,
        "first_error_task_name": failed and failed.task.name,
        "first_error_code": error and error.code,
        "first_error_message": error and error.message,
        "scheduled_time": graph.scheduled,
        "query_start_time": graph.started,
    }


def _shared(graph: GraphRun) -> dict[str, Any]:
    return {
        "database_name": graph.root.database,
        "schema_name": graph.root.schema,
        "root_task_id": graph.root_task.id,
        "graph_version": 1,
        "run_id": graph.run_id,
        "attempt_number": graph.attempt,
        "scheduled_from": "EXECUTE TASK" if graph.attempt == 1 else "AUTOMATIC RETRY",
        "config": graph.root_task.properties.get("CONFIG"),
        "graph_run_group_id": graph.group_id,
    }
