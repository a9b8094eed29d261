"""The pages and the reports on a large ledger.

python -m benchmarks.pages [--sqlite 1000000 10000000] [--postgres 1000000] [--only report]
"""

from __future__ import annotations

import random
import statistics
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from pathlib import Path

from sqlalchemy import Connection, Integer, Table, Text, case, cast, column, select, true, values

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.estimator import Estimate
from airflow_dex.core.figures import days, periods
from airflow_dex.core.figures.bill import Bill
from airflow_dex.core.ledger import schema
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Entry
from airflow_dex.core.policy import file
from airflow_dex.core.policy.in_force import InForce, Source
from airflow_dex.tools.replay.first_policy import first_policy
from airflow_dex.tools.replay.run import replay
from airflow_dex.tools.reports.advice import advise
from airflow_dex.tools.reports.chargeback import ranking
from airflow_dex.ui.page import Page
from airflow_dex.ui.place import Place
from tests.support.postgres import Postgres, with_driver
from tests.ui.support import User, markup

SEED, SEED_DAGS, TASKS, DAYS, WAREHOUSES = 100_000, 10, 20, 100, 5
"""So many entries are booked one by one. The rest are copies of them, under the names of other DAGs."""
RUN = SEED_DAGS * TASKS
NOW = time.time() // 86400 * 86400 - 100
"""Just before midnight, when the most entries have yet to be summed."""


TIGHT = b"""
snowflake: {warehouse: W0, other_warehouses: ['"W0.0"', "W*"]}
budget: {ceiling: 25s, run_ceiling: 0.5 credits, session_ceiling: 100h}
budgets: {some: {limit: 300 credits, per: month, dags: ["dag_1*"], timezone: Europe/Berlin}}
"""


def entries(count: int) -> Iterator[Entry]:
    """Every DAG runs as often as it takes to make `count` entries in a hundred days. One in 200 is a refusal."""
    rng = random.Random(0)
    for n in range(count):
        at, ran = NOW - DAYS * 86400 * (1 - n / count), rng.uniform(1, 30)
        task_key = TaskKey(
            f"dag_{n // TASKS % SEED_DAGS}", f"run_{n // RUN}", f"task_{n % TASKS}", try_number=1
        )
        if n % 200 == 199:
            yield Entry(
                "refusal",
                "refused",
                task_key,
                at,
                at,
                code="budget_spent",
                detail={"message": "x" * 200, "budget": "budgets.some"},
            )
            continue
        billed = ran + 60 * (n % TASKS == 0)
        detail = {"rate": 1, "tail": 60, "size": 1, "busy": [(at, at + ran)], "query_ids": ["q" * 36] * 3}
        detail |= {"price": 3, "fingerprints": f"{n % RUN:06}", "bytes": 10**9}
        yield Entry(
            *(
                "settlement",
                "success",
                task_key,
                at,
                at + ran,
                "A",
                f"W{n // TASKS % WAREHOUSES}",
                f"{n:032}",
            ),
            spend=Spend(billed, billed / 3600),
            statement_seconds=ran,
            estimate=Estimate(15, quality="history"),
            detail={**detail, "models": [f"model.{task_key.dag_id}.{task_key.task_id}"]},
        )


