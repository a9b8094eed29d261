import json

import pytest
from sqlalchemy import select, update

from airflow_dex.core.ledger.schema import profiles
from airflow_dex.integration.task import settings
from airflow_dex.tools.explore import profiler
from airflow_dex.tools.explore.spending import Spending
from tests.explore.support import TPCH, by_name, numbers, slow_view

PEOPLE = f"""create table people as select n as id, 'user' || n || '@example.com' as email, iff(n % 4 = 0, null, n % 10) as score,
    (n / 4)::number(8,2) as balance, 5550000 + n as phone, dateadd(day, n % 3, '2020-01-01'::date)::date as joined from {numbers(200)}"""


def test_the_figures(cli, dex):
    cli.shop(PEOPLE)
    result = cli.paid("profile")
    [table] = result["tables"]
    columns = by_name(table["columns"])
    assert (result["partial"], table["status"], table["rows"]) == (False, "complete", 200)
    assert table["keys"] == [{"columns": ["ID"], "basis": "exact"}]
    assert (columns["SCORE"]["null_fraction"], columns["SCORE"]["distinct"]) == (0.25, 10)
    assert {name: (column["min"], column["max"], column["range"]) for name, column in columns.items()} == {
        "ID": (1, 1000, "coarse"),
        "EMAIL": (None, None, None),
        "SCORE": (0, 10, "coarse"),
        "BALANCE": (0, 100, "coarse"),
        "PHONE": (10**6, 10**7, "coarse"),
        "JOINED": ("2020-01", "2020-01", "coarse"),
    }
    assert [columns[name]["uniqueness"] for name in ("ID", "EMAIL", "SCORE")] == [
        "unique",
        "approximately_unique",
        "not_unique",
    ]
    assert result["spend"]["billed_seconds"] == pytest.approx(dex.billed(), abs=0.01)
    dex.assert_ledger_equals_meter()


def test_a_key_with_a_duplicate_is_not_passed_off_as_part_of_a_pair(cli):
    cli.shop(
        f"create table t as select iff(n = 1000, 1, n) as order_id, n % 2 as line_no from {numbers(1000)}"
    )
    [table] = cli.paid("profile")["tables"]
    assert (table["columns"][0]["uniqueness"], table["columns"][0]["distinct"]) == ("not_unique", 999)
    assert table["keys"] == [{"columns": ["ORDER_ID"], "basis": "near", "duplicates": 1, "nulls": 0}]
    assert "ORDER_ID (near, 1 duplicate(s), 0 null(s))" in cli("profile").out


KEYS = {
    "chance_amount": ("n * n * 7 as revenue_cents", []),
    "chance_text": ("'c' || n as city", [(["CITY"], "possible")]),
    "chance_reference": ("n * n as customer_id", [(["CUSTOMER_ID"], "possible")]),
    "chance_pair": ("n % 97 as a_id, n % 89 as b_id", [(["A_ID", "B_ID"], "possible")]),
    "counter": ("n * n as revenue_cents, n as line", [(["LINE"], "exact")]),
    "not_minimal": (
        "n % 3 as store_id, dateadd(day, n, '2020-01-01'::date)::date as day",
        [(["DAY"], "possible")],
    ),
    "with_a_null": ("nullif(n, 7) as id, n % 4 as plan_id", [(["ID"], "near")]),
    "with_a_reference": ("n as id, greatest(n, 2) as customer_id", [(["ID"], "exact")]),
    "pair": ("floor(n / 4)::int as order_id, n % 4 as line_no", [(["ORDER_ID", "LINE_NO"], "exact")]),
    "rates": (
        "'c' || n % 4 as currency, dateadd(day, floor(n / 4), '2020-01-01'::date)::date as day, n / 7 as rate",
        [(["CURRENCY", "DAY"], "exact")],
    ),
    "targets": (
        "n % 3 as amount, floor(n / 12)::int as year, n % 12 as month",
        [(["YEAR", "MONTH"], "exact")],
    ),
    "near_pair": (
        "floor(n / 4)::int as order_id, iff(n = 5, 0, n % 4) as line_no",
        [(["ORDER_ID", "LINE_NO"], "near")],
    ),
}


def test_only_a_minimal_key_that_chance_does_not_explain_is_exact(cli):
    cli.shop(*(f"create table {name} as select {sql} from {numbers(200)}" for name, (sql, _) in KEYS.items()))
    assert {
        table["name"].split(".")[-1].lower(): [(key["columns"], key["basis"]) for key in table["keys"]]
        for table in cli.paid("profile")["tables"]
    } == {name: keys for name, (_, keys) in KEYS.items()}


