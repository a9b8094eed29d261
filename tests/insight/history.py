"""Past work, put into a ledger by reserving and settling at made-up times."""

import uuid
from dataclasses import dataclass, field

from airflow_dex.billing.admission import Ask
from airflow_dex.billing.budgets import Work
from airflow_dex.billing.warehouse import Sighting, Terms
from airflow_dex.billing.windows import Usage, Window
from airflow_dex.estimator.estimate import Estimate, Sample, Statement
from airflow_dex.ledger.records import Settlement


@dataclass
class Task:
    start: float
    seconds: float
    work: Work = field(default_factory=lambda: Work("dag", uuid.uuid4().hex, "task"))
    model: str = ""
    estimate: float | None = None


def run(ledger, tasks, warehouse="W", tail=60, size=1, account="A"):
    """The warehouse suspends on the dot, and each task sees it as SHOW would have."""
    terms, windows = Terms(rate=size, tail=tail), {}
    events = sorted(
        (at, ends, n) for n, t in enumerate(tasks) for at, ends in ((t.start, 0), (t.start + t.seconds, 1))
    )
    running, resumed, idle_since = 0, None, -1e9
    for at, ends, number in events:
        task, up = tasks[number], bool(running) or at < idle_since + tail
        if ends:
            running, idle_since = running - 1, at
            after = Sighting(at, terms, up=True, busy=bool(running), resumed_on=resumed, size=size)
            samples = (
                (Sample(Statement("f", "e", size, node=task.model), task.seconds, at),) if task.model else ()
            )
            estimate = Estimate(task.estimate, quality="history") if task.estimate else Estimate()
            usage = Usage(busy=((task.start, at),), after=after)
            ledger.settle(
                Settlement(windows[number], usage, "success", "", task.seconds, estimate, samples), at
            )
        else:
            sighting = Sighting(
                at, terms, up, bool(running), resumed_on=resumed, updated_on=resumed, size=size
            )
            window = Window(uuid.uuid4().hex, task.work, account, warehouse, at, at + task.seconds + 5, terms)
            windows[number] = ledger.reserve(Ask(window, at), sighting).window
            running, resumed = running + 1, resumed if up else at