def multiply(connection: Connection, table: Table, copies: int) -> None:
    """Replaces each row by copies of it. Each ten copies of a DAG share a warehouse."""
    n = values(column("n", Integer), name="copies").data([(n,) for n in range(copies)]).cte().c.n
    suffixes = {"dag_id": n, "window_id": n, "warehouse": n // 10}
    columns = {
        c.name: case((c == "", c), else_=c + "." + cast(suffixes[c.name], Text)) if c.name in suffixes else c
        for c in table.c
        if c.name != "id"
    }
    rows = select(*columns.values()).join_from(table, n.table, true()).order_by(*table.primary_key)
    connection.execute(table.insert().from_select(list(columns), rows))
    connection.execute(table.delete().where(table.c.dag_id.not_like("%.%")))


POLICY = b"""
snowflake: {credit_price_usd: 3}
budget: {run_ceiling: 2 credits, session_ceiling: 1000000}
budgets: {some: {limit: 100000 credits, per: month, dags: "dag_*"}}
"""
IN_FORCE = InForce({"": Source("dex.yml", POLICY)}, deployment="prod")


def fill(ledger: Ledger, copies: int) -> None:
    with ledger.transaction(NOW, patient=True) as transaction:
        for entry in entries(SEED):
            transaction.append(entry)
            transaction.batch.flush()
        transaction.save()
        for table in (schema.entries, schema.totals, schema.trends):
            multiply(transaction.batch.connection, table, copies)
    with ledger.database.transaction(patient=True) as batch:
        if ledger.database.engine.name == "postgresql":  # As autovacuum would have by then.
            batch.connection.exec_driver_sql("ANALYZE")


def jobs(ledger: Ledger) -> dict[str, tuple[Callable[[], object], int]]:
    def show(
        template: str = "page.html", user: User | None = None, **ids: str
    ) -> tuple[Callable[[], object], int]:
        return lambda: markup(Page(ledger, Place(**ids), user or User(), IN_FORCE, NOW), template), 7

    def report(length: int) -> tuple[Callable[[], object], int]:
        return lambda: ranking(Bill(ledger.database, NOW), NOW - length * 86400, None, "dag", {}), 3

    run = {"dag_id": "dag_1.0", "run_id": f"run_{SEED // RUN - 1}"}
    return {
        "overview page": show(),
        "the same, 90 days": show(period="90d"),
        "its advice": show("advice.html"),
        "its changes": show("changes.html"),
        "the same, last week": show("changes.html", period=periods.relative("last-week", NOW)),
        "the same, today": show("changes.html", period="1d"),
        "its jumps": show("jumps.html"),
        "DAG page": show(dag_id="dag_1.0"),
        "its changes, too": show("changes.html", dag_id="dag_1.0"),
        "task page": show(dag_id="dag_1.0", task_id="task_1"),
        "run page": show(**run),
        "task instance page": show(**run, task_id="task_1"),
        "a stopped run's page": show(
            user=User(tasks={f"task_{TASKS - 1}": "failed"}), **run | {"dag_id": f"dag_{SEED_DAGS - 1}.0"}
        ),
        "report, 30 days": report(30),
        "report, everything": report(DAYS + 1),
        "advise, 14 days": (lambda: advise(Bill(ledger.database, NOW), NOW - 14 * 86400, None), 3),
        "init, 30 days": (lambda: first_policy(ledger.database, NOW - 30 * 86400, Path()), 1),
        "replay, 30 days": (lambda: replay(ledger.database, file.parse(TIGHT, Path()), NOW - 30 * 86400), 1),
        "replay, everything": (lambda: replay(ledger.database, file.parse(TIGHT, Path()), 0), 1),
    }


def print_times(name: str, job: Callable[[], object], repeats: int) -> None:
    elapsed, processor = [], []
    for _ in range(repeats):
        began, began_processor = time.perf_counter(), time.process_time()
        job()
        elapsed.append(1000 * (time.perf_counter() - began))
        processor.append(1000 * (time.process_time() - began_processor))
    medians = statistics.median(elapsed), statistics.median(processor)
    print(f"  {name:<20}{medians[0]:>9,.0f} ms elapsed{medians[1]:>9,.0f} ms of processor time", flush=True)


def measure(url: str, count: int, only: str) -> None:
    ledger = Ledger(url)
    fill(ledger, count // SEED)
    print(
        f"{ledger.database.engine.name}: {count:,} entries of {SEED_DAGS * count // SEED} DAGs over {DAYS} days"
    )
    print_times("summing every day", lambda: days.up_to_date(ledger.database, range(int(NOW // 86400))), 1)
    for name, (job, repeats) in jobs(ledger).items():
        if only in name:
            print_times(name, job, repeats)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite", type=int, nargs="*", default=[100_000, 1_000_000], metavar="ENTRIES")
    parser.add_argument("--postgres", type=int, nargs="*", default=[1_000_000], metavar="ENTRIES")
    parser.add_argument("--only", default="", metavar="WORD", help="only the work with this in its name")
    args = parser.parse_args()
    for count in args.sqlite:
        with tempfile.TemporaryDirectory() as folder:
            measure(f"sqlite:///{folder}/ledger.db", count, args.only)
    for count in args.postgres:
        with Postgres() as postgres:
            measure(with_driver(postgres.new_database()), count, args.only)


if __name__ == "__main__":
    main()
