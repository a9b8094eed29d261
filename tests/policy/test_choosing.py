"""Overrides by task, tag and owner; variables; patterns for names; and time zones."""

import pytest

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.policy.shared import portable, shared_budgets
from airflow_dex.exceptions import DexRefusal
from tests.gate.test_budgets import QUERY, refusal
from tests.support.deployment import TPCH, XL

OVERRIDES = """
budget: {ceiling: 1}
overrides:
  - {tags: ["tier 1", fin*], budget: {ceiling: 2}}
  - {owners: "*@example.com", budget: {ceiling: 3}}
  - {dags: sales, tasks: ["dbt.*_run"], budget: {ceiling: 4}}
"""


@pytest.mark.parametrize(
    ("dag_id", "labels", "ceiling"),
    [
        ("sales", Labels(), 1),
        ("sales", Labels("load", ("a", "tier 1")), 2),
        ("sales", Labels("load", ("finance",), ("airflow", "data@example.com")), 3),
        ("sales", Labels("dbt.orders_run", ("finance",)), 4),
        ("other", Labels("dbt.orders_run"), 1),
    ],
)
def test_each_key_of_an_override_must_match(read, dag_id, labels, ceiling):
    assert read(OVERRIDES).policy(dag_id, "any", labels).budget.ceiling.value == ceiling


def test_a_task_is_chosen_by_its_owner(dex):
    dex.policy(overrides=[{"owners": "ops", "budget": {"ceiling": 77}}])
    dex.run(f"Sql(task_id='t', sql='{QUERY}', owner='data, ops')")
    assert dex.sent(QUERY)[0].timeout == 77


def test_a_variable_is_text_and_is_read_anew(read, monkeypatch):
    text = """
snowflake:
  warehouse: ${STAGE}_XS
  credit_price_usd: ${PRICE:-2.5}
  suspend_when_done: ${SUSPEND:-true}
alerts: {notify: [{notifier: a.B, arguments: {token: "${TOKEN}", text: "$${STAGE} ${{ dex_alert.left }}"}}]}
"""
    monkeypatch.setenv("TOKEN", "a: [b] #c")
    for stage in ("DEV", "PROD"):
        monkeypatch.setenv("STAGE", stage)
        policy = read(text).policy()
        listed = policy.snowflake
        assert (listed.warehouse, listed.credit_price_usd, listed.suspend_when_done) == (
            f"{stage}_XS",
            2.5,
            True,
        )
    assert policy.alerts.notify[0].arguments == {
        "token": "a: [b] #c",
        "text": "${STAGE} ${{ dex_alert.left }}",
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("snowflake: {credit_price_usd: true}", "snowflake.credit_price_usd: is true, where a number is due"),
        ("snowflake: {rates: {gen2: false}}", "snowflake.rates.gen2: is false, where a number is due"),
        ("alerts: {at: [true]}", "where a number is due"),
        ("snowflake:\n  suspend_when_done: !!bool x", "line 2 is no valid !!bool. Remove any tag"),
        ("budget:\n  ceiling: 1\n  ceiling: 2", "`ceiling` is given twice, at lines 2 and 3"),
        (
            "teams:\n  fin: [*_fin]",
            "line 2, column 9 starts with `*`, which makes it a YAML alias. Put a pattern in quotes",
        ),
        ("teams:\n  fin: *", "Put a pattern in quotes"),
        ("budget:\n  ceiling: ${NOT_SET}", "budget.ceiling needs the environment variable NOT_SET"),
        ("budget: {ceiling: ${X}}", "put a variable in quotes"),
        ("budget: {timezone: Berlin}", "budget.timezone: 'Berlin' is not a time zone"),
        ("budget: {timezone: ../../etc/passwd}", "is not a time zone"),
        ("snowflake: {warehouse: 'ETL_*'}", "snowflake.warehouse: 'ETL_*' is not a Snowflake name"),
        ("snowflake: {databases: 'a.b.c*'}", "patterns for databases and schemas only"),
        ("labels: [a]", "labels: is not a key"),
    ],
)
def test_each_mistake_has_its_own_error(read, text, words):
    with pytest.raises(DexRefusal) as refused:
        read(text)
    assert words in refused.value.message


def test_a_merged_key_may_be_replaced(read):
    text = "budgets:\n  a: &a {limit: 1h, per: day}\n  b: &b {<<: *a, limit: 2h}\n  c: {<<: *b, per: week}"
    assert [(each.limit.value, each.per) for each in read(text).policy().budgets.values()][1:] == [
        (7200, "day"),
        (7200, "week"),
    ]


def test_patterns_and_zones_reach_a_trigger_or_a_container(read):
    policy = read("""
snowflake: {warehouse: xs, other_warehouses: ["etl_*", '"a*"']}
budget: {session_ceiling: 1h, timezone: Asia/Tokyo, max_wait: 7}
budgets: {same: {limit: 1h, per: day}, utc: {limit: 1h, per: day, timezone: UTC}}
""").policy()
    for each in (policy, Policy.model_validate(portable(policy))):
        assert [each.snowflake.lists(name) for name in ("ETL_BIG", "a*", "ab", "etl_big")] == [1, 1, 0, 0]
        assert [budget.resets / 3600 for budget in shared_budgets(each, TaskKey(), 0)] == [15, 15, 24]
        assert each.budget.max_wait == 7


def test_patterns_list_warehouses_and_sources(dex):
    dex.admin("create table t (n int)")
    dex.policy({"other_warehouses": "transforming_*", "databases": "*_sample_data.tpch_sf?"})
    dex.hook().run([f"use warehouse {XL}", QUERY])
    dex.hook(scope="tpch_sf1").run(f"select count(*) from {TPCH}.region")
    refused = refusal(dex.hook().run, "select * from t")
    assert (refused.code, "(*_SAMPLE_DATA.TPCH_SF?)" in refused.message) == ("source_not_allowed", True)
