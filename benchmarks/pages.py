"""The pages and the reports on a large ledger."""

from __future__ import annotations

import random
import statistics
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice

from airflow_dex.billing.amounts import Amount, Spend
from airflow_dex.billing.budgets import Budget, Work, period_of
from airflow_dex.estimator.estimate import Estimate
from airflow_dex.insight import advice, chargeback, suggestions, uses
from airflow_dex.ledger import limits, rollups, schema
from airflow_dex.ledger.book import Book
from airflow_dex.ledger.ledger import Ledger
from airflow_dex.ledger.records import Entry
from airflow_dex.ui import html, page
from airflow_dex.ui.place import Place
from tests.support.postgres import Postgres, with_driver
from tests.support.windows import NOON

DAGS, TASKS, DAYS, WAREHOUSES = 100, 20, 100, 5
RUN = DAGS * TASKS


@dataclass
class Admin:
    dags = frozenset({"", *(f"dag_{n}" for n in range(DAGS))})

    def may_edit(self, dag_id: str) -> bool:
        return True

    def may_top_up(self, budget: Budget, dag_id: str | None) -> bool:
        return True


def entries(count: int) -> Iterator[Entry]:
    """Every DAG runs as often as it takes to make `count` entries in a hundred days. One in 200 is a refusal."""
    rng = random.Random(0)
    for n in range(count):
        at, ran = NOON - DAYS * 86400 * (1 - n / count), rng.uniform(1, 30)
        work = Work(f"dag_{n // TASKS % DAGS}", f"run_{n // RUN}", f"task_{n % TASKS}", try_number=1)
        if n % 200 == 199:
            yield Entry(
                "refusal", "refused", work, at, at, code="budget_spent", detail={"message": "x" * 200}
            )
            continue
        billed = ran + 60 * (n % TASKS == 0)
        detail = {"rate": 1, "tail": 60, "size": 1, "busy": [(at, at + ran)], "query_ids": ["q" * 36] * 3}
        yield Entry(
            *("settlement", "success", work, at, at + ran, "A", f"W{n // TASKS % WAREHOUSES}", f"{n:032}"),
            spend=Spend(billed, billed / 3600),
            statement_seconds=ran,
            estimate=Estimate(15, quality="history"),
            detail={**detail, "models": [f"model.{work.dag_id}.{work.task_id}"]},
        )


def fill(ledger: Ledger, count: int) -> None:
    made, day, month = entries(count), period_of("day", NOON), period_of("month", NOON)
    while batch := list(islice(made, 20_000)):
        with ledger.database.writing() as connection:
            connection.execute(schema.entries.insert(), [entry.row() for entry in batch])
            rollups.add(connection, *batch)
    budgets = (
        Budget("budget.run_ceiling", Amount(2, "credits"), "run:"),
        Budget("budget.session_ceiling", Amount(1e6), day[0], resets=day[1]),
        Budget("budgets.some", Amount(1e5, "credits"), month[0], ("dag_1*",), month[1]),
    )
    for dag_id in Admin.dags - {""}:
        limits.note(ledger.database, dag_id, limits.Limits(budgets, 3), NOON)
        with ledger.database.writing() as connection:
            Book(connection, NOON).append(
                Entry("correction", "unknown", Work(dag_id), NOON, NOON, spend=Spend(1, 1))
            )


def jobs(ledger: Ledger, count: int) -> dict[str, tuple[Callable[[], object], int]]:
    def show(**ids: str) -> tuple[Callable[[], object], int]:
        return lambda: html.render("page.html", page.content(ledger, Place(**ids), Admin(), NOON)), 7

    def report(days: int) -> tuple[Callable[[], object], int]:
        by_dag = chargeback.grouping("dag", {})
        return lambda: chargeback.chargeback(uses.read(ledger.database, NOON - days * 86400), by_dag, 3), 1

    run = {"dag_id": "dag_1", "run_id": f"run_{max(0, count // RUN - 1)}"}
    return {
        "overview page": show(),
        "its advice": (lambda: html.render("advice.html", page.advice(ledger, Admin.dags, NOON)), 7),
        "DAG page": show(dag_id="dag_1"),
        "task page": show(dag_id="dag_1", task_id="task_1"),
        "run page": show(**run),
        "task instance page": show(**run, task_id="task_1"),
        "report, 30 days": report(30),
        "report, everything": report(DAYS + 1),
        "advise, 14 days": (lambda: advice.advise(uses.read(ledger.database, NOON - 14 * 86400)), 1),
        "init, 30 days": (lambda: suggestions.seen(ledger.database, NOON - 30 * 86400), 1),
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--postgres", action="store_true", help="In place of SQLite.")
    args = parser.parse_args()
    with ExitStack() as stack:
        if args.postgres:
            ledger = Ledger(with_driver(stack.enter_context(Postgres()).new_database()))
        else:
            ledger = Ledger(f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/ledger.db")
        fill(ledger, args.entries)
        if args.postgres:  # As autovacuum would have by then.
            with ledger.database.writing() as connection:
                connection.exec_driver_sql("ANALYZE")
        print(
            f"{args.entries:,} entries over {DAYS} days: {DAGS} DAGs of {TASKS} tasks. Median milliseconds."
        )
        print(f"{'':<20}{'elapsed':>9}{'our CPU':>9}")
        for name, (job, repeats) in jobs(ledger, args.entries).items():
            times = []
            for _ in range(repeats):
                wall, cpu = time.perf_counter(), time.process_time()
                job()
                times.append((time.perf_counter() - wall, time.process_time() - cpu))
            print(
                f"{name:<20}"
                + "".join(f"{1000 * statistics.median(t):>9,.0f}" for t in zip(*times, strict=True))
            )


if __name__ == "__main__":
    main()
