"""The example project, built by the real dbt, against DuckDB reading the same parquet files."""

from decimal import Decimal
from pathlib import Path

import duckdb
import pytest

from airflow_dex.sandbox import Sandbox
from tests.sandbox.dbt_runner import run_dbt

PROJECT = Path(__file__).parents[1] / "dbt" / "tpch"
NET = "sum(l_extendedprice - l_extendedprice * l_discount)"
SALES = "lineitem, orders where l_orderkey = o_orderkey"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Built twice. In between, the last days go wrong and a customer's history goes stale."""
    scratch = tmp_path_factory.mktemp("dbt")
    with Sandbox() as sandbox:
        run_dbt(sandbox, PROJECT, scratch, "build")
        cursor = sandbox.connect(schema="DBT").cursor()
        cursor.execute("delete from daily_revenue where order_date > '1998-07-20'")
        cursor.execute("update daily_revenue set revenue = 0 where order_date > '1998-07-15'")
        cursor.execute("update customer_history set segment = 'FORMER' where customer_key = 7")
        run_dbt(sandbox, PROJECT, scratch, "build")
        yield sandbox


def actual(sandbox, sql):
    return sandbox.connect(schema="DBT").cursor().execute(sql).fetchall()


def expected(sandbox, sql):
    with duckdb.connect() as connection:
        for file in sandbox.data_directory.glob("*.parquet"):
            connection.read_parquet(str(file)).create_view(file.stem)
        rows = connection.execute(sql).fetchall()
    assert rows
    return rows


def test_order_revenue(built):
    sql = f"""select o_orderkey, min(o_custkey), min(o_orderdate), min(o_orderstatus), max(l_linenumber),
              sum(l_quantity), {NET} from {SALES} group by 1 order by 1"""
    assert actual(built, "select * from order_revenue order by 1") == expected(built, sql)


def test_revenue_by_region(built):
    sql = f"""select r_name, count(distinct o_orderkey), {NET} from region, nation, customer, {SALES}
              and o_custkey = c_custkey and c_nationkey = n_nationkey and n_regionkey = r_regionkey
              group by 1 order by 1"""
    regions = expected(built, sql)
    total = sum(revenue for _, _, revenue in regions)
    targets = map(Decimal, ("0.15", "0.25", "0.25", "0.2", "0.15"))
    rows = [(*row, round(row[2] / total, 4), target) for row, target in zip(regions, targets, strict=True)]
    assert actual(built, "select * from revenue_by_region order by 1") == rows


def test_the_incremental_run_repairs_and_extends_daily_revenue(built):
    sql = f"select o_orderdate, count(distinct o_orderkey), {NET} from {SALES} group by 1 order by 1"
    assert actual(built, "select * from daily_revenue order by 1") == expected(built, sql)
    assert any("delete from ANALYTICS.DBT.daily_revenue" in each.sql for each in built.statements())


def test_the_snapshot_keeps_a_changed_customers_history(built):
    current = "select customer_key, segment from customer_history where dbt_valid_to is null order by 1"
    assert actual(built, current) == expected(
        built, "select c_custkey, c_mktsegment from customer order by 1"
    )
    closed = "select customer_key, segment from customer_history where dbt_valid_to is not null"
    assert actual(built, closed) == [(7, "FORMER")]


def test_only_revenue_by_region_runs_on_the_large_warehouse(built):
    large = [each.sql for each in built.statements() if each.warehouse == "TRANSFORMING_XL"]
    assert len(large) == 2
    assert all("table ANALYTICS.DBT.revenue_by_region" in sql for sql in large)


def test_the_source_is_fresh(built, tmp_path):
    result = run_dbt(built, PROJECT, tmp_path, "source", "freshness")["tpch.orders"]
    assert (result["status"], result["max_loaded_at"][:10]) == ("pass", "1998-08-02")
