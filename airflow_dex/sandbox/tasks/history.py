"""The rows of TASK_HISTORY, CURRENT_TASK_GRAPHS and COMPLETE_TASK_GRAPHS, newest first."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

from airflow_dex.sandbox.privileges import Access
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
    graphs: Sequence[GraphRun],
    *,
    scheduled_time_range_start: float = 0,
    scheduled_time_range_end: float = math.inf,
    task_name: str | None = None,
    error_only: bool = False,
    root_task_id: str | None = None,
) -> Rows:
    rows = [
        row
        for graph in graphs
        if root_task_id in (None, graph.root_task.id)
        for row in _tasks(graph)
        if _named(row["name"], task_name)
        and (row.get("error_code") or not error_only)
        and scheduled_time_range_start <= row["scheduled_time"] <= scheduled_time_range_end
    ]
    return sorted(rows, key=lambda row: -row["scheduled_time"])


def current_task_graphs(graphs: Sequence[GraphRun], *, root_task_name: str | None = None) -> Rows:
    current = [graph for graph in reversed(graphs) if not graph.ended]
    return [_graph(graph) for graph in current if _named(graph.root.name, root_task_name)]


def complete_task_graphs(
    graphs: Sequence[GraphRun], *, root_task_name: str | None = None, error_only: bool = False
) -> Rows:
    states = ("FAILED", "CANCELLED") if error_only else ("FAILED", "CANCELLED", "SUCCEEDED")
    return [
        row
        for row in ended_graphs(graphs)
        if row["state"] in states and _named(row["root_task_name"], root_task_name)
    ]


def ended_graphs(graphs: Sequence[GraphRun]) -> Rows:
    """The runs that have ended within the hour, even those whose root was skipped."""
    rows = [
        _graph(graph) | {"completed_time": graph.ended}
        for graph in graphs
        if (graph.ended or 0) > time.time() - 3600
    ]
    return sorted(rows, key=lambda row: -row["completed_time"])


def is_visible(row: dict[str, Any], access: Access) -> bool:
    """Whether the role may see a history row. That takes a privilege on the row's task."""
    return access.sees(
        "TASK", row["database_name"], row["schema_name"], row.get("name") or row["root_task_name"]
    )


def _tasks(graph: GraphRun) -> Iterator[dict[str, Any]]:
    def row(name: str, state: str, due: float) -> dict[str, Any]:
        task = graph.tasks[name]
        return _shared(graph) | {
            "name": name,
            "query_text": task.sql,
            "condition_text": task.condition,
            "state": state,
            "scheduled_time": due if task.parents else graph.scheduled,
        }

    if not graph.started:
        yield row(graph.root.name, "SCHEDULED", graph.scheduled)
    for name, at in graph.skipped.items():
        yield row(name, "SKIPPED", at) | {"completed_time": at}
    for name, run in graph.runs.items():
        yield row(name, run.state, run.query.started) | {
            "query_id": run.query.id,
            "error_code": run.query.error and run.query.error.padded_code,
            "error_message": run.query.error and run.query.error.message,
            "query_start_time": run.query.started,
            "completed_time": run.query.ended,
        }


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
        "scheduled_from": graph.scheduled_from if graph.attempt == 1 else "AUTOMATIC RETRY",
        "config": graph.root_task.properties.get("CONFIG"),
        "graph_run_group_id": graph.group_id,
    }
