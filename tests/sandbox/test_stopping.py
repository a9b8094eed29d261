import os
import subprocess
import sys

import pytest

from airflow_dex.sandbox.wire import replies
from tests.sandbox.support import ENDLESS, XS, ended, fails, record, start
from tests.support.programs import until

WORK = pytest.mark.parametrize("work", [ENDLESS, "select system$wait(1, 'HOURS')"], ids=["duckdb", "wait"])
ONE_SECOND = "alter session set statement_timeout_in_seconds = 1"


@WORK
def test_the_timeout_stops_a_statement(sandbox, sql, work):
    with fails(630, r"timeout of 1 second\(s\)"):
        sql(ONE_SECOND, work)
    last = sandbox.statements()[-1]
    assert (last.timeout, last.error_code) == (1, 630)
    assert last.ended - last.started >= 0.99
    assert sql("alter session unset statement_timeout_in_seconds", "select 1") == [(1,)]


@pytest.mark.parametrize(
    ("session", "warehouse", "in_force"),
    [(None, None, 172800), (0, None, 604800), (5, 9, 5), (9, 5, 5), (0, 5, 5), (5, 0, 5), (None, 7, 7)],
)
def test_the_lower_non_zero_timeout_applies(sandbox, sql, session, warehouse, in_force):
    for owner, value in (("session", session), (f"warehouse {XS}", warehouse)):
        if value is not None:
            sql(f"alter {owner} set statement_timeout_in_seconds = {value}")
    sql("select 1")
    assert sandbox.statements()[-1].timeout == in_force


def test_a_request_can_set_its_tag_but_not_its_timeout(sandbox, connection):
    parameters = {"STATEMENT_TIMEOUT_IN_SECONDS": 1, "QUERY_TAG": "mine"}
    connection.cursor().execute("select 1", _statement_params=parameters)
    assert [(each.timeout, each.query_tag) for each in sandbox.statements()] == [(172800, "mine")]


@WORK
@pytest.mark.parametrize(
    "cancel",
    [
        "system$cancel_query('{query}')",
        "system$cancel_all_queries({session})",
        "system$abort_session({session})",
    ],
)
def test_another_session_can_cancel(sandbox, connection, other, work, cancel):
    query_id = start(sandbox, connection, work)
    other("select " + cancel.format(query=query_id, session=connection.session_id))
    assert ended(sandbox, query_id).error_code == 604


def test_the_connectors_own_timer_cancels(connection):
    with fails(604):
        connection.cursor().execute(ENDLESS, timeout=1)


def test_aborting_a_session_rolls_it_back_and_ends_it(connection, sql, other):
    sql("create table t as select 1 a", "begin", "delete from t")
    other(f"select system$abort_session({connection.session_id})", "update t set a = a + 1")
    assert other("select * from t") == [(2,)]
    with fails(390111):
        sql("commit")


def test_a_statement_outlives_its_client(sandbox, other):
    client = """if True:
        import json, os, snowflake.connector
        extra = json.loads(os.environ["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"])["extra"]
        del extra["private_key_file"]
        snowflake.connector.connect(user="u", password="p", **extra).cursor().execute("delete from t")
    """
    other("create table t as select 1 a", "begin", "update t set a = 2")
    with subprocess.Popen([sys.executable, "-c", client], env=os.environ | sandbox.env) as process:
        try:
            (blocked,) = until(lambda: [each for each in sandbox.statements() if each.sql == "delete from t"])
        finally:
            process.kill()
    assert record(sandbox, blocked.query_id).ended is None
    other("commit")
    assert ended(sandbox, blocked.query_id).error_code is None
    assert other("select * from t") == []


def test_a_killed_replace_leaves_the_old_table(sandbox, connection, sql):
    sql("create table t as select 1 n")
    connection.cursor().abort_query(
        query_id := start(sandbox, connection, f"create or replace table t as {ENDLESS}")
    )
    assert ended(sandbox, query_id).error_code == 604
    assert sql("select * from t") == [(1,)]


def test_async_results_and_errors(sandbox, connection):
    cursor = connection.cursor()
    cursor.get_results_from_sfqid(cursor.execute_async("select system$wait(0.1)")["queryId"])
    assert cursor.fetchall() == [("waited 0.1 seconds",)]
    cursor.abort_query(query_id := start(sandbox, connection, "call system$wait(100)"))
    ended(sandbox, query_id)
    with fails(604):
        sandbox.connect().get_query_status_throw_if_error(query_id)


def test_a_statement_longer_than_one_poll(sql, monkeypatch):
    monkeypatch.setattr(replies, "LONG_POLL", 0.05)
    assert sql("select system$wait(300, 'MILLISECONDS')") == [("waited 300 milliseconds",)]
