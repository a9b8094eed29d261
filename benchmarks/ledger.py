"""Reserve plus settle as the ledger grows, beside dex; calls with 1,000 windows open; expiries; admissions a second."""

from __future__ import annotations

import itertools
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import Budget, TaskKey, period_of
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.billing.windows import LEASE, RENEW_EVERY, Window, WindowUsage
from airflow_dex.core.estimator import Sample, Statement
from airflow_dex.core.ledger import schema
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Entry, Settlement
from benchmarks import peer
from tests.support.postgres import Postgres, with_driver
from tests.support.windows import NOON, PRICING, day

DAGS, RACERS, REQUESTS = 100, 32, 100
OPEN_WINDOWS, WAREHOUSES = 1000, (1, 20, 100)


def task(ledger: Ledger, limit: float, now: float) -> bool:
    """A short task on a warehouse that gated work keeps up. Says whether it was admitted."""
    window = Window(
        uuid.uuid4().hex,
        TaskKey("dag", "run", "task"),
        "A",
        "W",
        now,
        now + 900,
        PRICING,
        (day(limit),),
        lease_until=now,
    )
    snapshot = WarehouseSnapshot(now, PRICING, up=True, resumed_on=NOON - 1)
    decision = ledger.reserve(WindowRequest(window, now), snapshot)
    if decision.answer == "granted":
        usage = WindowUsage(busy=((now, now + 0.01),), after=replace(snapshot, at=now + 0.01))
        sample = Sample(Statement("fingerprint", "exact", 1), 0.01, now)
        ledger.settle(Settlement(decision.window, usage, samples=(sample,)), now + 0.01)
    return decision.answer == "granted"


def grow(ledger: Ledger, by: int) -> None:
    """Entries of today, over a hundred DAGs."""
    entries = [
        Entry(
            "settlement",
            "success",
            TaskKey(f"dag_{n}", "run", "task"),
            NOON,
            NOON,
            "A",
            "W",
            spend=Spend(1, 1),
        )
        for n in range(DAGS)
    ]
    for entry in entries:
        ledger.record(entry)
    rows = [entry.row() for entry in entries]
    with ledger.database.transaction(patient=True) as bulk:
        for start in range(DAGS, by, 100 * DAGS):
            batch = [
                {**rows[n % DAGS], "window_id": f"{by}-{n}"}
                for n in range(start, min(by, start + 100 * DAGS))
            ]
            bulk.connection.execute(schema.entries.insert(), batch)


def reserve_and_settle(ledger: Ledger, start: float) -> float:
    times = []
    for n in range(200):
        began = time.perf_counter()
        task(ledger, 1e12, start + n * 20)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def window_of(number: int, warehouses: int, now: float) -> Window:
    """One of ten in its run. It has four budgets: the day's, the month's, its run's, and that of one of four teams."""
    dag = number // 10 % DAGS
    key = TaskKey(
        f"team_{dag % 4}_dag_{dag}", "scheduled__2027-01-15T00:00:00+00:00", f"task_{number}", -1, 1
    )
    (today, midnight), (month, month_end) = period_of("day", now), period_of("month", now)
    budgets = (
        Budget("budget.session_ceiling", Amount(1e9), today, resets=midnight),
        Budget("budgets.all", Amount(1e9, "credits"), month, resets=month_end),
        Budget("budget.run_ceiling", Amount(1e9), key.run_total),
        Budget("budgets.team", Amount(1e9), today, (f"team_{dag % 4}_*",), midnight),
    )
    where = ("AWS_US_WEST_2.ACCOUNT", f"WAREHOUSE_{random.Random(number).randrange(warehouses)}")
    more = {"sessions": (10**15 + number,), "lease_until": now, "aborts_detached": True}
    return Window(uuid.uuid4().hex, key, *where, now, now + 7200, PRICING, budgets, **more)


def seen_up(now: float) -> WarehouseSnapshot:
    return WarehouseSnapshot(now, PRICING, up=True, resumed_on=NOON - 3600)


def short_statement(window: Window) -> Settlement:
    end = window.opened + 0.01
    return Settlement(
        window, WindowUsage(((window.opened, end),), after=seen_up(end)), statement_seconds=0.01
    )


def open_many(ledger: Ledger, warehouses: int) -> None:
    """In the ten minutes before noon, as many tasks have been settled as have been left running."""
    rnd = random.Random(0)
    times = sorted(NOON - rnd.uniform(RENEW_EVERY, 600) for _ in range(OPEN_WINDOWS))
    for number, now in enumerate(times):
        window = ledger.reserve(WindowRequest(window_of(number, warehouses, now), now), seen_up(now)).window
        ledger.settle(short_statement(window), now + 0.01)
    with ledger.transaction(NOON) as transaction:
        for number, opened in enumerate(times):
            renewed = NOON - rnd.uniform(0, RENEW_EVERY)
            window = window_of(number, warehouses, opened)
            transaction.open(replace(window, renewed=renewed, lease_until=renewed + LEASE))


