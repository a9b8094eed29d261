"""What set-asides add to an admission, what a waiting task's look takes, and what a forecast takes.

python -m benchmarks.sharing
"""

from __future__ import annotations

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator

from airflow_dex.cli.output import print_table
from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import TaskKey, hour_of_week
from airflow_dex.core.billing.line import Waiter
from airflow_dex.core.figures.forecasts import forecasts_of
from airflow_dex.core.gate.waiting import Look
from airflow_dex.core.ledger import waiters
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy.labels import Labels
from tests.sharing.support import DAY, HOUR, Desk
from tests.support.postgres import Postgres, with_driver
from tests.support.windows import NOON

SIZES = ((100, 16), (1000, 1000))
"""DAGs that spend each day, and tasks in line."""

PLAIN = "budget: {session_ceiling: 100000h}"
SHARED = """
budget:
  session_ceiling: 100000h
  set_aside: [{tags: critical, amount: 20%, until: "18:00"}, {teams: finance, amount: 10%}]
budgets: {backfills: {limit: 100000h, per: month, run_types: backfill}}
teams: {finance: ["dag_1*"]}
"""


def fill(ledger: Ledger, dags: int) -> None:
    """Eight weeks in which each DAG runs daily, at an hour of its own. One in ten is a backfill."""
    for day in range(-57, 1):
        with ledger.transaction(NOON, patient=True) as transaction:
            for number in range(dags):
                run_type = "scheduled" if number % 10 else "backfill"
                stamp = Labels("", (f"tag_{number % 30}",), (f"owner_{number % 7}",), "git", run_type).stamp(
                    "c"
                )
                key, at = TaskKey(f"dag_{number}", stamp=stamp), NOON + day * DAY - number % 12 * HOUR
                transaction.totals.add([*key.totals(at), hour_of_week(at)], key.spender, Spend.of(100, 1))


def milliseconds(work: Callable[[], object]) -> str:
    times = []
    for _ in range(15):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return f"{1e3 * statistics.median(times):.1f}"


def measure(ledger: Ledger, dags: int, in_line: int) -> Iterator[object]:
    desk, times = Desk(ledger), itertools.count(NOON, 200)
    fill(ledger, dags)
    yield from (ledger.database.engine.name, dags, in_line)
    for text in (PLAIN, SHARED):
        desk.write(text)
        yield milliseconds(lambda: desk.spend(70, next(times), warehouse="XS", run_type="backfill"))

    policy, budgets = desk.policy(run_type="backfill"), [each.at(NOON) for each in desk.policies.budgets]
    with ledger.database.transaction(patient=True) as batch:
        for number in range(in_line):
            key, names = (
                TaskKey("d", f"r{number}", "t", stamp=policy.stamp),
                tuple(each.name for each in budgets),
            )
            waiters.put(batch, Waiter(key, NOON - 1, names, Spend.of(100, 1), expires=NOON + DAY))
    look = Look(policy, TaskKey("d", "last", "t"), NOON, Amount(900))
    yield milliseconds(lambda: look.take(ledger, budgets, NOON))
    for status in desk.statuses().values():
        yield milliseconds(lambda: forecasts_of(ledger.database, [status], NOON))  # noqa: B023


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        for dags, in_line in SIZES:
            for url in (f"sqlite:///{folder}/{dags}.db", with_driver(postgres.new_database())):
                rows.append(tuple(map(str, measure(Ledger(url), dags, in_line))))
    headings = [
        "DAGs",
        "In line",
        "Reserve and settle",
        "With set-asides",
        "A look",
        "Forecast: all",
        "By labels",
    ]
    print("Elapsed ms")
    print_table(["Ledger", *(f">{each}" for each in headings)], rows)


if __name__ == "__main__":
    main()
