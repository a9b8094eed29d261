import json

import pytest

from tests.sandbox.support import TPCH, fails, rows

LINEITEM = f"{TPCH}.lineitem"


def explain(sql, statement):
    return json.loads(sql(f"explain using json {statement}")[0][0])


def test_show_tables_follows_the_rows(connection, sql):
    sql(f"create transient table t as select * from {LINEITEM}", "create view v as select 1 a")
    (whole,) = rows(connection, "show tables")
    assert (whole["name"], whole["kind"], whole["rows"]) == ("T", "TRANSIENT", 60175)
    sql("insert into t select * from t")
    table, view = rows(connection, "show objects in schema analytics.public")
    assert (table["kind"], table["rows"], view["kind"], view["bytes"]) == ("TABLE", 120350, "VIEW", 0)
    assert table["bytes"] == pytest.approx(2 * whole["bytes"], rel=0.001)


@pytest.mark.parametrize(
    ("statement", "names"),
    [
        ("show databases", ["ANALYTICS", "SNOWFLAKE_SAMPLE_DATA"]),
        ("show terse schemas in database snowflake_sample_data", ["INFORMATION_SCHEMA", "TPCH_SF1"]),
        ("show tables like 'part%' in account", ["PART", "PARTSUPP"]),
        (f"show tables in schema {TPCH} limit 2 from 'LINEITEM'", ["NATION", "ORDERS"]),
        (f"show objects in {TPCH} starts with 'PART' limit 1", ["PART"]),
        ("show views in database snowflake_sample_data", []),
    ],
)
def test_show_filters(connection, statement, names):
    assert [row["name"] for row in rows(connection, statement)] == names


def test_columns_have_snowflakes_types(connection):
    described = {row["name"]: row["type"] for row in rows(connection, f"describe table {TPCH}.orders")}
    assert described.items() >= {"O_ORDERKEY": "NUMBER(38,0)", "O_CLERK": "VARCHAR(15)"}.items()
    (shown,) = rows(connection, f"show columns like 'o_total%' in table {TPCH}.orders")
    assert json.loads(shown["data_type"]) == {"type": "FIXED", "precision": 12, "scale": 2, "nullable": True}


@pytest.mark.parametrize(
    ("condition", "partitions"),
    [
        ("true", 30),
        ("l_orderkey between 5 and 100", 1),
        ("l_orderkey in (1, 59000)", 2),
        ("l_orderkey > 1000000", 0),
        ("l_shipdate = '1995-01-01'", 30),  # every partition spans that day
        ("l_orderkey % 2 = 0", 30),
    ],
)
def test_explain_prunes_through_a_view(connection, sql, condition, partitions):
    sql(f"create view v as select * from {LINEITEM}")
    size = rows(connection, f"show tables like 'lineitem' in {TPCH}")[0]["bytes"]
    stats = explain(sql, f"select count(*) from v where {condition}")["GlobalStats"]
    assert (stats["partitionsTotal"], stats["partitionsAssigned"]) == (30, partitions)
    assert stats["bytesAssigned"] == pytest.approx(size * partitions / 30, rel=0.05)


@pytest.mark.parametrize(
    "statement",
    [
        "insert into t select n_nationkey from {nation}",
        "create or replace table u as (select *, system$wait(100) w from {nation})",
        "update t set a = 1 from {nation} where a = n_nationkey",
        "delete from t using {nation} where a = n_nationkey",
        "merge into t using {nation} on a = n_nationkey when matched then delete",
    ],
)
def test_explain_plans_a_write_without_running_it(sql, statement):
    sql("create table t as select 3 a")
    (nodes,) = explain(sql, statement.format(nation=f"{TPCH}.nation"))["Operations"]
    assert [f"{TPCH}.nation".upper()] in [
        node["objects"] for node in nodes if node["operation"] == "TableScan"
    ]
    assert (sql("select * from t"), len(sql("show tables"))) == ([(3,)], 1)


def test_explain_fails_on_information_schema(sql):
    with fails(2):
        explain(sql, "select * from information_schema.tables")


def test_result_scan_of_an_earlier_show(sql):
    sql("show warehouses", "select 1")
    assert sql('select "size" from table(result_scan(last_query_id(-2)))') == [("X-Large",), ("X-Small",)]


def test_parameters_show_their_level(sql):
    show = "show parameters like 'statement_timeout%' in "
    sql("alter session set statement_timeout_in_seconds = 5, query_tag = 'a'")
    assert sql(show + "session")[0][1:4] == ("5", "172800", "SESSION")
    assert sql(show + "warehouse transforming_xs")[0][1:4] == ("172800", "172800", "")
    sql(
        "alter session unset statement_timeout_in_seconds",
        "alter warehouse set statement_timeout_in_seconds = 9",
    )
    assert sql(show + "session")[0][1:4] == ("172800", "172800", "")
    assert sql(show + "warehouse transforming_xs")[0][1:4] == ("9", "172800", "WAREHOUSE")
