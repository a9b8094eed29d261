"""A ledger that is silent, locked or full. Without its deadline, each of these calls would hang."""

import gc
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from unittest import mock

import pytest
from sqlalchemy import NullPool, create_engine, func, make_url, select, text

from airflow_dex.core.ledger import builds, connections, database, reading, schema, zones
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import postgres_login, settings
from tests.ledger.relay import Relay
from tests.ledger.test_zones import local
from tests.support.postgres import Postgres, with_driver
from tests.support.windows import NOON, day, reserve, settle

pytestmark = pytest.mark.timeout(180)

KEY = builds.Key("A", "key")


def hasty(url, deadline=1):
    with mock.patch.object(database, "DEADLINE", deadline):
        return Ledger(url)


def refused(call, *arguments):
    with pytest.raises(DexRefusal) as refusal:
        call(*arguments)
    assert (refusal.value.code, refusal.value.retryable) == ("ledger_unreachable", True)
    return refusal.value.message


def at_once(call, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(call, arguments))


def wait_until(condition):
    while not condition():
        time.sleep(0.05)


def ask(url, sql):
    with create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
        result = connection.execute(text(sql))
        return result.scalar() if result.returns_rows else None


def test_a_call_ends_at_whichever_round_trip_the_server_goes_silent(postgres_url, relay):
    reserve(Ledger(relay.url), day(500))
    last = max(number for number, request in enumerate(relay.requests) if b"COMMIT" in request)
    assert last > 5  # The login, SQLAlchemy's own queries, the format, the lock and the commit.

    def silent_from(number):
        with Relay(postgres_url) as each:
            each.silent_from = number
            refused(reserve, hasty(each.url, 2), day(500))

    at_once(silent_from, range(last + 1))
    assert len(Ledger(postgres_url).open_windows()) == 1


def test_a_login_that_hangs_before_it_has_a_socket_ends(postgres_url, monkeypatch):
    """As when the host's name cannot be looked up."""
    ledger, over = hasty(postgres_url), threading.Event()
    connect = ledger.database.engine.dialect.connect
    monkeypatch.setattr(ledger.database.engine.dialect, "connect", lambda **to: over.wait() and connect(**to))
    assert "did not answer within 1 s" in refused(ledger.open_windows)
    over.set()


def test_a_missed_write_cannot_commit_after_a_later_one(postgres_url, relay):
    relay.silent_at = b"COMMIT"
    refused(builds.keep, hasty(relay.url, 3).database, KEY, "", NOON, "missed")
    later = Ledger(postgres_url).database
    builds.keep(later, KEY, "", NOON, "later")
    relay.resume()
    relay.wait_until_all_have_closed()
    assert builds.read(later, "A", ["key"])["key"].body == "later"


def test_16_threads_and_the_next_calls_share_one_deadline(relay):
    ledger = hasty(relay.url, 4)
    relay.go_silent()
    at_once(lambda _: [refused(reserve, ledger, day(500)) for _ in range(3)], range(16))
    assert relay.logins <= 2 * connections.MOST_CALLS


def test_calls_succeed_again_once_the_server_answers(relay):
    ledger = hasty(relay.url)
    relay.go_silent()
    refused(ledger.open_windows)
    relay.resume()

    def answers():
        try:
            return ledger.open_windows() == []
        except DexRefusal:
            return False

    wait_until(answers)


def test_a_new_time_zone_is_summed_without_the_lock_and_misses_no_entry(postgres_url, monkeypatch):
    ledger, sum_entries = Ledger(postgres_url), zones.sum_entries
    settle(ledger, reserve(ledger, day(500)).window, 10)

    def while_another_task_settles(*arguments):
        found = sum_entries(*arguments)
        settle(ledger, reserve(ledger, day(500), warehouse="OTHER").window, 20)
        return found

    monkeypatch.setattr(zones, "sum_entries", while_another_task_settles)
    decision = reserve(ledger, local(500), now=NOON + 30, warehouse="THIRD")
    assert decision.statuses[0].charged.seconds == pytest.approx(70 + 80)


def test_a_worker_that_freezes_with_the_lock_loses_it_before_others_miss_their_deadline(postgres_url):
    with (
        pytest.raises(DexRefusal, match="ledger_unreachable"),
        Ledger(postgres_url).transaction(NOON) as frozen,
    ):
        window = reserve(Ledger(postgres_url), day(500)).window
        frozen.open(replace(window, id="frozen"))
    assert Ledger(postgres_url).open_windows() == [window]


def test_a_worker_that_freezes_in_the_middle_of_a_large_answer_loses_the_lock_too(postgres_url, relay):
    def freeze():
        with Ledger(relay.url).database.transaction(patient=True) as batch:
            batch.flush()
            relay.takes_replies = False
            batch.read(select(func.repeat("x", 30_000_000)))

    with ThreadPoolExecutor() as pool:
        frozen = pool.submit(refused, freeze)
        relay.is_holding.wait()
        try:
            assert reserve(Ledger(postgres_url), day(500)).answer == "granted"
        finally:
            relay.resume()
        frozen.result()


def test_the_wait_for_sqlites_lock_ends(tmp_path):
    url = f"sqlite:///{tmp_path}/ledger.db"
    window = reserve(Ledger(url), day(500)).window
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        ledger = hasty(url, 2)
        assert "locked" in refused(settle, ledger, window, 10)
        assert "did not answer" in refused(settle, ledger, window, 10)
    assert settle(Ledger(url), window, 10) == pytest.approx(70)


def test_a_report_may_take_longer_than_the_deadline(postgres_url):
    with hasty(postgres_url, 3).database.reading() as connection:
        assert connection.scalar(text("SELECT 1 FROM pg_sleep(5)")) == 1


