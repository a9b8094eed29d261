"""A simple session through each client but the Python connector."""

import atexit
import threading
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pytest
import requests

from tests.sandbox.support import XS
from tests.support.programs import until


@pytest.fixture
def snowpark(sandbox):
    connection = sandbox.connect(paramstyle="qmark")
    module = pytest.importorskip("snowflake.snowpark")
    with module.Session.builder.configs({"connection": connection}).create() as session:
        # Its exit handler would log to a stream that pytest has closed.
        atexit.unregister(session._close_at_exit)
        yield session


def test_adbc_binds_describes_renews_and_fetches(sandbox, adbc):
    row = (1, "a", 0.5, True, date(2026, 1, 2), datetime(2026, 1, 2, 3), Decimal("1.25"))
    with adbc.cursor() as cursor:
        cursor.execute(
            "create table t (id int, s text, f float, b boolean, d date, ts timestamp_ntz, n number(9, 2))"
        )
        cursor.execute("insert into t values (?, ?, ?, ?, '2026-01-02', '2026-01-02 03:00', 1.25)", row[:4])
        cursor.executemany("insert into t (id, s) values (?, ?)", [(2, "b"), (3, None)])
        assert cursor.adbc_execute_schema("select id, s from t").names == ["ID", "S"]
        sandbox.expire_tokens()
        cursor.execute("select * from t order by id")
        assert cursor.fetchall() == [row, (2, "b", *[None] * 5), (3, *[None] * 6)]
        cursor.execute("select * from t where false")
        assert cursor.fetchall() == []
        cursor.execute("show tables")
        assert cursor.fetchone()[1] == "T"
    adbc.close()
    assert [login.client for login in sandbox.logins()] == ["Go"]
    assert sandbox.open_sessions() == []


def test_adbc_hears_of_a_cancel(sandbox, adbc, sql):
    def cancel():
        (running,) = until(lambda: [each for each in sandbox.statements() if each.warehouse])
        sql(f"select system$cancel_query('{running.query_id}')")

    threading.Thread(target=cancel).start()
    with adbc.cursor() as cursor, pytest.raises(adbc.Error, match="000604"):
        cursor.execute("select system$wait(30)")


def test_snowpark_saves_filters_and_fetches(snowpark):
    assert snowpark.sql("select ? a", params=[1]).collect()[0].A == 1
    frame = snowpark.create_dataframe([(1, "a"), (2, "b")], ["id", "note"])
    frame.write.save_as_table("t")
    frame.write.save_as_table("t", mode="overwrite")
    frame.write.save_as_table("t", mode="append")
    table = snowpark.table("t")
    assert table.filter(table.id > 1).count() == 2
    assert table.sort("id").to_pandas().to_dict("list") == {"ID": [1, 1, 2, 2], "NOTE": ["a", "a", "b", "b"]}
    assert len(table.collect_nowait().result()) == 4


def test_snowpark_uploads_many_rows_and_pandas_frames(snowpark):
    snowpark.create_dataframe([(n, str(n)) for n in range(1000)], ["id", "note"]).write.save_as_table("t")
    assert snowpark.table("t").cache_result().count() == 1000
    assert snowpark.create_dataframe(pd.DataFrame({"A": [1, 2]})).count() == 2


def test_snowpark_cancels(sandbox, snowpark):
    job = snowpark.sql("select system$wait(30)").collect_nowait()
    job.cancel()
    until(lambda: [each for each in sandbox.statements() if each.error_code == 604])


def test_describing_an_insert_runs_nothing(sandbox, connection, sql):
    sql("create table t (a int, b int)")
    data = connection.cmd_query("insert into t values (?, ?)", 1, "1", describe_only=True)["data"]
    assert (data["numberOfBinds"], data["arrayBindSupported"]) == (2, True)
    assert sandbox.billed_seconds(XS) == 0
    assert sql("select * from t") == []


def test_telemetry_is_accepted(sandbox):
    with requests.Session() as http:
        http.trust_env = False
        assert http.post(f"{sandbox.plain_url}/telemetry/send", json={"logs": []}).json()["success"]
