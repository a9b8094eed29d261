"""SHOW TASKS and DESCRIBE TASK."""

from __future__ import annotations

import json
from typing import Any

from airflow_dex.sandbox.data.catalog import Name
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader, write_name
from airflow_dex.sandbox.statements.show import Show

_HEADER = (
    "created_on:time, name, id, database_name, schema_name, owner, comment, warehouse, schedule, predecessors, "
    "state, definition, condition, allow_overlapping_execution, error_integration, last_committed_on:time, "
    "last_suspended_on:time, owner_role_type, config, task_relations, last_suspended_reason, "
    "success_integration, scheduling_mode, target_completion_interval, execute_as_user"
)


@handles("SHOW TASKS")
def show_tasks(run: Execution, reader: Reader) -> Result:
    show = Show.read(run, reader, "TASKS")
    with run.account.changed:
        names = show.names(lambda schema: schema.tasks)
        return show.answer(_HEADER, (_row(run, name) for name in names if run.access.sees("TASK", *name)))


@handles("(DESC|DESCRIBE) TASK")
def describe_task(run: Execution, reader: Reader) -> Result:
    reader.expect("DESC TASK", "DESCRIBE TASK")
    name = run.qualify(reader.path())
    reader.end()
    with run.account.changed:
        return Result.of(_HEADER, [_row(run, name)])


def _row(run: Execution, name: Name) -> dict[str, Any]:
    def qualified(sibling: str) -> str:
        return write_name(*name[:2], sibling)

    task = run.catalog.task(name)
    relations: dict[str, Any] = {"Predecessors": [qualified(each) for each in task.after]}
    if task.finalizes:
        relations["FinalizedRootTask"] = qualified(task.finalizes)
    if task.graph_object:
        relations["TaskGraph"] = qualified(task.graph_object)
    for other in run.catalog.schema(name).tasks.values():
        if other.finalizes == task.name:
            relations["FinalizerTask"] = qualified(other.name)
    overlap = task.properties.get("ALLOW_OVERLAPPING_EXECUTION", False)
    return {
        "comment": "",
        **{key.lower(): value for key, value in task.properties.items()},
        **name.columns,
        "created_on": task.created_on,
        "id": task.id,
        "owner": task.owner,
        "predecessors": json.dumps(relations["Predecessors"], indent=2),
        "state": "started" if task.resumed else "suspended",
        "definition": task.sql,
        "condition": task.condition,
        "allow_overlapping_execution": "null" if task.parents else str(overlap).lower(),
        "error_integration": "null",
        "owner_role_type": "ROLE",
        "task_relations": json.dumps(relations, separators=(",", ":")),
    }
