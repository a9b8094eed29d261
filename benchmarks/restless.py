"""The time of an admission and its settlement, on a multi-cluster warehouse that never suspends."""

import random
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window, WindowUsage
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Settlement
from tests.support.windows import NOON, day

PRICING = Pricing(4, 600, 10)


def admissions(tasks: int, every: int) -> Iterator[tuple[Ledger, float]]:
    """A task every 7 s, three at a time, on one to four clusters. Yields the mean time of each `every` of them."""
    ledger, rnd, running, took = Ledger("sqlite://"), random.Random(0), deque[Window](), 0.0
    for number in range(1, tasks + 1):
        now, clusters = NOON + 7 * number, rnd.randint(1, 4)
        snapshot = WarehouseSnapshot(
            now, PRICING, True, True, clusters, NOON, statements=len(running), extra_clusters=clusters - 1
        )
        key, budgets = TaskKey("dag", f"run_{number // 50}", "task"), (day(1e9, now),)
        window = Window(str(number), key, "A", "W", now, now + 7200, PRICING, budgets, lease_until=now)
        began = time.perf_counter()
        running.append(ledger.reserve(WindowRequest(window, now), snapshot).window)
        if len(running) == 3:
            oldest = running.popleft()
            usage = WindowUsage(((oldest.opened, now),), after=replace(snapshot, at=now + 0.1))
            ledger.settle(Settlement(oldest, usage), now + 0.1)
        took += time.perf_counter() - began
        if number % every == 0:
            yield ledger, took / every
            took = 0.0


if __name__ == "__main__":
    for step, (_, mean) in enumerate(admissions(20_000, every=2_000), 1):
        print(f"up to task {step * 2_000:,}: {mean * 1000:.2f} ms")
