"""No stop leaves a table half written."""

import pytest

from tests.support.dbt_project import dbt_tasks, model

STEPWISE = """
{% macro get_incremental_stepwise_sql(arguments) %}
  delete from {{ arguments.target_relation }};
  insert into {{ arguments.target_relation }} select * from {{ arguments.temp_relation }}
{% endmacro %}
"""
# dbt reads a temporary table, which is quick. As a view, the model's SYSTEM$WAIT is paid at each read.
ALWAYS_A_VIEW = "{% macro dbt_snowflake_get_tmp_relation_type(a, b, c) %}{{ return('view') }}{% endmacro %}"


def rows(dex, table):
    return dex.peek(f"select id, note from {table} order by id")


@pytest.mark.parametrize(
    ("strategy", "config", "budget", "deletes"),
    [
        ("delete+insert", {"unique_key": "id"}, 3.5, True),
        (
            "microbatch",
            {"event_time": "at", "batch_size": "year", "begin": "2020-01-01", "lookback": 0},
            1,
            True,
        ),
        ("stepwise", {}, 1, True),
        ("merge", {"unique_key": "id"}, 1, False),
        ("append", {}, 1, False),
        ("insert_overwrite", {}, 1, False),
    ],
)
def test_a_model_killed_in_its_last_write(dex, strategy, config, budget, deletes):
    dex.admin(
        "create table m (id int, at timestamp_ntz, note varchar)", "insert into m select 1, sysdate(), 'old'"
    )
    select = "select 1 as id, sysdate()::timestamp_ntz as at, system$wait(2) as note"
    files = {
        "models/m.sql": model(select, materialized="incremental", incremental_strategy=strategy, **config),
        "macros/all.sql": STEPWISE + ALWAYS_A_VIEW,
    }
    task = dex.run(dbt_tasks(dex, files, mapping=f"budget={budget}"))["tasks"]["m"]
    assert task["dex_ledger"]["code"] == "killed_at_budget"
    assert [statement.error_code for statement in dex.sent("delete from")] == [None] * deletes
    assert rows(dex, "m") == [(1, "old")]

    dex.run(dbt_tasks(dex, files, mapping="budget=30"))
    assert rows(dex, "m").count((1, "old")) == (strategy == "append")
    assert len(rows(dex, "m")) == 1 + (strategy == "append")


@pytest.mark.parametrize("full_refresh", [False, True])
def test_a_seed_that_is_refused_its_load(dex, full_refresh):
    dex.admin("create table s (id int, note varchar)", "insert into s values (1, 'old')")
    body = dbt_tasks(dex, {"seeds/s.csv": "id,note\n2,new\n"}, f"full_refresh={full_refresh}")
    dex.policy(budget={"session_ceiling": 0})
    assert dex.run(body)["tasks"]["s"]["dex_ledger"]["code"] == "budget_spent"
    assert rows(dex, "s") == [(1, "old")]
    assert [row[1] for row in dex.admin("show tables in schema analytics.public")] == ["S"]

    dex.policy()
    assert dex.run(body)["run_state"] == "success"
    assert rows(dex, "s") == [(2, "new")]
    assert [row[1] for row in dex.admin("show tables in schema analytics.public")] == ["S"]


def test_an_empty_seed_is_created(dex):
    assert dex.run(dbt_tasks(dex, {"seeds/s.csv": "id,note\n"}))["run_state"] == "success"
    assert rows(dex, "s") == []
