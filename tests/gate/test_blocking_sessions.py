"""A statement that waits for a lock ends the session that holds it, if that is of a try that has surely ended."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.gate import running
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.processes import KnownProcesses
from tests.support.deployment import XS
from tests.support.windows import PRICING

TABLE = "create table t as select 1 id, 2 b"
KILLED = """
import os, signal
from airflow_dex.hooks.snowflake import DexSnowflakeHook
cursor = DexSnowflakeHook(access="write").get_cursor()
cursor.execute("begin")
cursor.execute("delete from t")
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def a_table(dex, monkeypatch):
    dex.admin(TABLE)
    monkeypatch.setattr(running, "_FIRST_LOOK", 0.2)


@pytest.mark.parametrize("reading", ["allowed", "denied"])
def test_the_lock_of_a_killed_process_is_freed(dex, reading):
    dex.sandbox.reset(readings={"abort_session": reading})
    dex.admin(TABLE)
    subprocess.run([sys.executable, "-c", KILLED], check=False)
    dex.hook().run("update t set id = 2")
    assert (dex.peek("select id from t"), len(dex.sent("system$abort_session"))) == ([(2,)], 1)
    assert len(dex.sent("system$abort_transaction")) == (reading == "denied")


def holding_a_lock(dex, process, task_key=None, *, lapsed=True, settled=False, **more):
    """Leave an open transaction, and a window that says whose it is."""
    connection = dex.sandbox.connect(user="AIRFLOW")
    dex.closing.callback(connection.close)
    for sql in (f"use warehouse {XS}", "begin", "delete from t"):
        connection.cursor().execute(sql)
    now, ledger = dex.sent("delete from t")[0].started, settings.ledger()
    window = Window(
        "theirs", task_key or TaskKey(), "AWS_US_WEST_2.SANDBOX1", "ELSEWHERE", now - 100, now + 900, PRICING
    )
    window = replace(window, sessions=(connection.session_id,), process=process, renewed=now - 100)
    window = replace(
        window, **{"aborts_detached": True, "lease_until": now + (-40 if lapsed else 600), **more}
    )
    ledger.reserve(WindowRequest(window, now - 100, 0), WarehouseSnapshot(now - 100, PRICING, up=False))
    with ledger.transaction(now) as transaction:
        transaction.open(window)
    if settled:
        ledger.expire({window.id: now}, now, "seen_ended")


def gone_from_this_machine():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
        return f"{KnownProcesses().own.rpartition('/')[0]}/{process.pid}"


def gets_the_lock(dex, sql="update t set id = 2", **options):
    try:
        dex.hook(**options).run(["alter session set lock_timeout = 3", sql])
    except Exception as error:
        assert "LOCK_TIMEOUT" in str(error)
        return False
    return True


@pytest.mark.parametrize("sql", ["update t set id = 2", "truncate table t", "alter table t drop column b"])
def test_any_statement_frees_the_lock_of_a_window_that_has_been_charged(dex, sql):
    holding_a_lock(dex, gone_from_this_machine(), settled=True)
    dex.policy(budget={"ceiling": None})
    assert gets_the_lock(dex, sql)


@pytest.mark.parametrize(
    "why", ["running", "only lapsed", "observed", "async", "not ours", "waiter observes"]
)
def test_a_session_is_left_alone(dex, why):
    process = {"running": KnownProcesses().own, "only lapsed": f"/elsewhere/{os.getpid()}"}.get(why)
    more = {
        "observed": {"only_observed": True},
        "async": {"aborts_detached": False},
        "not ours": {"sessions": (7,)},
    }
    holding_a_lock(dex, process or gone_from_this_machine(), **more.get(why, {}))
    dex.policy(budget={"mode": "observe"} if why == "waiter observes" else {})
    assert (gets_the_lock(dex), dex.sent("system$abort"), dex.sent("system$cancel")) == (False, [], [])
    assert bool(dex.sent("show transactions")) == (why != "waiter observes")


@pytest.mark.parametrize(
    ("airflow", "lapsed", "is_ended"), [("this", True, True), ("this", False, False), ("other", True, False)]
)
def test_airflow_tells_that_a_try_on_another_machine_has_ended(dex, airflow, lapsed, is_ended):
    failed = dex.run("task(lambda n: 1 / 0, task_id='t').expand(n=[0])", dag_id=f"failed_{airflow}_{lapsed}")
    ours = KnownProcesses(ti=True).own.partition("/")[0]
    task_key = TaskKey(f"failed_{airflow}_{lapsed}", failed["run_id"], "t", 0, 1)
    holding_a_lock(dex, f"{ours if airflow == 'this' else airflow}/elsewhere/1", task_key, lapsed=lapsed)
    run = dex.run(
        "Sql(task_id='t', sql=['alter session set lock_timeout = 3', 'update t set id = 2'], access='write')"
    )
    assert (run["run_state"] == "success", bool(dex.sent("system$abort"))) == (is_ended, is_ended)
