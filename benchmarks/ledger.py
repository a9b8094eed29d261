"""Reserve plus settle as the ledger grows, beside dex; and admissions a second from 32 processes."""

from __future__ import annotations

import multiprocessing
import statistics
import sys
import tempfile
import time
from typing import Any

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.budgets import Work
from airflow_dex.ledger import schema
from airflow_dex.ledger.ledger import Ledger
from airflow_dex.ledger.records import Entry
from benchmarks import peer
from tests.support.postgres import Postgres, with_driver
from tests.support.windows import NOON, day, reserve, settle

DAGS = 100


def grow(ledger: Ledger, by: int) -> None:
    """Entries of today, over a hundred DAGs."""
    entries = [
        Entry(
            "settlement", "success", Work(f"dag_{n}", "run", "task"), NOON, NOON, "A", "W", spend=Spend(1, 1)
        )
        for n in range(DAGS)
    ]
    for entry in entries:
        ledger.record(entry)
    rows = [entry.row() for entry in entries]
    with ledger.database.writing() as connection:
        for start in range(DAGS, by, 100 * DAGS):
            batch = [
                {**rows[n % DAGS], "window_id": f"{by}-{n}"}
                for n in range(start, min(by, start + 100 * DAGS))
            ]
            connection.execute(schema.entries.insert(), batch)


def reserve_and_settle(ledger: Ledger, start: float) -> float:
    times = []
    for n in range(200):
        began = time.perf_counter()
        settle(ledger, reserve(ledger, day(1e12), now=start + n * 20).window, 1)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def racer(url: str, limit: float, start: Any, results: Any) -> None:
    ledger, granted = Ledger(url), 0
    settle(ledger, reserve(ledger, day(1e12, 0), now=0).window, 1)
    start.wait()
    began = time.perf_counter()
    for _ in range(60):
        decision = reserve(ledger, day(limit), now=(now := NOON + time.perf_counter() - began))
        if decision.outcome == "granted":
            granted += 1
            settle(ledger, decision.window, 0.01, now)
    results.put((granted, began, time.perf_counter()))


def race(url: str, limit: float = 200) -> str:
    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(32), context.Queue()
    for _ in range(32):
        context.Process(target=racer, args=(url, limit, start, results), daemon=True).start()
    granted, began, ended = zip(*(results.get(timeout=300) for _ in range(32)), strict=True)
    charged = Ledger(url).standings([day(limit)], NOON)[0].charged.seconds
    rate = sum(granted) / (max(ended) - min(began))
    return f"{rate:.0f} admissions a second, each also settled; charged {charged:.0f} s of {limit} s"


def main() -> None:
    sizes = [int(size) for size in sys.argv[1:]] or [100, 10_000, 1_000_000]
    with tempfile.TemporaryDirectory() as folder, Postgres(durable=True) as postgres:
        print("32 processes on Postgres:", race(with_driver(postgres.new_database())))
        ledgers = [Ledger(f"sqlite:///{folder}/ledger.db"), Ledger(with_driver(postgres.new_database()))]
        print(f"{'entries':>10}{'SQLite ms':>11}{'Postgres ms':>13}{'dex ms':>10}")
        for step, (before, size) in enumerate(zip([0, *sizes], sizes, strict=False)):
            for ledger in ledgers:
                grow(ledger, size - before)
            small, shared = (1000 * reserve_and_settle(ledger, NOON + step * 5000) for ledger in ledgers)
            dex = 1000 * peer.ask("reserve_and_settle", entries=size, rounds=max(1, min(20, 200_000 // size)))
            print(f"{size:>10,}{small:>11.1f}{shared:>13.1f}{dex:>10,.1f}", flush=True)


if __name__ == "__main__":
    main()