def test_semi_structured_and_spatial_columns_get_non_null_counts(cli):
    cli.shop(
        "create table t (v variant, o object, a array, g geography, m geometry)",
        "insert into t select parse_json('1'), parse_json('{}'), parse_json('[]'), to_geography('POINT(1 2)'), to_geometry('POINT(1 2)')",
        "insert into t (v) select parse_json('2')",
    )
    columns = cli.paid("profile")["tables"][0]["columns"]
    assert [column["non_null"] for column in columns] == [2, 1, 1, 1, 1]
    assert {(c["distinct"], c["min"], c["max"], c["uniqueness"]) for c in columns} == {
        (None, None, None, "not_judged")
    }


@pytest.mark.parametrize("max_bytes", [100_000, 1])
def test_a_large_table_is_block_sampled_and_not_judged(cli, dex, max_bytes):
    cli.policy(databases=[TPCH], max_full_profile_bytes=max_bytes)
    [table] = cli.paid("profile", "orders")["tables"]
    assert (table["rows"], table["keys"], table["sample_percent"] > 0) == (15_000, [], True)
    assert {(c["uniqueness"], c["rows_read"] > 0) for c in table["columns"]} == {("not_judged", True)}
    assert dex.sent("count(*)") == dex.sent("sample system") != []
    assert "% of blocks" in cli("profile", "orders").out

    cli.policy(databases=[TPCH])
    assert cli.paid("profile", "orders")["tables"][0]["keys"] == [
        {"columns": ["O_ORDERKEY"], "basis": "exact"}
    ]


def test_an_unchanged_table_is_not_profiled_twice(cli, dex, postgres):
    dex.use_ledger(postgres.new_database())
    cli.shop(
        "create table a as select 1 as id", "create table b as select 1 as id", "create table empty (id int)"
    )
    first = cli.paid("profile")["tables"]
    assert (len(dex.sent("approx_count")), first[2]["status"]) == (2, "complete")
    assert cli.json("profile")["tables"] == [{**table, "reused": True} for table in first]
    assert len(dex.sent("approx_count")) == 2
    for change in (
        "insert into b values (2)",
        "update b set id = 3 - id",
        "alter table b add column c int",
        "create or replace table b as select * from b",
    ):
        cli.shop(change)
        assert [table["reused"] for table in cli.paid("profile")["tables"]] == [True, False, True], change
    assert not cli.paid("profile", "a", "--refresh")["tables"][0]["reused"]


def age_profiles(seconds):
    with settings.ledger().database.writing() as connection:
        connection.execute(update(profiles).values(taken_at=profiles.c.taken_at - seconds))


def test_an_update_outdates_a_profile_and_a_table_with_no_token_keeps_its_own_for_a_day(cli, dex):
    dex.sandbox.reset(readings={"token_rights": "more"})
    dex.admin("create database raw", "create schema raw.shop")
    cli.shop(
        *(f"create table {name} as select 1 as id" for name in ("same", "tokenless", "updated")),
        *(f"grant update on table {name} to role transformer" for name in ("same", "updated")),
    )
    cli.paid("query", "select 1 from raw.shop.same, raw.shop.tokenless, raw.shop.updated")
    cli.shop("update updated set id = 2")
    assert cli.json("relationships")["outdated"] == ["RAW.SHOP.UPDATED"]
    assert [table["reused"] for table in cli.paid("profile")["tables"]] == [True, True, False]
    age_profiles(86_400)
    assert [table["reused"] for table in cli.paid("profile")["tables"]] == [True, False, True]


def test_where_a_token_needs_a_warehouse_none_is_woken_for_it(cli, dex):
    dex.sandbox.reset(readings={"token_cost": "wakes"})
    dex.admin("create database raw", "create schema raw.shop")
    cli.shop("create table t as select 1 as id")
    assert (cli("profile").code, dex.state()) == ("confirmation_needed", "SUSPENDED")
    assert [statement.error_code for statement in dex.sent("last_change_commit_time")] == [606]
    cli.paid("profile")
    assert cli.json("profile")["tables"][0]["reused"]