def timed_calls(url: str, warehouses: int, start: float) -> tuple[float, list[list[float]]]:
    """The seconds that a new process takes to connect; and to reserve, renew and settle, for each of 20 windows."""
    # Two connections take turns, since SQLite drops its cache of pages whenever another one has written.
    ledgers, rounds = [Ledger(url), Ledger(url)], []
    turns = itertools.cycle(ledgers)

    def timed(call: Callable[..., Any], *arguments: object) -> Any:
        began = time.perf_counter()
        result = call(next(turns), *arguments)
        rounds[-1].append(time.perf_counter() - began)
        return result

    rounds.append([])
    for _ in ledgers:
        timed(Ledger.history, "A", Statement("fingerprint", "exact", 1))
    for number in range(20):
        rounds.append([])
        now = start + number / 10
        window = timed(
            Ledger.reserve, WindowRequest(window_of(number, warehouses, now), now), seen_up(now)
        ).window
        timed(Ledger.renew, WindowRequest(window, now + 0.01))
        timed(Ledger.settle, short_statement(window), now + 0.02)
    return rounds[0][0], rounds[1:]


def with_many_open(url: str, warehouses: int) -> str:
    """Medians over five new processes."""
    open_many(Ledger(url), warehouses)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        runs = [pool.apply(timed_calls, (url, warehouses, NOON + 2 * n)) for n in range(5)]

    def medians(rounds: list[list[float]]) -> str:
        return ", ".join(f"{1000 * statistics.median(call):.1f}" for call in zip(*rounds, strict=True))

    connect = medians([[seconds] for seconds, _ in runs])
    first = medians([rounds[0] for _, rounds in runs])
    later = medians([each for _, rounds in runs for each in rounds[1:]])
    return f"connect {connect} ms; reserve, renew and settle {first} ms at first, and {later} ms later"


def expiring(url: str, count: int) -> float:
    """The seconds that one call takes to expire this many lapsed leases on one warehouse."""
    ledger, later = Ledger(url), NOON + 600
    windows = [window_of(number, 1, NOON + number / count) for number in range(count)]
    with ledger.transaction(NOON) as transaction:
        transaction.observe(windows[0].place, seen_up(NOON))
        for window in windows:
            transaction.open(window)
    began = time.perf_counter()
    ledger.expire({window.id: window.opened + 100 for window in windows}, later, "seen_ended")
    return time.perf_counter() - began


def racer(url: str, limit: float, asked: Any, start: Any, results: Any) -> None:
    """Each request, whoever makes it, comes a second after the one before, and so adds a second to the bill."""
    ledger, granted = Ledger(url), 0
    ledger.open_windows()
    start.wait()
    began = time.perf_counter()
    for _ in range(REQUESTS):
        with asked.get_lock():
            asked.value = now = asked.value + 1
        if not task(ledger, limit, NOON + now):
            break
        granted += 1
    results.put((granted, began, time.perf_counter()))


def race(url: str, limit: float) -> str:
    context = multiprocessing.get_context("fork")
    asked, start, results = context.Value("i"), context.Barrier(RACERS), context.Queue()
    for _ in range(RACERS):
        context.Process(target=racer, args=(url, limit, asked, start, results), daemon=True).start()
    granted, began, ended = zip(*(results.get(timeout=300) for _ in range(RACERS)), strict=True)
    charged = Ledger(url).statuses([day(limit)], NOON)[0].charged.seconds
    if charged > limit:
        raise RuntimeError(f"{charged} s were charged to a budget of {limit} s.")
    rate = sum(granted) / (max(ended) - min(began))
    return f"{rate:.0f} admissions a second, each also settled; charged {charged:,.1f} s of {limit:,} s"


def main() -> None:
    sizes = [int(size) for size in sys.argv[1:]] or [100, 10_000, 1_000_000]
    with tempfile.TemporaryDirectory() as folder, Postgres("-c fsync=on") as postgres:
        for limit in (100_000, 2_500):  # The second runs out.
            print(f"{RACERS} processes on Postgres:", race(with_driver(postgres.new_database()), limit))
        for count in (100, 1000):
            small = expiring(f"sqlite:///{folder}/expiring{count}.db", count)
            shared = expiring(with_driver(postgres.new_database()), count)
            print(f"expiring {count:,} leases: {small:.3f} s on SQLite, and {shared:.3f} s on Postgres")
        for count in WAREHOUSES:
            urls = {
                "SQLite": f"sqlite:///{folder}/{count}.db",
                "Postgres": with_driver(postgres.new_database()),
            }
            for name, url in urls.items():
                print(
                    f"{OPEN_WINDOWS:,} windows open on {count} warehouses, {name}:",
                    with_many_open(url, count),
                )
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
