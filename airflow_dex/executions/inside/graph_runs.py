"""A task graph's runs, from the REST API and TASK_HISTORY. Each call is a query, and keeps a warehouse up."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import quote as url_quote

from airflow_dex.core.snowflake.text import literal
from airflow_dex.executions.sql_api.hook import SqlApiHook
from airflow_dex.guard import Name, display, quote

SKIPPED = "SKIPPED"

_LATEST = 100
"""How many runs to list: more than one run's attempts, which are 31 at most."""

_ZONE_STEP = 900
"""Every time zone is a multiple of this many seconds from UTC."""


@dataclass(frozen=True)
class Run:
    """One attempt. An automatic retry has the same `run_id`. Times are epoch seconds."""

    run_id: int
    state: str
    scheduled: float
    started: float | None
    completed: float | None
    error: str

    @property
    def first_scheduled(self) -> float:
        return self.run_id / 1000


@dataclass(frozen=True)
class GraphRuns:
    """Lists a graph's runs under a role, on a warehouse that the caller has reserved."""

    hook: SqlApiHook
    root: Name
    role: str | None
    warehouse: str

    def read(self) -> list[Run]:
        """List the current runs, scheduled ones included, and the runs that completed in the last hour.

        A run whose root was skipped is left out, whether or not Snowflake lists it.
        """
        # Current ones first: a run that ends in between is then seen twice, and not missed.
        current = [{**row, "completed_time": None} for row in self.rows("current")]
        return parse([row for row in (*current, *self.rows("complete")) if row["state"] != SKIPPED])

    def root_states(self, root_id: str, since: float, query_tag: str) -> dict[int, str]:
        """Return the root task's state by run id, for each run that an EXECUTE TASK has started after `since`."""
        # The docs spell EXECUTE_TASK with an underscore, which in a LIKE pattern also matches a space.
        rows = self.hook.select(
            f"select run_id, state from table({quote(self.root[0])}.information_schema.task_history("
            f"root_task_id => {literal(root_id)}, scheduled_time_range_start => to_timestamp_ltz({int(since)}), "
            f"result_limit => 10000)) where name = {literal(self.root[2])} and scheduled_from like 'EXECUTE_TASK'",
            role=self.role,
            warehouse=self.warehouse,
            query_tag=query_tag,
        )
        return {int(run_id): state for run_id, state in rows}

    def rows(self, which: Literal["current", "complete"]) -> list[dict[str, Any]]:
        database, schema, task = (url_quote(display(part), safe="") for part in self.root)
        query = {"resultLimit": _LATEST, **({"errorOnly": "false"} if which == "complete" else {})}
        path = f"databases/{database}/schemas/{schema}/tasks/{task}/{which}-graphs"
        return list(self.hook.get(path, query, role=self.role, warehouse=self.warehouse))


def parse(rows: list[dict[str, Any]]) -> list[Run]:
    """Parse rows of the REST API into runs.

    A time may lack its UTC offset. The run's id supplies one, since the id is the first scheduled time in epoch
    milliseconds.

    >>> row = {"run_id": 36_000_000, "state": "EXECUTING", "scheduled_time": "1970-01-01T02:00:01"}
    >>> parse([row])[0].scheduled
    36001.0
    """
    offsets: dict[int, float] = {}
    for row in sorted(rows, key=lambda row: row["scheduled_time"]):
        offsets.setdefault(row["run_id"], offset_of(row))

    def seconds(row: dict[str, Any], key: str) -> float:
        time = datetime.fromisoformat(row[key])
        return (
            time.timestamp() if time.tzinfo else time.replace(tzinfo=UTC).timestamp() - offsets[row["run_id"]]
        )

    return [
        Run(
            row["run_id"],
            row["state"],
            seconds(row, "scheduled_time"),
            seconds(row, "query_start_time") if row.get("query_start_time") else None,
            seconds(row, "completed_time") if row.get("completed_time") else None,
            f" in task {task}: {row.get('first_error_message')}"
            if (task := row.get("first_error_task_name"))
            else "",
        )
        for row in rows
    ]


def offset_of(row: dict[str, Any]) -> float:
    """The UTC offset, in seconds, in which the times of a run's first attempt are written."""
    written = datetime.fromisoformat(row["scheduled_time"]).replace(tzinfo=UTC).timestamp()
    return round((written - row["run_id"] / 1000) / _ZONE_STEP) * _ZONE_STEP
