import pytest

from airflow_dex.tools import progress
from tests.explore.support import TPCH, by_name


def test_it_lists_rows_bytes_and_columns_and_leaves_the_warehouse_suspended(cli, dex):
    cli.policy(databases=["RAW", TPCH, "GONE"])
    cli.shop(f"create view big_orders as select o_orderkey from {TPCH}.orders")
    result = cli.json("inventory")
    found = by_name(result["relations"])
    assert result["databases"] == ["RAW", "SNOWFLAKE_SAMPLE_DATA"]
    assert result["schemas"] == ["RAW.PUBLIC", "RAW.SHOP", TPCH]
    assert result["not_found"] == ["GONE"]
    assert (len(found), found[f"{TPCH}.ORDERS"]["rows"]) == (9, 15_000)
    assert found[f"{TPCH}.LINEITEM"]["bytes"] > found[f"{TPCH}.ORDERS"]["bytes"] > 0
    assert [column["type"] for column in found[f"{TPCH}.ORDERS"]["columns"][1:5]] == [
        "NUMBER(38,0)",
        "VARCHAR(1)",
        "NUMBER(12,2)",
        "DATE",
    ]
    view = found["RAW.SHOP.BIG_ORDERS"]
    assert (view["kind"], view["rows"], view["bytes"], len(view["columns"])) == ("VIEW", None, None, 1)
    assert f"{TPCH}.ORDERS" in cli("inventory").out
    assert (dex.state(), dex.sandbox.billed_seconds("TRANSFORMING_XS"), dex.entries()) == ("SUSPENDED", 0, [])


def test_it_is_complete_beyond_ten_thousand_objects(cli, dex):
    names = [f"T{n}" for n in range(10_050)]
    dex.sandbox.add_tables("raw.shop", names)
    found = cli.json("inventory", "--no-columns")["relations"]
    assert sorted(relation["name"] for relation in found) == sorted(f"RAW.SHOP.{name}" for name in names)


def test_it_is_complete_beyond_ten_thousand_columns(cli, dex):
    dex.sandbox.add_tables(
        "raw.shop", [f"T{n}" for n in range(26)], ", ".join(f"c{n} int" for n in range(400))
    )
    found = cli.json("inventory")["relations"]
    assert [[c["name"] for c in relation["columns"]] for relation in found] == [
        [f"C{n}" for n in range(400)]
    ] * 26


def test_databases_and_schemas_are_paged_too_and_a_page_can_end_on_an_odd_name(cli, dex, monkeypatch):
    monkeypatch.setattr("airflow_dex.core.snowflake.catalog.PAGE", 2)
    cli.policy(databases=[])
    names = ["A", "it's", "it\\s", "z", "é"]
    dex.sandbox.add_tables("raw.z", names)
    result = cli.json("inventory", "--scope", "raw", "--scope", "tpch_sf1")
    assert result["schemas"] == ["RAW.PUBLIC", "RAW.SHOP", "RAW.Z", TPCH]
    assert [len(relation["columns"]) for relation in result["relations"] if "RAW" in relation["name"]] == [
        1
    ] * 5


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"dev_database": "RAW", "dev_schema": "DBT"}, ["RAW.SHOP.A", "RAW.SHOP.B"]),
        (
            {"dev_database": "RAW", "dev_schema": "DBT", "databases": ["RAW.DBT", "RAW.SHOP.B"]},
            ["RAW.SHOP.B"],
        ),
        ({"dev_database": "RAW", "databases": ["RAW.SHOP"]}, ["RAW.SHOP.A", "RAW.SHOP.B"]),
        ({"dev_database": "RAW"}, []),
    ],
)
def test_the_dbt_target_is_never_a_source(cli, dex, policy, expected):
    dex.sandbox.add_tables("raw.shop", ["A", "B"])
    dex.sandbox.add_tables("raw.dbt", ["MODEL"])
    cli.policy(**policy)
    assert [relation["name"] for relation in cli.json("inventory")["relations"]] == expected


def test_no_command_can_be_pointed_at_the_dbt_target_or_out_of_scope(cli, dex):
    dex.sandbox.add_tables("raw.public", ["MODEL"])
    dex.sandbox.add_tables("raw.other", ["T"])
    dex.connection(database="RAW", schema="SHOP")
    cli.policy(databases=[], dev_database="RAW", dev_schema="PUBLIC")
    for command in (
        ("inventory", "--scope", "raw.public"),
        ("snapshot", "--scope", "raw.public"),
        ("profile", "raw.public.model"),
        ("cluster", "raw.public.model"),
        ("query", "select * from raw.public.model"),
        ("query", "select * from raw..model"),
        ("query", "select * from model"),
        ("query", "select * from identifier($name)"),
        ("query", "select * from raw.other.t", "--scope", "shop"),
        ("profile", "raw.other.t", "--scope", "shop"),
    ):
        assert cli(*command).code == "source_not_allowed", command
    assert cli("inventory", "--scope", "nowhere").code == "scope_invalid"
    assert dex.state() == "SUSPENDED"


def test_long_work_shows_progress_and_short_work_does_not(cli, monkeypatch):
    cli.shop("create table t as select 1 as id")
    monkeypatch.setattr(progress, "EVERY", 3600)
    assert cli("inventory").err == ""
    monkeypatch.setattr(progress, "EVERY", 0)
    ran = cli("profile", "--confirm", "--budget", 300, "--json")
    for line in (
        "Schemas listed: 2 of 2",
        "Statements priced: 1 of 2",
        "Tables profiled: 1 of 1",
        "Keys counted: 1 of 1",
    ):
        assert line in ran.err
    assert ran.json["tables"]


def test_a_listing_that_fails_is_not_taken_for_an_empty_one(cli, dex, monkeypatch):
    dex.sandbox.add_tables("raw.shop", ["T"])
    monkeypatch.setattr("airflow_dex.core.snowflake.catalog.PAGE", 10_001)  # Which Snowflake refuses.
    assert cli.json("inventory", status=1)["failed"]
