"""Leases through the hook, against the sandbox, at AUTO_SUSPEND 600."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.billing import windows
from airflow_dex.core.billing.budgets import period_of
from airflow_dex.core.gate import running
from airflow_dex.core.gate import window as open_window
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings
from airflow_dex.sandbox.wire import app
from tests.cli.test_commands import command  # noqa: F401
from tests.gate.test_budgets import QUERY, refusal, wait
from tests.support.deployment import XL, XS
from tests.support.programs import until
from tests.support.timing import while_running


@pytest.fixture(autouse=True)
def production_settings(dex):
    dex.sandbox.reset(auto_suspend=600, suspend_check=30)


@pytest.fixture
def renewed_each_second(monkeypatch):
    monkeypatch.setattr(open_window, "RENEW_EVERY", 1.0)


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def started(dex, sql):
    return until(lambda: dex.sent(sql))[0]


@pytest.mark.parametrize(("day", "timeout"), [(6120, 3600), ("4h", 3600), (2400, 1799)])
def test_ten_clusters_do_not_shorten_the_timeout(dex, day, timeout):
    dex.admin(f"alter warehouse {XS} set max_cluster_count = 10")
    # A timeout may reach into the next period, so take one that is not about to end.
    per = max(("day", "week", "month"), key=lambda period: period_of(period, time.time())[1])
    dex.policy(budget={"ceiling": "1h"}, budgets={"all": {"limit": day, "per": per}})
    dex.hook().run(wait(1))
    assert dex.sent(wait(1))[0].timeout == pytest.approx(timeout, abs=11)


def test_a_long_ceiling_on_a_large_warehouse_holds_up_nobody(dex):
    dex.policy(budget={"ceiling": "2h", "session_ceiling": "30 credits", "max_wait": 0})
    with while_running(dex.hook(warehouse=XL).run):
        dex.hook().run(QUERY)
        dex.hook(warehouse=XL).run(QUERY)
    assert min(statement.timeout for statement in dex.sent(QUERY)) > 5000
    dex.assert_ledger_equals_meter()


def test_a_lowered_limit_reaches_a_running_statement(dex, pool, renewed_each_second):
    stopped = pool.submit(refusal, dex.hook(budget="1h").run, wait(60))
    started(dex, wait(60))
    dex.policy(budget={"session_ceiling": 604})
    assert (stopped.result().code, stopped.result().budget) == ("killed_at_budget", "budget.session_ceiling")
    assert 602 < dex.billed() < 604.2


def test_a_limit_of_observe_mode_does_not_reach_a_running_statement(dex, pool, renewed_each_second):
    finished = pool.submit(dex.hook(budget="1h").run, wait(4))
    started(dex, wait(4))
    dex.policy(budget={"mode": "observe", "session_ceiling": 1})
    finished.result()
    assert dex.sent(wait(4))[0].error_code is None


def test_observe_mode_charges_an_async_query_past_its_lease_and_nobody_cancels_it(dex, monkeypatch):
    monkeypatch.setattr(windows, "LEASE", 1)
    monkeypatch.setattr(windows, "_LAPSES_AFTER", 0)
    dex.policy(budget={"mode": "observe"})
    hook = dex.hook()
    connection = hook.get_conn()
    connection.cursor().execute_async(wait(6))
    hook._own_gate_context.close()
    time.sleep(2)
    dex.policy(budget={"session_ceiling": 1})
    refusal(dex.hook().run, QUERY)
    assert until(lambda: dex.sent(wait(6))[0].ended) and dex.sent(wait(6))[0].error_code is None
    refusal(dex.hook().run, QUERY)
    connection.close()
    dex.assert_ledger_equals_meter()


def test_a_stop_by_a_timeout_that_a_raised_limit_has_outdated_is_retried(dex, pool):
    dex.policy(budget={"session_ceiling": 604})
    stopped = pool.submit(refusal, dex.hook(budget="1h").run, wait(60))
    started(dex, wait(60))
    dex.policy()
    assert (stopped.result().code, stopped.result().retryable) == ("stopped", True)
    dex.hook().run(wait(4))


@pytest.mark.parametrize("sql", ["create table copy clone t", "create view v as select 1 a", "drop table t"])
def test_a_free_statement_does_not_inherit_a_short_timeout(dex, sql):
    dex.admin("create table t (a int)")
    dex.hook(budget=2).run([wait(0.3), wait(0.05), sql])
    assert (dex.sent(wait(0.05))[0].timeout, dex.sent(sql)[0].timeout) == (1, 172_800)


def away(*_, **__):
    raise DexRefusal("ledger_unreachable", "The ledger is away.")


def test_without_the_ledger_statements_go_on_for_the_grace(dex, monkeypatch, renewed_each_second):
    monkeypatch.setattr(running, "GRACE", 4)
    monkeypatch.setattr(Ledger, "renew", away)
    cursor = dex.cursor(budget="1h")
    cursor.execute(wait(1.5)).execute(wait(1))
    stopped = refusal(cursor.execute, wait(60))
    assert (stopped.code, stopped.retryable, dex.sent(wait(60))[0].error_code) == (
        "ledger_unreachable",
        True,
        604,
    )


def test_a_ledger_that_hangs_does_not_delay_a_cancel(dex, monkeypatch, renewed_each_second):
    renew = Ledger.renew
    monkeypatch.setattr(Ledger, "renew", lambda *arguments: time.sleep(5) or renew(*arguments))
    refusal(dex.hook(budget=3).run, "; ".join([wait(2.5)] * 5), split_statements=False)
    batch = dex.sent(f"{wait(2.5)}; ")[0]
    assert (batch.error_code, len(dex.sent(wait(2.5)))) == (604, 3)  # The batch, and two of its statements.


def kill_a_worker_in(dex, sql):
    script = f"from airflow_dex.hooks.snowflake import *; DexSnowflakeHook(access='write', budget='2h').run({sql!r})"
    with subprocess.Popen([sys.executable, "-c", script]) as worker:
        started(dex, sql)
        worker.kill()


def test_a_dead_workers_statement_is_aborted_and_its_window_charged_on_proof(dex, monkeypatch):
    monkeypatch.setattr(app, "DETACHED_AFTER", 2)
    kill_a_worker_in(dex, wait(600))
    dex.hook(warehouse=XL).run(QUERY)
    until(lambda: dex.sent(wait(600))[0].error_code == 604)
    assert dex.billed() == 0  # Its lease has not lapsed, so nobody has looked.

    for kind in (windows.Window, windows.Outline):
        monkeypatch.setattr(kind, "has_lapsed", lambda window, now: window.place.endswith(f"/{XS}"))
    dex.hook(warehouse=XL).run(QUERY)
    assert [entry["code"] for entry in dex.entries(kind="expiry")] == ["seen_ended"]
    dex.assert_ledger_equals_meter()


def test_an_async_query_is_not_taken_for_a_dead_workers(dex, monkeypatch):
    monkeypatch.setattr(app, "DETACHED_AFTER", 0.5)
    cursor = dex.cursor()
    cursor.execute_async(wait(2))
    cursor.connection.cursor().execute(QUERY)
    assert until(lambda: dex.sent(wait(2))[0].ended) and dex.sent(wait(2))[0].error_code is None


@pytest.mark.parametrize(
    ("mode", "given", "sql", "value"),
    [
        ("enforce", {}, [], "true"),
        ("observe", {}, [], "false"),
        ("enforce", {"abort_detached_query": False}, [], "false"),
        ("enforce", {}, ["alter session set abort_detached_query = false"], "false"),
    ],
)
def test_the_tasks_own_abort_setting_stands(dex, mode, given, sql, value):
    dex.policy(budget={"mode": mode})
    cursor = dex.cursor(session_parameters=given)
    for statement in (*sql, QUERY, "show parameters like 'abort_detached_query'"):
        cursor.execute(statement)
    [window] = settings.ledger().open_windows()
    assert (cursor.fetchone()[1], window.aborts_detached) == (value, value == "true")


def test_release_cancels_and_charges_a_window(dex, command, pool):  # noqa: F811
    dex.admin(
        "create table t (a int)", "create warehouse peek", "use warehouse peek", "insert into t values (1)"
    )
    cursor = dex.cursor(budget="1h").execute("begin").execute("delete from t")
    stopped = pool.submit(refusal, cursor.execute, wait(60))
    started(dex, wait(60))
    [window] = command("status", "--json")[1]["open_windows"]
    assert command("ledger", "release", "nothing", "--json")[1]["code"] == "bad_argument"

    status, released = command("ledger", "release", window["id"][:8], "--json")
    assert (window["hold"], status, released["billed_seconds"]) == ("leased", 0, pytest.approx(603, abs=3))
    assert (stopped.result().code, "ledger release" in stopped.result().message) == ("stopped", True)
    cursor.execute("drop table if exists staging").connection.close()
    assert dex.peek("select * from t") == [(1,)]
    dex.assert_ledger_equals_meter()


def test_a_statement_that_fails_by_itself_is_not_taken_for_a_stop(dex):
    with pytest.raises(ProgrammingError):
        dex.hook().run("select * from missing")
    assert [entry["status"] for entry in dex.entries()] == ["failed"]
