"""Each test runs on SQLite, and on Postgres with each driver."""

import multiprocessing
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import NullPool, create_engine, inspect

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import Budget, period_of
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.figures.bill import Bill
from airflow_dex.core.ledger import reading, resizes, schema
from airflow_dex.core.ledger.database import upgrade
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.outbox import Outbox
from airflow_dex.exceptions import DexRefusal
from tests.ledger.test_zones import local
from tests.support import ROOT
from tests.support.postgres import Postgres, with_driver
from tests.support.windows import NOON, PRICING, day, reserve, settle, settlement


def charges(ledger):
    return [(entry["kind"], round(entry["billed_seconds"])) for entry in reading.find(ledger.database)]


def test_the_migrations_build_the_schema(ledger):
    assert ScriptDirectory(ROOT / "airflow_dex/core/ledger/migrations").get_current_head() == schema.REVISION
    with ledger.database.writing() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


def test_a_ledger_of_the_first_format_opens_whole(ledger_url):
    window = (
        '{"id":"w","work":{"dag_id":"dag","run_id":"run","task_id":"t","map_index":-1,"try_number":1,"node":"","own_total":""},'
        '"account":"A","warehouse":"W","opened":1800014400.0,"deadline":1800014440.0,"terms":{"rate":1.0,"tail":60.0,"clusters":1},'
        '"budgets":[],"may_wake":true,"joined":null,"sessions":[7]}'
    )
    with create_engine(ledger_url, poolclass=NullPool).begin() as connection:
        upgrade(connection, "0001")
        connection.execute(schema.windows.insert().values(id="w", body=window))
        for name in ("resize/W", "default"):
            connection.execute(
                schema.baselines.insert().values(account="A", name=name, taken_at=1, body=name)
            )
    ledger = Ledger(ledger_url)
    [window] = ledger.open_windows()
    assert settle(ledger, window, 10) == pytest.approx(70)
    with ledger.database.reading() as connection:
        assert connection.execute(schema.resizes.select()).all() == [("A/W", "resize/W")]
        assert connection.execute(schema.baselines.select()).all() == [("A", "default", 1, "default")]


def test_a_read_creates_nothing_and_finds_the_ledger_once_it_exists(ledger, ledger_url, tmp_path):
    ledger.database.connect_ahead()
    assert (ledger.entries(), ledger.open_windows(), charges(ledger)) == ([], [], [])
    assert [status.left for status in ledger.statuses([day(500), local(500)], NOON)] == [500, 500]
    assert Bill(ledger.database, NOON).shares(0, None, ("dag_id",)) == []
    assert list(tmp_path.iterdir()) == []
    assert inspect(create_engine(ledger_url, poolclass=NullPool)).get_table_names() == []
    assert ledger.open_windows() == []
    window = reserve(Ledger(ledger_url), day(500)).window
    assert ledger.open_windows() == [window]


def test_claims_on_a_size_are_stored_for_as_long_as_anybody_holds_one(ledger):
    for holder, size in (("a", 4), ("b", 2)):
        with resizes.claims_on(ledger.database, "A/W") as claims:
            claims.original, claims.sizes[holder] = 1, size
    with resizes.claims_on(ledger.database, "A/W") as claims:
        assert (claims, claims.wanted) == (resizes.Claims(1, {"a": 4, "b": 2}), 4)
        claims.sizes.clear()
    with resizes.claims_on(ledger.database, "A/W") as claims:
        assert claims == resizes.Claims()


def test_a_newer_ledger_is_refused(ledger, ledger_url):
    with ledger.database.writing() as connection:
        connection.exec_driver_sql(f"update {schema.VERSION_TABLE} set version_num = '9999'")
    with pytest.raises(DexRefusal, match=r"ledger_too_new.*Upgrade") as refusal:
        Ledger(ledger_url).open_windows()
    assert refusal.value.retryable


def test_windows_on_one_warehouse_hold_their_time_once(ledger):
    assert [reserve(ledger, day(150)).answer for _ in range(3)] == ["granted"] * 3
    assert reserve(ledger, day(150), warehouse="OTHER").answer == "held"
    assert ledger.statuses([day(150)], NOON)[0].held.seconds == 100


def test_settling_twice_charges_once(ledger):
    window = reserve(ledger, day(500)).window
    assert settle(ledger, window, 10) == settle(ledger, window, 10) == pytest.approx(70)
    assert charges(ledger) == [("settlement", 70)]


def test_an_expired_window_is_charged_in_full_until_the_truth_arrives(ledger):
    window = reserve(ledger, day(500)).window
    assert reserve(ledger, day(100), now=NOON + 41, warehouse="OTHER").answer == "spent"
    assert charges(ledger) == [("expiry", 100)]
    assert settle(ledger, window, 10, NOON + 50) == settle(ledger, window, 10, NOON + 51) == pytest.approx(70)
    assert charges(ledger) == [("expiry", 100), ("correction", -30)]


