"""Past work, put into a ledger by reserving and settling at made-up times."""

import uuid
from dataclasses import dataclass, field

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window, WindowUsage
from airflow_dex.core.estimator import Estimate, Sample, Statement
from airflow_dex.core.ledger.records import Settlement


@dataclass
class Task:
    start: float
    seconds: float
    task_key: TaskKey = field(default_factory=lambda: TaskKey("dag", uuid.uuid4().hex, "task"))
    model: str = ""
    estimate: float | None = None


def run(ledger, tasks, warehouse="W", tail=60, size=1, account="A"):
    """The warehouse suspends on the dot, and each task sees it as SHOW would have."""
    pricing, windows = Pricing(rate=size, tail=tail), {}
    events = sorted(
        (at, ends, n) for n, t in enumerate(tasks) for at, ends in ((t.start, 0), (t.start + t.seconds, 1))
    )
    running, resumed, idle_since = 0, None, -1e9
    for at, ends, number in events:
        task, up = tasks[number], bool(running) or at < idle_since + tail
        if ends:
            running, idle_since = running - 1, at
            after = WarehouseSnapshot(at, pricing, up=True, busy=bool(running), resumed_on=resumed, size=size)
            samples = (
                (Sample(Statement("f", "e", size, node=task.model), task.seconds, at),) if task.model else ()
            )
            estimate = Estimate(task.estimate, quality="history") if task.estimate else Estimate()
            usage = WindowUsage(busy=((task.start, at),), after=after)
            ledger.settle(
                Settlement(windows[number], usage, "success", "", task.seconds, estimate, samples), at
            )
        else:
            snapshot = WarehouseSnapshot(
                at, pricing, up, bool(running), resumed_on=resumed, updated_on=resumed, size=size
            )
            window = Window(
                uuid.uuid4().hex, task.task_key, account, warehouse, at, at + task.seconds + 5, pricing
            )
            windows[number] = ledger.reserve(WindowRequest(window, at), snapshot).window
            running, resumed = running + 1, resumed if up else at
