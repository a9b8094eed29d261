"""A task's definition, and its place in a graph."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from airflow_dex.sandbox import errors, parameters
from airflow_dex.sandbox.warehouses.properties import with_properties
from airflow_dex.sandbox.warehouses.settings import SIZES, Settings

TIMEOUT = "USER_TASK_TIMEOUT_MS"
RETRIES = "TASK_AUTO_RETRY_ATTEMPTS"
_SIZE_DEFAULTS = {
    "USER_TASK_MANAGED_INITIAL_WAREHOUSE_SIZE": "Medium",
    "SERVERLESS_TASK_MIN_STATEMENT_SIZE": "XSMALL",
    "SERVERLESS_TASK_MAX_STATEMENT_SIZE": "X2Large",
}
#: What SHOW PARAMETERS IN TASK lists.
DEFAULTS: dict[str, Any] = {**parameters.DEFAULTS, **_SIZE_DEFAULTS, TIMEOUT: 3_600_000, RETRIES: 0}
_RANGES = {TIMEOUT: range(parameters.MAX_TIMEOUT * 1000 + 1), RETRIES: range(31)}
_TEXTS = ("WAREHOUSE", "FINALIZE", "SCHEDULE", "COMMENT", "CONFIG", "TARGET_COMPLETION_INTERVAL")


@dataclass
class Task:
    name: str
    sql: str
    owner: str
    properties: dict[str, Any]
    #: The predecessors. A graph lies in one schema, so these and FINALIZE are plain names.
    after: list[str]
    #: The text of the WHEN clause.
    condition: str | None = None
    #: For a root, the TASK GRAPH object that it belongs to.
    graph_object: str | None = None
    resumed: bool = False
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    created_on: float = field(default_factory=time.time)

    @property
    def finalizes(self) -> str | None:
        return self.properties.get("FINALIZE")

    @property
    def parents(self) -> list[str]:
        return [self.finalizes] if self.finalizes else self.after

    @property
    def serverless_size(self) -> str:
        """The initial size, kept between the minimum and the maximum."""
        initial, smallest, largest = (SIZES.index(_size(self.parameter(name))) for name in _SIZE_DEFAULTS)
        return SIZES[max(smallest, min(initial, largest))]

    def parameter(self, name: str) -> Any:
        return self.properties.get(name, DEFAULTS[name])


def checked(name: str, value: Any) -> Any:
    if name in _TEXTS:
        return str(value)
    if name in _SIZE_DEFAULTS:
        _size(value)
        return value
    if name == "ALLOW_OVERLAPPING_EXECUTION":
        valid = isinstance(value, bool)
    elif name in _RANGES:
        valid = isinstance(value, int) and value in _RANGES[name]
    else:
        return parameters.checked(name, value)
    if not valid:
        raise errors.invalid_value(value, name)
    return value


def graph_of(root: str, tasks: Mapping[str, Task]) -> dict[str, Task]:
    """``root`` and every task that depends on it, the finalizer included."""
    found = {root: tasks[root]}
    while more := {n: task for n, task in tasks.items() if n not in found and found.keys() & task.parents}:
        found |= more
    return found


def roots_of(task: Task, tasks: Mapping[str, Task]) -> set[str]:
    roots, seen, level = set(), set[str](), [task]
    while level:
        roots |= {each.name for each in level if not each.parents}
        names = {name for each in level for name in each.parents} - seen
        seen, level = seen | names, [tasks[name] for name in names]
    return roots


def _size(text: str) -> str:
    return with_properties(Settings(), {"WAREHOUSE_SIZE": text}).size
