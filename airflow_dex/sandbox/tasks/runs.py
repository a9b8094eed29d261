"""What is recorded of a graph's run and of each task in it."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Name
from airflow_dex.sandbox.data.task import Task
from airflow_dex.sandbox.query import Query

SERVERLESS_FACTOR = 0.9
#: The seconds from the answer to a cancel until the task stops.
CANCEL_LAG = 0.5


@dataclass(frozen=True)
class TaskRun:
    task: Task
    query: Query

    @property
    def state(self) -> str:
        if self.query.ended is None:
            return "EXECUTING"
        if self.query.error is None:
            return "SUCCEEDED"
        return "CANCELLED" if self.query.error.code == errors.canceled().code else "FAILED"

    def serverless_credits(self, now: float) -> float:
        compute = self.query.session.compute
        seconds = math.ceil((self.query.ended or now) - self.query.started)
        return compute.settings.rate * SERVERLESS_FACTOR * seconds / 3600 if compute else 0.0


@dataclass(eq=False)
class GraphRun:
    """One attempt at running a graph. A retry is another, with the same ``group_id`` and ``run_id``."""

    root: Name
    #: The definitions as they stood at EXECUTE TASK.
    tasks: dict[str, Task]
    group_id: str
    run_id: int
    #: The tasks whose WHEN is false.
    unmet: frozenset[str]
    attempt: int = 1
    #: The tasks that an earlier attempt has completed.
    done_before: frozenset[str] = frozenset()
    scheduled_from: str = "EXECUTE TASK"
    scheduled: float = field(default_factory=time.time)
    started: float | None = None
    ended: float | None = None
    #: True once the account has closed, so that no further task starts.
    is_abandoned: bool = False
    runs: dict[str, TaskRun] = field(default_factory=dict)
    #: When each task was skipped for its WHEN.
    skipped: dict[str, float] = field(default_factory=dict)

    @property
    def root_task(self) -> Task:
        return self.tasks[self.root.name]

    @property
    def succeeded(self) -> frozenset[str]:
        """The tasks that have succeeded, in this attempt or an earlier one."""
        return self.done_before | {name for name, run in self.runs.items() if run.state == "SUCCEEDED"}

    @property
    def first_error(self) -> TaskRun | None:
        failed = [run for run in self.runs.values() if run.query.error]
        return min(failed, key=lambda run: run.query.ended or 0, default=None)

    @property
    def state(self) -> str:
        if self.ended is None:
            return "EXECUTING" if self.started else "SCHEDULED"
        if self.root.name in self.skipped:
            return "SKIPPED"
        return self.first_error.state if self.first_error else "SUCCEEDED"

    @property
    def is_finalized(self) -> bool:
        """Whether the finalizer runs. Nothing follows a root that was skipped or cancelled."""
        root = self.runs.get(self.root.name)
        is_cancelled = root is not None and root.state == "CANCELLED"
        return not (self.is_abandoned or is_cancelled or self.root.name in self.skipped)

    def cancel(self, task: str) -> str | None:
        """Stop one task after a lag, if it is executing now, and return its query id. The others are not affected."""
        if not (run := self.runs.get(task)) or run.state != "EXECUTING":
            return None
        run.query.kill_after(CANCEL_LAG, errors.canceled())
        return run.query.id
