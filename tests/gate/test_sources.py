"""`snowflake.databases`, `scope=` and outside spend, with a live session."""

import pytest

from tests.gate.test_budgets import QUERY, refusal


@pytest.fixture
def listed(dex):
    dex.admin(
        "create schema analytics.marts",
        *(f"create table analytics.{name} (id int)" for name in ("public.secret", "marts.sales")),
    )
    dex.policy({"databases": ["SNOWFLAKE_SAMPLE_DATA.TPCH_SF1", "ANALYTICS.MARTS"]})
    return dex


@pytest.mark.parametrize(
    "script",
    [
        ["select * from secret"],
        ["with t as (select * from identifier('analytics.public.secret')) select * from t"],
        ["use schema marts", "select * from sales", "use schema public", "select * from secret"],
        ["use schema marts", "select * from secret"],
    ],
)
def test_an_unlisted_source_is_refused(listed, script):
    assert refusal(listed.hook("read").run, script).code == "source_not_allowed"
    assert not listed.sent("from secret")


def test_a_bound_name_is_checked_as_the_server_gets_it(listed):
    sql = "select * from identifier(%s)"
    assert listed.hook().get_records(sql, ("analytics.marts.sales",)) == []
    assert refusal(listed.hook().get_records, sql, ("analytics.public.secret",)).code == "source_not_allowed"


def test_a_task_reads_what_it_has_created(listed):
    script = ["create temporary table scratch as select 1 as id", "select * from scratch"]
    assert listed.hook().run(script, handler=lambda cursor: cursor.fetchall())[-1] == [(1,)]


def test_scope_narrows_and_never_widens(listed):
    listed.hook(scope="tpch_sf1").run(QUERY)
    assert refusal(listed.hook(scope=["marts"]).run, QUERY).code == "source_not_allowed"
    assert refusal(listed.hook(scope="analytics.public").run, QUERY).code == "scope_invalid"
    unknown = refusal(listed.hook(scope="tpch_sf100").run, QUERY)
    assert unknown.code == "scope_invalid"
    assert "TPCH_SF1" in unknown.message


def test_allowed_outside_spend_marks_the_entry_incomplete(dex):
    sql = f"select ai_complete('m', 'p') from ({QUERY})"
    assert refusal(dex.hook().run, sql).code == "outside_spend"
    dex.policy({"allow_outside_spend": ["ai_functions"]})
    with pytest.raises(Exception, match=r"(?i)ai_complete"):  # The sandbox has no models.
        dex.hook().run(sql)
    assert dex.entries()[-1]["detail"]["incomplete"] == ["ai_functions"]


def test_the_clone_of_a_database_needs_a_budget_only_if_it_copies_hybrid_tables(dex):
    dex.admin("create table t (id int)")
    dex.policy(budget={"session_ceiling": 0})
    dex.hook().run("create database plain clone analytics")

    dex.admin("create hybrid table h (id int primary key)")
    assert refusal(dex.hook().run, "create database mixed clone analytics").code == "budget_spent"
    dex.hook().run("create database without clone analytics ignore hybrid tables")
    assert dex.state() == "SUSPENDED"

    dex.policy()
    dex.hook().run("create database mixed clone analytics")
    assert [len(dex.admin(f"show tables in database {name}")) for name in ("plain", "without", "mixed")] == [
        1,
        1,
        2,
    ]
    assert dex.billed() >= 60
    dex.assert_ledger_equals_meter()
