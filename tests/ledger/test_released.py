"""What a released version stored opens whole.

`released/COMMIT.BACKEND.sql` is a dump of a ledger that the commit itself wrote against the sandbox: a settled task,
a top-up, a baseline, a profile, and a window that is still open on the X-Large. The `.outbox.json` beside it is that
window's settlement. From ec8dbef on, every table has rows, and a second window is prepaid on the warehouse LOADING.
Never edit them. Add a pair for each new format.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, func, make_url, select

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import Budget, period_of
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.estimator import Statement
from airflow_dex.core.figures import reused, uses
from airflow_dex.core.figures.bill import ALL, Bill
from airflow_dex.core.figures.changes import compare
from airflow_dex.core.ledger import builds, needs, reading, resizes, schema
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.outbox import Outbox
from airflow_dex.core.reuse.records import Record
from airflow_dex.tools.explore import baselines
from airflow_dex.tools.explore.profile_store import ProfileStore
from airflow_dex.tools.reports import events

RELEASED = Path(__file__).parent / "released"
ORDERS = ("ANALYTICS", "PUBLIC", "ORDERS")
TOP_UP_AS_WRITTEN = {"efb7f17": "600 s", "ec8dbef": "10 min"}


@pytest.fixture(params=TOP_UP_AS_WRITTEN)
def stored(request, ledger_url):
    url = make_url(ledger_url)
    name = f"{request.param}.{url.get_backend_name()}"
    dump = (RELEASED / f"{name}.sql").read_text()
    if url.get_backend_name() == "sqlite":
        with closing(sqlite3.connect(url.database)) as connection:
            connection.executescript(dump)
    else:
        with psycopg.connect(url.set(drivername="postgresql").render_as_string()) as connection:
            connection.execute(dump)
    with create_engine(url, poolclass=NullPool).connect() as connection:
        rows = connection.exec_driver_sql(
            "SELECT kind, billed_seconds, credits FROM dex_entries ORDER BY id"
        ).all()
    ledger = Ledger(url)
    [window] = [each for each in ledger.open_windows() if each.warehouse == "TRANSFORMING_XL"]
    others = [each for each in ledger.open_windows() if each != window]
    outbox = RELEASED / f"{name}.outbox.json"
    yield SimpleNamespace(
        commit=request.param, ledger=ledger, rows=rows, window=window, others=others, outbox=outbox
    )
    ledger.database.engine.dispose()


def test_its_entries_and_budgets(stored):
    ledger = stored.ledger
    entries = list(reading.find(ledger.database))
    assert [(entry["kind"], entry["billed_seconds"], entry["credits"]) for entry in entries] == stored.rows
    assert [(e["detail"]["amount"], e["detail"]["why"]) for e in entries if e["kind"] == "top_up"] == [
        (TOP_UP_AS_WRITTEN[stored.commit], "month end")
    ]
    charged = sum(seconds for _, seconds, _ in stored.rows)
    assert sum(use.seconds for use in uses.read(ledger.database)) == pytest.approx(charged)

    window = stored.window
    [status] = ledger.statuses(window.budgets, window.opened)
    assert (status.budget.limit, status.charged.seconds) == (Amount(5600), pytest.approx(charged))
    held = sum(each.held_until(window.opened) - each.opened + 60 for each in (window, *stored.others))
    assert status.held.seconds == pytest.approx(held)


@pytest.mark.parametrize("pruned", [False, True])
def test_its_history_is_reported_before_and_after_the_migration_even_if_it_was_pruned(
    stored, ledger_url, pruned
):
    database, bill = stored.ledger.database, pytest.approx(sum(credits for *_, credits in stored.rows))

    def reported(by):
        return sum(row["credits"] for row in Bill(database, 4e9).shares(0, None, (by,)))

    assert [reported("dag_id"), reported("account")] == [bill, bill]
    assert compare(Bill(database, 4e9), (-1, 0), (0, None), ALL).credits == bill
    assert events.jumps(database, ALL, (0, None)) == []
    with create_engine(ledger_url, poolclass=NullPool).begin() as connection:
        connection.exec_driver_sql(f"DELETE FROM dex_entries WHERE {pruned}")
    with database.writing():
        pass
    assert [reported("dag_id"), reported("model"), reported("account")] == [bill] * 3


def test_its_open_window_is_settled_from_its_outbox(stored, tmp_path):
    ledger, window = stored.ledger, stored.window
    shutil.copy(stored.outbox, tmp_path / "window.json")
    Outbox(tmp_path).deliver(ledger, window.opened + 5)
    [entry] = reading.find(ledger.database, window_id=window.id)
    assert (entry["kind"], entry["billed_seconds"], ledger.open_windows()) == (
        "settlement",
        pytest.approx(60, abs=1),
        stored.others,
    )


def test_its_open_window_expires_and_its_paid_tail_is_not_refunded(stored):
    ledger, window = stored.ledger, stored.window
    place = f"{window.account}/TRANSFORMING_XS"
    with ledger.transaction(window.opened) as transaction:
        resumed = transaction.timeline(place).cycles[-1].resumed
    ledger.observe(
        place,
        WarehouseSnapshot(
            window.deadline + 1, Pricing(1, 60), up=False, resumed_on=resumed, updated_on=resumed
        ),
    )
    [entry] = list(reading.find(ledger.database))[len(stored.rows) :]
    assert (entry["kind"], entry["billed_seconds"]) == (
        "expiry",
        pytest.approx(window.abandoned_until - window.opened + 60),
    )


def test_its_baseline_and_profile(stored):
    metadata = SimpleNamespace(open=lambda: SimpleNamespace(role="TRANSFORMER"))
    account = SimpleNamespace(name=stored.window.account, metadata=metadata)
    context = SimpleNamespace(database=stored.ledger.database, account=account)
    orders = baselines.load(context, "default").relations[ORDERS]
    assert (orders.rows, [column.name for column in orders.columns]) == (2, ["ID", "STATUS"])
    profile = ProfileStore(context).load([orders])[ORDERS]
    assert (profile.relation, list(profile.columns), list(profile.counts)) == (
        orders,
        ["ID", "STATUS"],
        [("ID",)],
    )


@pytest.mark.parametrize("stored", ["ec8dbef"], indirect=True)
def test_its_other_tables(stored):
    ledger, database, account = stored.ledger, stored.ledger.database, stored.window.account
    with database.reading() as connection:
        added = (schema.publishers, schema.policies, schema.alerts, schema.waiters, schema.reach)
        assert all(
            connection.scalar(select(func.count()).select_from(t))
            for t in schema.metadata.sorted_tables
            if t not in added
        )
        fingerprint = connection.scalar(select(schema.samples.c.fingerprint).filter_by(writes=True))
    [sample] = ledger.history(account, Statement(fingerprint, "", 1))
    [build] = builds.read(database, account, ["table ANALYTICS.PUBLIC.COPIED"]).values()
    assert list(Record.read(build.body).inputs) == ["ANALYTICS.PUBLIC.ORDERS"]
    [saved] = reused.in_span(database, 0, None)
    assert (saved["task_id"], saved["builds"], saved["seconds"]) == (
        "again",
        1,
        pytest.approx(sample.seconds),
    )
    [savings] = Bill(database, 4e9).savings(0, None)
    assert savings.warehouse == "TRANSFORMING_XS"
    assert needs.read(database)["sales", "load"]["snowflake_default"].values["warehouse"] == {
        "TRANSFORMING_XS"
    }
    with resizes.claims_on(database, f"{account}/TRANSFORMING_XS") as claims:
        assert claims == resizes.Claims(1, {"sales/run_1/rebuild": 4})

    total, resets = period_of("month", stored.window.opened, "Europe/Berlin")
    budget = Budget("budgets.sales", Amount(9, "credits"), total, ("sales",), resets, deployment="prod")
    [in_berlin] = ledger.statuses([budget], stored.window.opened)
    of_sales = sum(entry["credits"] for entry in ledger.entries(dag_id="sales"))
    assert (in_berlin.budget.zone, in_berlin.charged.credits) == ("Europe/Berlin", pytest.approx(of_sales))
