"""What the gate takes Snowflake to do, where Snowflake's docs do not say. See docs/testing.md."""

import time
from contextlib import closing, suppress

import pytest
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from snowflake.connector.errors import Error, ProgrammingError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.snowflake.control import Control
from tests.support.deployment import TPCH
from tests.support.programs import until

QUERY = f"select sum(o_totalprice) from {TPCH}.orders where o_comment <> '{time.time()}'"


def session(timeout=15):
    """Past the gate, so with a short timeout of its own."""
    return SnowflakeHook(session_parameters={"STATEMENT_TIMEOUT_IN_SECONDS": timeout}).get_conn()


@pytest.fixture
def control(account):
    with closing(Control(session)) as control:
        yield control


@pytest.fixture
def cursor(account):
    with closing(session()) as connection:
        yield connection.cursor()


@pytest.fixture
def asleep(account, control):
    """Suspends the warehouse, and gives a way to look at it."""
    with suppress(ProgrammingError):
        control.rows(f"alter warehouse {account.warehouse} suspend")
    until(lambda: control.warehouse(account.warehouse)["state"] == "SUSPENDED", every=0.5)
    return lambda: control.warehouse(account.warehouse)


def test_a_gated_read_is_charged_for_its_resume(account, asleep):
    assert account.hook("read").get_first(QUERY)[0] > 0
    assert account.billed(account.warehouse) >= max(60, asleep()["auto_suspend"])


def test_what_the_gate_calls_free_wakes_no_warehouse(control, cursor, asleep):
    before = asleep()
    control.account()
    assert control.planned_bytes(QUERY, None, None) > 0
    for sql in (
        "alter session set query_tag = 'x'",
        f"use schema {TPCH}",
        "describe table orders",
        "begin",
        "commit",
    ):
        cursor.execute(sql)
    assert control.cancel(cursor.connection.session_id)
    assert control.abort(cursor.connection.session_id)
    assert (asleep()["state"], asleep()["resumed_on"]) == ("SUSPENDED", before["resumed_on"])


def test_resumed_on_and_updated_on_date_a_cycle(account, control, cursor, asleep):
    sent = control.account().time
    cursor.execute("select system$wait(1), count(*) from " + TPCH + ".region where random() <> 0")
    answered, resumed = control.account().time, asleep()["resumed_on"]
    assert sent - 0.5 <= resumed.timestamp() <= min(answered, sent + 5)
    control.rows(f"alter warehouse {account.warehouse} suspend")
    until(lambda: asleep()["state"] == "SUSPENDED", every=0.5)
    assert asleep()["resumed_on"] == resumed
    assert answered - 0.5 <= asleep()["updated_on"].timestamp() <= control.account().time + 0.5


@pytest.mark.parametrize(
    "sql", ["call system$wait(15)", "execute immediate $$ begin " + "call system$wait(1.5); " * 9 + "end $$"]
)
def test_the_timeout_bounds_a_whole_statement_or_block(account, sql):
    with (
        closing(session(timeout=2)) as connection,
        pytest.raises(ProgrammingError, match="timeout of 2 second"),
    ):
        connection.cursor().execute(sql)


def test_the_server_stops_a_runaway_before_the_watchdog_has_to(account):
    with pytest.raises(DexRefusal, match="killed_at_budget"):
        account.hook(budget=2).run("call system$wait(15)")
    assert account.entries(kind="settlement")[0]["statement_seconds"] < 3


@pytest.mark.parametrize("end", ["cancel", "abort"])
def test_another_session_of_the_user_can_follow_and_end_a_query(control, cursor, end):
    query_id = cursor.execute_async("call system$wait(14)")["queryId"]
    assert control.still_running(query_id)
    assert getattr(control, end)(cursor.connection.session_id)
    until(lambda: not control.still_running(query_id), seconds=10, every=0.3)
    with pytest.raises(Error):
        control.open().get_query_status_throw_if_error(query_id)


def test_setting_the_timeout_does_not_commit_a_transaction(cursor):
    for sql in ("create temporary table dex_live (id int)", "begin", "insert into dex_live values (1)"):
        cursor.execute(sql)
    cursor.execute("alter session set statement_timeout_in_seconds = 14").execute("rollback")
    assert cursor.execute("select * from dex_live").fetchall() == []


def test_writes_have_plans_and_views_expand(control):
    control.rows("create temporary table dex_live (id int)")
    control.rows(f"create temporary view dex_live_view as select o_custkey as id from {TPCH}.orders")
    for sql in (
        "select sum(id) from dex_live_view",
        "create temporary table dex_live_copy as select * from dex_live_view",
        "merge into dex_live t using dex_live_view v on t.id = v.id when not matched then insert values (v.id)",
    ):
        assert control.planned_bytes(sql, None, None) > 0, sql
