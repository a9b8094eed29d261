import time

import pytest

from tests.sandbox.support import TPCH, XL, XS, ended, fails, rows, start, warehouse
from tests.support.programs import until


@pytest.mark.parametrize(
    "statement",
    [
        "select 1",
        "select current_warehouse(), current_timestamp()",
        "show tables",
        f"describe table {TPCH}.orders",
        f"explain using json select * from {TPCH}.orders",
        f"use warehouse {XL}",
        "create table t (a int)",
        f"create table t clone {TPCH}.nation",
        f"create view v as select system$wait(100) w from {TPCH}.nation",
        "alter session set query_tag = 'a'",
        "commit",
        "select system$cancel_all_queries(1)",
    ],
)
def test_free_statements_wake_nothing(sandbox, sql, statement):
    sql(statement)
    assert sandbox.statements()[-1].warehouse is None
    assert sandbox.billed_seconds(XS) == sandbox.billed_seconds(XL) == 0


@pytest.mark.parametrize(
    "statement",
    [
        f"select count(*) from {TPCH}.nation",
        "select * from information_schema.tables",
        "select * from table(result_scan(last_query_id()))",
        "create or replace table u as select 1 a",
        "insert into t values (1)",
        "truncate table t",
        "call system$wait(1, 'MILLISECONDS')",
    ],
)
def test_other_statements_need_a_warehouse(sandbox, sql, statement):
    sql("create table t (a int)")
    without = sandbox.connect(warehouse=None).cursor().execute("select 1")
    with fails(606):
        without.execute(statement)
    assert sandbox.billed_seconds(XS) == 0
    sql(statement)
    last = sandbox.statements()[-1]
    assert last.warehouse == XS
    assert 60 < sandbox.billed_seconds(XS) <= 60 + last.ended - last.started + 1e-3


@pytest.mark.parametrize("statement", ["select nope from t", "update t set nope = 1", "select * from nope"])
def test_a_statement_that_does_not_compile_wakes_nothing(sandbox, sql, statement):
    sql("create table t (a int)")
    with pytest.raises(Exception, match="SQL compilation error"):
        sql(statement)
    assert sandbox.billed_seconds(XS) == 0


def test_a_cycle_as_show_warehouses_reports_it(sandbox):
    sandbox.reset(auto_suspend=1)
    connection = sandbox.connect(warehouse=XL)
    before = warehouse(connection, XL)
    assert (before["state"], before["size"], before["generation"]) == ("SUSPENDED", "X-Large", "1")
    assert (before["auto_resume"], before["is_current"], before["resource_monitor"]) == ("true", "Y", "null")
    query_id = start(sandbox, connection, "select system$wait(100)")
    during = warehouse(connection, XL)
    assert (during["state"], during["running"], during["available"]) == ("STARTED", 1, " 100")
    connection.cursor().abort_query(query_id)
    statement = ended(sandbox, query_id)
    until(lambda: warehouse(connection, XL)["state"] == "SUSPENDED")  # polling does not keep it up
    after = warehouse(connection, XL)
    assert statement.started - 0.002 <= after["resumed_on"].timestamp() <= statement.ended
    assert after["updated_on"] == after["resumed_on"]
    assert (sandbox.billed_seconds(XL), sandbox.credits(XL)) == (60, pytest.approx(16 / 60))


def test_like_has_wildcards_and_quoted_names_keep_their_case(sandbox, connection, sql):
    sql("create warehouse transforming1xs", 'create warehouse "my ""wh"".x" initially_suspended = true')
    assert [row[0] for row in sql("show warehouses like 'transforming_xs'")] == ["TRANSFORMING1XS", XS]
    assert [row[0] for row in sql(r"show warehouses like 'transforming\\_xs'")] == [XS]
    assert sql("select current_warehouse(), system$wait(0.01)")[0][0] == connection.warehouse == 'my "wh".x'
    assert sandbox.billed_seconds('my "wh".x') > 600


@pytest.mark.parametrize(
    ("definition", "shown"),
    [
        ("warehouse w", {"state": "STARTED", "generation": "2", "enable_query_acceleration": "true"}),
        (
            "warehouse w with warehouse_size = xxlarge auto_suspend = null",
            {"size": "2X-Large", "auto_suspend": None},
        ),
        (
            "warehouse w resource_constraint = standard_gen_1",
            {"generation": "1", "resource_constraint": None},
        ),
        (
            "warehouse w warehouse_type = 'snowpark-optimized'",
            {"size": "Medium", "resource_constraint": "MEMORY_16X", "generation": None},
        ),
        ("warehouse w min_cluster_count = 2, max_cluster_count = 4", {"started_clusters": 2}),
        ("adaptive warehouse w", {"type": "ADAPTIVE", "state": "ENABLED", "size": None}),
        ("interactive warehouse w", {"is_interactive": "Y", "auto_suspend": 86400}),
    ],
)
def test_create_warehouse(connection, sql, definition, shown):
    sql(f"create {definition}")
    assert warehouse(connection, "W").items() >= shown.items()


def test_suspend_resume_and_drop(sandbox, sql):
    with fails(90064, "cannot be suspended"):
        sql(f"alter warehouse {XS} suspend")
    sql(f"alter warehouse {XS} set auto_resume = false")
    with fails(606):
        sql("select system$wait(0.01)")
    sql("alter warehouse resume", f"alter warehouse {XS} resume if suspended", "select system$wait(0.01)")
    with fails(90064):
        sql(f"alter warehouse {XS} resume")
    sql(f"alter warehouse {XS} suspend", f"alter warehouse {XS} resume", f"drop warehouse {XS}")
    assert sql("select current_warehouse()") == [(None,)]
    assert sandbox.billed_seconds(XS) == 120


def test_concurrent_statements_scale_out_and_queue(sandbox, connection, sql):
    sql(f"alter warehouse {XS} set max_cluster_count = 2 max_concurrency_level = 1")
    ids = [start(sandbox, connection, "select system$wait(100)") for _ in range(3)]
    shown = warehouse(connection)
    assert (shown["started_clusters"], shown["running"], shown["queued"]) == (2, 2, 1)
    assert connection.get_query_status(ids[2]).name == "QUEUED"
    connection.cursor().abort_query(ids[0])
    until(lambda: connection.get_query_status(ids[2]).name == "RUNNING")
    sql(f"alter warehouse {XS} abort all queries")
    assert [ended(sandbox, each).error_code for each in ids] == [604] * 3


def test_columns_can_be_hidden_until_the_next_reset(sandbox):
    sandbox.reset(hidden_columns=["generation", "started_clusters"])
    assert {"generation", "started_clusters", "size"} & set(warehouse(sandbox.connect())) == {"size"}
    sandbox.reset()
    assert len(rows(sandbox.connect(), "show warehouses")[0]) == 36


def test_current_timestamp_is_the_wall_clock(sql):
    sql("begin")
    before = time.time()
    assert before - 0.001 <= sql("select current_timestamp()")[0][0].timestamp() <= time.time()