def test_a_report_ends_when_the_server_goes_silent(relay):
    relay.silent_at = b"dex_entries"
    assert "did not answer" in refused(list, reading.find(hasty(relay.url, 2).database))


def test_a_report_ends_when_only_its_own_connection_goes_silent(relay):
    relay.loses_answer_to = b"dex_entries"
    assert "did not answer" in refused(list, reading.find(hasty(relay.url, 2).database))


def test_a_report_may_dwell_on_its_rows(postgres_url):
    with hasty(postgres_url, 2).database.reading() as connection:
        connection.scalar(text("SELECT 1"))
        time.sleep(6)
        assert connection.scalar(text("SELECT 2")) == 2


def test_a_task_waits_for_a_migration_that_takes_longer_than_the_deadline(postgres, monkeypatch):
    url, upgrade, has_begun = with_driver(postgres.new_database()), database.upgrade, threading.Event()

    def slowly(connection):
        has_begun.set()
        connection.execute(text("SELECT pg_sleep(7)"))
        upgrade(connection)

    monkeypatch.setattr(database, "upgrade", slowly)
    first, second = hasty(url, 5), hasty(url, 5)
    with ThreadPoolExecutor() as pool:
        migrating = pool.submit(reserve, first, day(500))
        has_begun.wait()
        assert [reserve(second, day(500)).answer, migrating.result().answer] == ["granted"] * 2


def test_no_task_waits_while_past_days_are_summed(postgres_url):
    with Ledger(postgres_url).database.summing() as batch:
        batch.insert(schema.claims, {"key": "key", "at": 0})
        batch.flush()
        assert reserve(Ledger(postgres_url), day(500)).answer == "granted"


def test_40_tasks_that_overlap_need_only_20_connections(postgres):
    """No task ends before all have been admitted, so they outlast any wait."""
    all_admitted = threading.Barrier(40, timeout=90)

    def task(number):
        ledger = Ledger(with_driver(uri, ("psycopg", "psycopg2")[number % 2]))
        try:
            window = reserve(ledger, day(10_000), warehouse=f"W{number}").window
        finally:
            all_admitted.wait()
        return settle(ledger, window, 10)

    with Postgres("-c fsync=off -c max_connections=20") as server:
        uri = server.new_database()
        assert at_once(task, range(40)) == [pytest.approx(70)] * 40


@pytest.mark.parametrize("limited", ["ROLE", "DATABASE"])
def test_a_connection_limit_is_waited_for(postgres_url, relay, limited):
    name = make_url(postgres_url).database
    ask(postgres_url, f"CREATE ROLE {name} LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}")
    ask(postgres_url, f"ALTER {limited} {name} CONNECTION LIMIT 0")
    url = make_url(relay.url).set(username=name)
    assert "too many connections" in refused(hasty(url).open_windows)
    with ThreadPoolExecutor() as pool:
        before, waiting = relay.logins, pool.submit(reserve, Ledger(url), day(500))
        wait_until(lambda: relay.logins > before + 2 or waiting.done())
        ask(postgres_url, f"ALTER {limited} {name} CONNECTION LIMIT -1")
        assert waiting.result().answer == "granted"


def test_a_process_uses_three_connections_at_most_and_none_when_idle(relay):
    ledger, most = Ledger(relay.url), []

    def call(_):
        with ledger.database.looking_up() as batch:
            batch.read(select(func.pg_sleep(0.05)))
            most.append(ledger.database.engine.pool.checkedout())

    at_once(call, range(16))
    assert max(most) <= 3
    relay.wait_until_all_have_closed()


def test_a_ledger_that_is_discarded_closes_its_connections(relay):
    gc.disable()
    try:
        Ledger(relay.url).open_windows()
        relay.wait_until_all_have_closed()
    finally:
        gc.enable()


@pytest.mark.parametrize("mode", ["enforce", "observe"])
class TestATaskOfFourSeconds:
    SQL = "select system$wait(4) from snowflake_sample_data.tpch_sf1.region limit 1"

    @pytest.fixture(autouse=True)
    def through_the_relay(self, dex, relay, driver, mode, monkeypatch):
        dex.policy(budget={"mode": mode})
        dex.use_ledger(relay.url.replace(f"+{driver}", ""))
        monkeypatch.setattr(postgres_login, "find_spec", lambda name: name == driver)

    def test_with_a_ledger_that_is_silent_from_the_start(self, dex, relay, mode, monkeypatch):
        monkeypatch.setattr(database, "DEADLINE", 1)
        relay.go_silent()
        if mode == "enforce":
            refused(dex.hook().run, self.SQL)
        else:
            dex.hook().run(self.SQL)
        assert len(dex.sent("system$wait")) == (0 if mode == "enforce" else 1)

    def test_with_a_ledger_that_goes_silent_midway(self, dex, relay, postgres_url, monkeypatch):
        monkeypatch.setattr(database, "DEADLINE", 5)
        with ThreadPoolExecutor() as pool, ExitStack() as stack:
            stack.callback(relay.resume)
            task = pool.submit(dex.hook().run, self.SQL)
            wait_until(lambda: dex.sent("system$wait") or task.done())
            relay.go_silent()
            task.result(timeout=120)
        dex.use_ledger(make_url(postgres_url).set(drivername="postgresql").render_as_string())
        assert dex.entries(kind="settlement") == []
        settings.outbox().deliver(settings.ledger(), time.time())
        assert len(dex.entries(kind="settlement")) == 1
        dex.assert_ledger_equals_meter()
