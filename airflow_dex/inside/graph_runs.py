"""A task graph's runs, from the REST API. The same rows in INFORMATION_SCHEMA would need a warehouse."""

from __future__ import annotations

from datetime import datetime
from typing import Literal
from urllib.parse import quote

from pydantic import BaseModel

from airflow_dex.guard import Name, display
from airflow_dex.hooks.sql_api import SqlApiHook

_LATEST = 100
"""More than one run's attempts, which are 31 at the most."""


class Run(BaseModel):
    """One attempt. An automatic retry has the same `run_id`."""

    run_id: int
    state: str
    scheduled_time: datetime
    query_start_time: datetime | None = None
    completed_time: datetime | None = None
    first_error_task_name: str | None = None
    first_error_message: str | None = None

    @property
    def scheduled(self) -> float:
        return self.scheduled_time.timestamp()


def runs(hook: SqlApiHook, root: Name, which: Literal["current", "complete"]) -> list[Run]:
    """Current runs include one that a schedule will start. Complete ones are kept for an hour."""
    database, schema, task = (quote(display(part), safe="") for part in root)
    query = {"resultLimit": _LATEST, **({"errorOnly": "false"} if which == "complete" else {})}
    rows = hook.get(f"databases/{database}/schemas/{schema}/tasks/{task}/{which}-graphs", query)
    return [Run.model_validate(row) for row in rows]
