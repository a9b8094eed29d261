"""`setup-sql`, run as printed."""

import pytest
from snowflake.connector import DictCursor
from snowflake.connector.errors import ProgrammingError

from tests.support.deployment import XL, XS

SOURCES = ["raw.shop", "crm.public.people", "logs", "snowflake.account_usage", "snowflake_sample_data"]
THEIRS = (
    "create role analyst",
    "create role airflow_dex",
    "grant role analyst to role airflow_dex",
    "create resource monitor theirs with credit_quota = 5000",
    f"alter warehouse {XS} set resource_monitor = theirs auto_suspend = 300 warehouse_size = large",
    *(f"create database {name}" for name in ("raw", "crm", "logs")),
    *(f"create schema {name}" for name in ("raw.shop", "analytics.dbt")),
    *(f"create table {name} (a int)" for name in ("raw.shop.t", "crm.public.people", "analytics.dbt.t")),
    *(
        f"grant ownership on {each} to role analyst"
        for each in ("schema analytics.dbt", "table analytics.dbt.t")
    ),
    *(
        f"grant {privilege} on future {kind} in database {database} to role analyst"
        for database in ("raw", "crm", "logs", "analytics")
        for privilege, kind in (("usage", "schemas"), ("select", "tables"), ("select", "views"))
    ),
    "grant select on future tables in schema logs.public to role analyst",
)


@pytest.fixture
def printed(dex, command):
    return lambda *more: [
        sql for step in command("setup-sql", "--json", *more)[1] for sql in step["statements"]
    ]


def shown(dex, sql, *columns):
    rows = dex.sandbox.connect().cursor(DictCursor).execute(sql)
    return {tuple(row[column] for column in columns) for row in rows}


def what_others_have(dex, statements):
    """In an account that is in use, after the statements and the creation of more tables and views."""
    dex.sandbox.reset()
    dex.sandbox.set_up(*THEIRS, *statements)
    for schema in ("raw.shop", "crm.public", "logs.public", "analytics.dbt"):
        dex.sandbox.set_up(f"create table {schema}.later (a int)", f"create view {schema}.v as select 1 as a")
    return {
        "grants": shown(dex, "show grants to role analyst", "privilege", "granted_on", "name"),
        "roles": {
            each for each in shown(dex, "show grants to role airflow_dex", "granted_on") if "ROLE" in each
        },
        "warehouses": shown(dex, "show warehouses", "name", "size", "auto_suspend", "resource_monitor"),
        "tables": shown(dex, "show objects in database analytics", "name"),
    }


def test_it_takes_nothing_from_anybody(dex, printed):
    dex.policy(
        {"databases": SOURCES, "dev_database": "analytics", "dev_schema": "dbt", "suspend_when_done": True}
    )
    before = what_others_have(dex, [])
    assert what_others_have(dex, printed("--user", "airflow") * 2) == before
    for harm in (
        "grant select on future tables in schema raw.shop to role airflow_dex",
        f"alter warehouse {XS} set resource_monitor = {XS}_monitor",
        "grant ownership on all tables in schema analytics.dbt to role airflow_dex",
        "create or replace role airflow_dex",
    ):
        assert what_others_have(dex, [*printed(), harm]) != before, harm


def test_it_runs_nothing_and_what_it_prints_is_enough_to_build(dex, command, printed):
    dex.policy(
        {"warehouse": "NEW_WH", "other_warehouses": [], "dev_database": "analytics", "dev_schema": "dbt"}
    )
    _, text = command("setup-sql", "--user", '"a""; b"', "--monthly-credits", 7)
    assert dex.sandbox.statements() == []
    assert 'GRANT ROLE "AIRFLOW_DEX" TO USER "a""; b";' in text
    assert "CREDIT_QUOTA = 7" in text

    dex.sandbox.connect().execute_string(text)
    assert shown(dex, "show warehouses like 'NEW_WH'", "resource_monitor") == {("NEW_WH_MONITOR",)}
    dex.connection(role="AIRFLOW_DEX")
    dex.hook().run("create table analytics.dbt.t as select 1 as a")
    [entry] = dex.entries()
    assert (entry["warehouse"], entry["detail"]["rate"], entry["detail"]["tail"]) == ("NEW_WH", 1, 60)
    for sql in ("create table analytics.public.t (a int)", "alter warehouse new_wh set auto_suspend = 30"):
        with pytest.raises(ProgrammingError, match=r"00[23]00[13]"):
            dex.hook().run(sql)


def test_it_grants_reading_on_the_listed_sources_alone(dex, printed):
    dex.policy({"databases": SOURCES})
    dex.sandbox.set_up(
        *(f"create database {name}" for name in ("raw", "crm", "logs")),
        "create schema raw.shop",
        *(f"create table {name} (a int)" for name in ("raw.shop.t", "raw.public.t", "crm.public.people")),
        "create table crm.public.pay (a int)",
        *printed(),
        "create schema logs.later",
        "create table logs.later.t (a int)",
    )
    cursor = dex.sandbox.connect(user="AIRFLOW", role="AIRFLOW_DEX").cursor()
    usage = "snowflake.account_usage"
    for name in ("raw.shop.t", "crm.public.people", "logs.later.t", f"{usage}.warehouse_metering_history"):
        cursor.execute(f"select * from {name}")
    for name in ("raw.public.t", "crm.public.pay", f"{usage}.query_history"):
        with pytest.raises(ProgrammingError, match="002003"):
            cursor.execute(f"select * from {name}")


def test_it_covers_the_overrides_that_are_for_any_connection(dex, printed):
    overrides = [
        {
            "dags": ["a"],
            "snowflake": {"other_warehouses": [], "suspend_when_done": True, "databases": ["raw"]},
        },
        {"connections": ["other"], "snowflake": {"warehouse": "ELSEWHERE"}},
    ]
    dex.policy(overrides=overrides)
    grants = [sql.partition(" TO ")[0] for sql in printed() if sql.startswith("GRANT USAGE")]
    assert grants[:3] == [
        f'GRANT USAGE, OPERATE ON WAREHOUSE "{XS}"',
        f'GRANT USAGE ON WAREHOUSE "{XL}"',
        'GRANT USAGE ON DATABASE "RAW"',
    ]


def test_it_runs_as_printed_where_the_target_is_new_and_also_a_source(dex, printed):
    sources = ["fresh.dbt", "fresh.information_schema", "snowflake.account_usage.query_history"]
    dex.policy({"databases": sources, "dev_database": "fresh", "dev_schema": "dbt"})
    dex.sandbox.set_up(*printed())
    cursor = dex.sandbox.connect(user="AIRFLOW", role="AIRFLOW_DEX").cursor()
    cursor.execute("create table fresh.dbt.t (a int)")
    assert cursor.execute(
        "select table_name from fresh.information_schema.tables where table_schema = 'DBT'"
    ).fetchall() == [("T",)]
    assert cursor.execute(f"select count(*) from {sources[2]}").rowcount == 1