def test_a_budget_that_ends_midway_gives_partial_results_and_the_next_run_goes_on(cli, dex):
    cli.shop(PEOPLE, slow_view("slow"), "create view unreached as select id from people")
    ran = cli("profile", "slow", "people", "unreached", "--confirm", "--budget", 66, "--json")
    result, tables = ran.json, by_name(ran.json["tables"])
    assert (ran.status, result["partial"], result["stopped_by"]["code"]) == (3, True, "killed_at_budget")
    assert [table["status"] for table in result["tables"]] == ["not_profiled", "partial", "not_profiled"]
    assert tables["RAW.SHOP.PEOPLE"]["keys"] == [{"columns": ["ID"], "basis": "approximate"}]
    assert tables["RAW.SHOP.PEOPLE"]["columns"][0]["uniqueness"] == "approximately_unique"
    assert "Partial: RAW.SHOP.SLOW: the budget ended." in ran.err
    assert dex.billed() <= 66
    dex.assert_ledger_equals_meter()

    aggregates = len(dex.sent("approx_count"))
    assert cli.paid("profile", "people")["tables"][0]["keys"] == [{"columns": ["ID"], "basis": "exact"}]
    assert len(dex.sent("approx_count")) == aggregates


def test_a_500_column_table_is_batched_and_resumes_after_an_interruption(cli, dex, monkeypatch):
    cli.shop(
        f"create table wide as select {', '.join(f'n + {i} as c{i}' for i in range(500))} from {numbers(3)}"
    )
    cli.policy(exact_ranges="wide.*")
    attempt = Spending.attempt

    def interrupted(spending, *arguments):
        if spending.answered == 2:
            raise KeyboardInterrupt
        return attempt(spending, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Spending, "attempt", interrupted)
        assert cli("profile", "--confirm", "--budget", 300).status == 130
    columns = cli.paid("profile")["tables"][0]["columns"]
    assert [(c["name"], c["min"], c["max"]) for c in columns] == [(f"C{i}", i + 1, i + 3) for i in range(500)]
    assert len(dex.sent("approx_count")) == 500 / profiler.BATCH
    dex.assert_ledger_equals_meter()


def test_spending_needs_a_confirmation_which_cannot_override_a_ceiling(cli, dex):
    cli.shop(PEOPLE)
    for command in (("profile",), ("query", "select * from raw.shop.people"), ("cluster", "people")):
        unconfirmed = cli(*command)
        assert (unconfirmed.code, "Estimate, with" in unconfirmed.err) == ("confirmation_needed", True)
        assert cli(*command, "--confirm", "--budget", 601).code == "not_allowed"
        assert cli(*command, "--confirm", "--budget", 10).code == "budget_too_small"
    cli.policy(budget={"session_ceiling": 30})
    assert cli("profile", "--confirm", "--budget", 300).code == "budget_too_small"
    assert dex.state() == "SUSPENDED"


def test_a_table_that_the_role_may_not_read_does_not_stop_the_others(cli, dex):
    cli.shop(
        PEOPLE,
        "create table secret as select 1 as id",
        "revoke select on table raw.shop.secret from role transformer",
        "grant insert on table raw.shop.secret to role transformer",
    )
    result = cli.paid("profile", status=3)
    assert [table["status"] for table in result["tables"]] == ["complete", "not_profiled"]
    assert result["left_undone"]["RAW.SHOP.SECRET"].startswith("Snowflake error 003001 in query ")


def test_names_that_are_wrong_or_ambiguous_are_refused(cli, dex):
    dex.sandbox.add_tables("raw.shop", ["T", "T2"])
    dex.sandbox.add_tables("raw.other", ["T"])
    for name, words in (
        ("t", "RAW.OTHER.T, RAW.SHOP.T"),
        ("nope", "No table"),
        ("a b", "not a Snowflake name"),
        ("a.b.c.d", "too many"),
    ):
        ran = cli("profile", name)
        assert (ran.code, words in ran.err) == ("bad_argument", True)
    assert [table["name"] for table in cli.json("profile", "shop.t", "RAW.shop.T")["tables"]] == [
        "RAW.SHOP.T"
    ]


def test_a_newer_format_is_refused(cli, dex):
    dex.sandbox.add_tables("raw.shop", ["T"])
    cli.json("profile")
    with settings.ledger().database.writing() as connection:
        body = json.loads(connection.scalar(select(profiles.c.body)))
        connection.execute(update(profiles).values(body=json.dumps({**body, "format": body["format"] + 1})))
    assert cli("profile").code == "ledger_too_new"


def test_a_role_is_not_shown_the_profile_that_another_made(cli, dex):
    grants = (
        "usage on database raw",
        "usage on schema raw.shop",
        "usage on warehouse transforming_xs",
        "insert on table t",
    )
    cli.shop(
        "create table t as select 1 as id",
        "create role loader",
        *(f"grant {grant} to role loader" for grant in grants),
    )
    assert cli.paid("profile")["tables"][0]["columns"]
    dex.connection(private_key_file=None, role="loader")
    assert "error 003001" in cli.paid("profile", status=1)["message"]
