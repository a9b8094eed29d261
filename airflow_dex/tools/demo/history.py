"""Fills a ledger with made-up past work, by reserving and settling at made-up times."""

from __future__ import annotations

import random
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window, WindowUsage
from airflow_dex.core.estimator import Estimate, Sample, Statement
from airflow_dex.core.ledger import claims
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Settlement

SAMPLE = "has_sample_history"
"""The ledger claim that makes the pages say that they show sample history."""

_DAYS, _PRICE = 60, 3


@dataclass
class Task:
    start: float
    seconds: float
    task_key: TaskKey = field(default_factory=lambda: TaskKey("dag", uuid.uuid4().hex, "task"))
    model: str = ""
    estimate: float | None = None
    sessions: tuple[int, ...] = ()
    fingerprint: str = "f"
    bytes: int | None = None


def run(
    ledger: Ledger,
    tasks: Sequence[Task],
    warehouse: str = "W",
    tail: int = 60,
    size: int = 1,
    account: str = "A",
) -> None:
    """Record the tasks on one warehouse, which suspends exactly `tail` seconds after its work ends.

    Each task sees the warehouse as SHOW would have shown it.
    """
    pricing, windows = Pricing(rate=size, tail=tail), dict[int, Window]()
    events = sorted(
        (at, ends, n) for n, t in enumerate(tasks) for at, ends in ((t.start, 0), (t.start + t.seconds, 1))
    )
    running, resumed, idle_since = 0, None, -1e9
    for at, ends, number in events:
        task, up = tasks[number], bool(running) or at < idle_since + tail
        if ends:
            running, idle_since = running - 1, at
            after = WarehouseSnapshot(at, pricing, up=True, busy=bool(running), resumed_on=resumed, size=size)
            statement = Statement(task.fingerprint, "e", size, task.bytes, node=task.model)
            samples = (Sample(statement, task.seconds, at),) if task.model else ()
            estimate = Estimate(task.estimate, quality="history") if task.estimate else Estimate()
            usage = WindowUsage(busy=((task.start, at),), after=after)
            ledger.settle(
                Settlement(windows[number], usage, "success", "", task.seconds, estimate, samples), at
            )
        else:
            snapshot = WarehouseSnapshot(
                at, pricing, up, bool(running), resumed_on=resumed, updated_on=resumed, size=size
            )
            deadline = at + task.seconds + 5
            window = Window(
                uuid.uuid4().hex,
                task.task_key,
                account,
                warehouse,
                at,
                deadline,
                pricing,
                sessions=task.sessions,
            )
            windows[number] = ledger.reserve(WindowRequest(window, at), snapshot).window
            running, resumed = running + 1, resumed if up else at


def add_sample(ledger: Ledger, now: float) -> None:
    """Add sixty days of history up to yesterday, once. It has its own warehouses, so no real charge depends on it."""
    if not claims.claim(ledger.database, [SAMPLE], now):
        return
    rng, today = random.Random(1), now // 86400 * 86400
    small, large = list[Task](), list[Task]()
    for day in range(_DAYS, 0, -1):
        at, run_id = today - day * 86400 + 7200, f"sample_{_DAYS - day}"
        for name, seconds in (("stg_invoices", 25), ("fct_revenue", 140), ("dim_accounts", 50)):
            is_rewritten = name == "dim_accounts" and day <= 4
            took = seconds * rng.uniform(0.8, 1.25) * (3 if is_rewritten else 1)
            task_key = TaskKey("sample_finance", run_id, f"{name}_run", try_number=1)
            small.append(
                Task(
                    at + 20,
                    took,
                    task_key,
                    f"model.finance.{name}",
                    seconds * 1.1,
                    fingerprint=str(is_rewritten),
                )
            )
            at += 20 + took
        for hour in range(6, 6 + rng.randint(3, 6) + 3 * (day <= 25)):
            task_key = TaskKey("sample_sales", f"{run_id}_{hour}", "refresh", try_number=1)
            small.append(Task(at + hour * 3600, rng.uniform(30, 50), task_key, estimate=38))
        large.append(Task(at, 2, TaskKey("sample_checks", run_id, "row_count", try_number=1), estimate=2))
        if day % 7 > 1:
            task_key = TaskKey("sample_finance", run_id, "close_books", try_number=1)
            large.append(Task(at + 30, rng.uniform(60, 190), task_key, estimate=150))
    for task in (*small, *large):
        task.task_key = replace(task.task_key, price=_PRICE)
    run(ledger, small, "SAMPLE_XS", tail=600, account="SAMPLE")
    run(ledger, large, "SAMPLE_L", tail=60, size=8, account="SAMPLE")
