"""Dynamic tables and dbt projects, which bill warehouses other than the session's."""

import pytest
from snowflake.connector.errors import ProgrammingError

from tests.sandbox.support import XL, XS, fails, rows
from tests.support.programs import until


def used(sandbox):
    return [each.warehouse for each in sandbox.statements() if each.warehouse]


def test_a_refresh_runs_upstream_first_each_on_its_own_warehouse(sandbox, connection, sql):
    sql(
        "create warehouse upstream",
        f"use warehouse {XS}",
        "create table t as select 1 a",
        "create dynamic table u target_lag = downstream warehouse = upstream as select a from t",
        f"create dynamic table d target_lag = '1 minute' warehouse = {XL} as select sum(a) s from u",
        "insert into t values (2)",
    )
    assert sql("select s from d") == [(1,)]
    before = len(used(sandbox))
    assert rows(connection, "alter dynamic table d refresh")[0]["refreshed_dt_count"] == 2
    assert used(sandbox)[before:] == ["UPSTREAM", XL]
    assert sql("select s from d") == [(3,)]
    (shown,) = rows(connection, "show dynamic tables like 'd'")
    assert (shown["warehouse"], shown["target_lag"], shown["rows"]) == (XL, "1 minute", 1)
    with fails(2203):
        sql("delete from d")


def test_the_callers_timeout_ends_only_its_wait_for_a_refresh(sandbox, sql):
    sql(
        f"create dynamic table d target_lag = '1 day' warehouse = {XL} initialize = on_schedule as select system$wait(100) w",
        "alter session set statement_timeout_in_seconds = 1",
    )
    with fails(630):
        sql("alter dynamic table d refresh")
    assert until(lambda: used(sandbox)) == [XL]
    assert sandbox.statements()[-1].ended is None


def test_a_dbt_project_bills_the_callers_warehouse_and_its_own(sandbox, connection, sql):
    sql("create dbt project p from '@repo/main' default_target = 'prod'")
    with fails(2, "dbt_project"):
        sql("execute dbt project p")
    sandbox.dbt_project("p", XL, ["create table m as select 1 a"])
    assert rows(connection, "execute dbt project p args = 'build'")[0]["SUCCESS"] is True
    assert used(sandbox) == [XS, XL]
    assert [
        rows(connection, each)[0]["default_target"] for each in ("show dbt projects", "desc dbt project p")
    ] == ["prod"] * 2
    with fails(2002):
        sql("execute dbt project p")


def test_a_dynamic_table_cannot_read_another_through_a_view(sql):
    lazy = f"target_lag = downstream warehouse = {XL} initialize = on_schedule"
    sql(f"create dynamic table u {lazy} as select 1 a")
    sql("create view v as select a from u")
    with pytest.raises(ProgrammingError, match="cannot read a view that queries another dynamic table"):
        sql(f"create dynamic table d {lazy} as select a from v")
