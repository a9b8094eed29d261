import time

import pytest

from tests.sandbox.support import XL, XS, fails

USAGE = "snowflake.account_usage"


@pytest.fixture
def hour():
    """The start of an hour, six to seven hours ago."""
    return (time.time() // 3600 - 6) * 3600


def test_metering_splits_uptime_by_hour(sandbox, sql, hour):
    sandbox.add_history(XL, hour + 3590, 40)  # added first, though it runs last
    sandbox.add_history(XL, hour + 100, 20)
    sandbox.add_history(XL, hour + 110, 20)
    metered = sql(
        f"select start_time, warehouse_name, credits_used from {USAGE}.warehouse_metering_history order by 1"
    )
    assert [(start.timestamp(), name, float(used) * 3600 / 16) for start, name, used in metered] == [
        (hour, XL, pytest.approx(30 + 60 + 10)),
        (hour + 3600, XL, pytest.approx(30 + 60)),
    ]
    assert sandbox.billed_seconds(XS) >= 60


def test_each_view_has_its_delay(sandbox, sql, hour):
    sandbox.add_history(XS, hour, 5, query_tag="old")
    sandbox.add_history(XS, time.time() - 3600, 5, query_tag="recent")
    assert sql(f"select count(*) from {USAGE}.warehouse_metering_history") == [(1,)]
    assert sql(f"select query_tag, total_elapsed_time from {USAGE}.query_history") == [
        ("old", 5000),
        ("recent", 5000),
    ]
    events = sql(f"select event_reason, timestamp from {USAGE}.warehouse_events_history")
    assert [(reason, at.timestamp() - hour) for reason, at in events] == [
        ("WAREHOUSE_AUTORESUME", 0),
        ("WAREHOUSE_AUTOSUSPEND", 65),
    ]


def test_the_function_has_no_delay(sql, other):
    other("select 7")
    listed = sql(
        "select query_text, execution_status from table(information_schema.query_history(result_limit => 2))"
    )
    assert (listed[0][1], listed[1]) == ("RUNNING", ("select 7", "SUCCESS"))


def test_refusals(sandbox, sql):
    with pytest.raises(ValueError, match="past"):
        sandbox.add_history(XS, time.time(), 60)
    with fails(2):
        sql(f"select * from {USAGE}.login_history")


def test_a_free_statement_is_listed_under_its_sessions_warehouse_with_no_size(sql):
    sql("show warehouses", "select count(*) from snowflake_sample_data.tpch_sf1.region")
    listed = sql("select warehouse_name, warehouse_size from table(information_schema.query_history())")
    assert listed[1:3] == [(XS, "X-Small"), (XS, None)]