@pytest.mark.parametrize(("every", "charged"), [(10, 100), (25, 95), (40, 70)])
def test_uptime_that_others_cause_after_a_tail_is_charged_for_one_suspend_check_at_most(
    ledger, every, charged
):
    window = reserve(ledger, day(500)).window
    settle(ledger, window, 10)
    for at in range(70 + every, 1000, every):
        ledger.observe(window.place, WarehouseSnapshot(NOON + at, PRICING, up=True, resumed_on=NOON + 0.01))
    assert ledger.statuses([day(500)], NOON)[0].charged.seconds == pytest.approx(charged, abs=0.1)


def test_a_settlement_gives_the_standings_that_a_new_look_does(ledger):
    month = period_of("month", NOON)[0]
    budgets = (day(500), *(Budget(name, Amount(500), month, (name,)) for name in ("*", "sales", "other")))
    settle(ledger, reserve(ledger, day(500), now=NOON - 3600, dag_id="other").window, 5)
    window = replace(reserve(ledger, day(500), dag_id="sales").window, budgets=budgets)
    _, statuses = ledger.settle(settlement(window, 10), NOON + 11)
    assert [round(status.charged.seconds) for status in statuses] == [135, 135, 70, 65]
    assert statuses == ledger.statuses(budgets, NOON + 11)


def test_names_stay_text(ledger):
    name = "it's; %s ? %(x)s \\ \\' :a $1 \u00e9--"
    settle(ledger, reserve(ledger, day(500), dag_id=name, warehouse=name).window, 10)
    assert [(entry["dag_id"], entry["warehouse"]) for entry in reading.find(ledger.database)] == [
        (name, name)
    ]


def test_a_transaction_that_fails_leaves_nothing_and_frees_the_lock(ledger, ledger_url):
    window = reserve(ledger, day(500)).window
    with pytest.raises(KeyboardInterrupt), ledger.transaction(NOON) as transaction:
        transaction.expire(window, window.deadline, "released")
        assert len(transaction.entries_of(window.id)) == 1
        raise KeyboardInterrupt
    assert settle(Ledger(ledger_url), window, 10) == pytest.approx(70)
    assert charges(ledger) == [("settlement", 70)]


def test_a_window_that_was_granted_survives_a_crash_of_postgres(postgres, driver):
    with Postgres("-c wal_writer_delay=10s -c bgwriter_delay=10s") as server:
        url = with_driver(server.new_database(), driver)
        window = reserve(Ledger(url), day(500)).window
        server.stop("immediate")
        server.start()
        ledger = Ledger(url)
        assert ledger.open_windows() == [window]
        assert settle(ledger, window, 10) == pytest.approx(70)


def test_a_window_counts_in_the_period_in_which_it_opened(ledger):
    evening = NOON + 43_190
    settle(ledger, reserve(ledger, day(500), now=evening).window, 30)
    today, tomorrow = ledger.statuses([day(500), day(500, NOON + 86_400)], evening + 99)
    assert (today.charged.seconds, tomorrow.charged.seconds) == (pytest.approx(90), 0)


def test_a_budget_added_later_counts_what_its_dags_have_spent(ledger):
    for hour, dag_id in enumerate(["finance_a", "sales", "finance_b"]):
        settle(ledger, reserve(ledger, day(500), now=NOON + hour * 3600, dag_id=dag_id).window, 10)
    finance = Budget("budgets.finance", Amount(500), period_of("month", NOON)[0], ("finance_*",))
    assert ledger.statuses([finance], NOON)[0].charged.seconds == pytest.approx(140)


def test_a_window_that_fits_is_granted_while_another_waits(ledger):
    reserve(ledger, day(150))
    assert [reserve(ledger, day(150), warehouse=name).answer for name in ("OTHER", "W")] == [
        "held",
        "granted",
    ]


def test_the_outbox_delivers_once_and_skips_a_damaged_file(ledger, tmp_path):
    outbox = Outbox(tmp_path / "outbox")
    outbox.keep(settlement(reserve(ledger, day(500)).window, 10))
    (tmp_path / "outbox" / "0.json").write_text("{")
    for _ in range(2):
        outbox.deliver(ledger, NOON + 20)
    assert charges(ledger) == [("settlement", 70)]
    assert [path.name for path in (tmp_path / "outbox").iterdir()] == ["0.json"]


def race(url, number, start, results):
    start.wait()
    try:
        ledger, admitted = Ledger(url), 0
        for attempt in range(6):
            decision = reserve(ledger, day(5000), warehouse=f"W{number}_{attempt}")
            if decision.answer == "granted":
                admitted += 1
                settle(ledger, decision.window, 39.98, NOON)
        results.put(admitted)
    except Exception as error:
        results.put(repr(error))


def test_32_processes_race_to_create_the_schema_and_for_one_budget(ledger, ledger_url):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "psycopg", "alembic.command"])
    start, results = context.Barrier(32), context.Queue()
    processes = [context.Process(target=race, args=(ledger_url, n, start, results)) for n in range(32)]
    for process in processes:
        process.start()
    admitted = [results.get(timeout=120) for _ in processes]
    for process in processes:
        process.join()
    assert [result for result in admitted if isinstance(result, str)] == []
    assert sum(admitted) == 50
    assert 4990 < ledger.statuses([day(5000)], NOON)[0].charged.seconds <= 5000
