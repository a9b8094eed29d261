"""Every kind of node, and every way for Cosmos to make tasks of them."""

import json
import subprocess
import sys

import pytest

from tests.support.dbt_project import dbt_dag, dbt_tasks, model, write_project
from tests.support.deployment import TPCH, dag_source

EVERY_KIND = {
    "seeds/s.csv": "id\n1\n",
    "models/m.sql": model(
        "select id, {{ lib.twice('id') }} as twice, '{{ env_var('COLOUR') }}' as colour, {{ var('n') }} as n from {{ ref('s') }}",
        schema="marts",
    ),
    "models/left_out.sql": model(tags=["left_out"]),
    "models/all.yml": """
models: [{name: m, columns: [{name: id, data_tests: [unique]}]}]
unit_tests:
  - {name: doubles, model: m, given: [{input: ref('s'), rows: [{id: 2}]}], expect: {rows: [{twice: 4}]}}
sources:
  - name: tpch
    database: snowflake_sample_data
    schema: tpch_sf1
    tables:
      - name: orders
        config: {loaded_at_field: "o_orderdate::timestamp_ntz", freshness: {error_after: {count: 99999, period: day}}}
""",
    "snapshots/history.sql": "{% snapshot history %}{{ config(unique_key='id', strategy='check', check_cols='all') }} select * from {{ ref('m') }} {% endsnapshot %}",
    "macros/tally.sql": f"{{% macro tally(column) %}}{{% do run_query('select max(' ~ column ~ ') from {TPCH}.nation') %}}{{% endmacro %}}",
    "packages.yml": "packages: [{local: lib}]",
    "lib/dbt_project.yml": "name: lib",
    "lib/macros/twice.sql": "{% macro twice(x) %}2 * {{ x }}{% endmacro %}",
}
TESTED = {
    "models/m.sql": model(),
    "models/m.yml": "models: [{name: m, columns: [{name: r_name, data_tests: [unique]}]}]",
}


def spender(dex, text):
    """The task whose tag is on the statement with this text."""
    [task_id] = {json.loads(statement.query_tag)["task_id"] for statement in dex.sent(text)}
    return task_id


def test_every_kind_of_node(dex):
    render = "exclude=['tag:left_out'], source_rendering_behavior=SourceRenderingBehavior.ALL"
    body = dbt_dag(dex, EVERY_KIND, render=render, operator_args={"pool_slots": 1}).replace(
        "install_dbt_deps=False", "install_dbt_deps=True, env_vars={'COLOUR': 'red'}, dbt_vars={'n': 3}"
    )
    body += """
from cosmos.operators.local import DbtRunOperationLocalOperator
like = dbt.children["dbt.s_seed"]
DbtRunOperationLocalOperator(
    task_id="tally", macro_name="tally", args={"column": "n_name"},
    **{name: getattr(like, name) for name in ("project_dir", "profile_config", "env", "vars", "emit_datasets")},
)
"""
    dex.policy({"databases": [TPCH]}, {"ceiling": 40})
    run = dex.run(body)
    assert {task["dex_ledger"]["status"] for task in run["tasks"].values()} == {"success"}
    assert {
        text: spender(dex, text)
        for text in (
            "s__dex_tmp",
            "'red' as colour, 3 as n from ANALYTICS",
            "dbt_internal_test",
            "dbt_internal_unit_test_actual",
            "dbt_valid_to",
            "max_loaded_at",
            "max(n_name)",
        )
    } == {
        "s__dex_tmp": "dbt.s_seed",
        "'red' as colour, 3 as n from ANALYTICS": "dbt.m.run",
        "dbt_internal_test": "dbt.m.test",
        "dbt_internal_unit_test_actual": "dbt.m.test",
        "dbt_valid_to": "dbt.history_snapshot",
        "max_loaded_at": "dbt.tpch_orders_source",
        "max(n_name)": "tally",
    }
    assert not dex.sent("left_out")
    assert all(statement.timeout <= 40 for statement in dex.sandbox.statements() if statement.warehouse)
    dex.assert_ledger_equals_meter()
    assert dex.peek("select twice, colour, n from analytics.public_marts.m") == [(2, "red", 3)]


@pytest.mark.parametrize(
    ("behavior", "tester"),
    [("NONE", None), ("AFTER_ALL", "dbt.project_test"), ("BUILD", "dbt.m_model_build")],
)
def test_each_other_test_behavior(dex, behavior, tester):
    run = dex.run(dbt_dag(dex, TESTED, render=f"test_behavior=TestBehavior.{behavior}", manifest=True))
    assert {task["dex_ledger"]["status"] for task in run["tasks"].values()} == {"success"}
    assert [json.loads(s.query_tag)["task_id"] for s in dex.sent("dbt_internal_test")] == [tester] * bool(
        tester
    )
    dex.assert_ledger_equals_meter()


def test_threads_that_overlap_count_once(dex):
    files = {f"models/m{n}.sql": model(f"select system$wait(3) as a{n}") for n in range(4)}
    body = dbt_tasks(dex, {}, mapping="budget=10") + "DbtRunLocalOperator(task_id='all', **shared)"
    write_project(dex.folder, files)
    task = dex.run(body)["tasks"]["all"]
    assert (task["state"], len({statement.session_id for statement in dex.sent("system$wait")})) == (
        "success",
        4,
    )
    assert 3 <= task["dex_ledger"]["statement_seconds"] < 10
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("mode", ["DBT_RUNNER", "SUBPROCESS"])
def test_later_tasks_parse_partially(dex, mode):
    def callback(name):
        return f"invocation_mode=InvocationMode.{mode}, callback=lambda project, **_: __import__('shutil').copy(f'{{project}}/logs/dbt.log', {str(dex.folder / name)!r})"

    dex.run(dbt_tasks(dex, TESTED, callback("first.log"), mapping="budget=20"))
    dex.run(dbt_tasks(dex, TESTED, callback("second.log"), mapping="budget=30"))
    assert "Nothing changed, skipping partial parsing" in (dex.folder / "second.log").read_text()


@pytest.mark.parametrize("manifest", [False, True])
def test_parsing_touches_neither_snowflake_nor_the_ledger(dex, manifest):
    dex.policy_file.write_text("not: [a policy")
    bag = dex.parse(dag_source("parsed", dbt_dag(dex, TESTED, manifest=manifest)))
    assert set(bag.dags["parsed"].task_ids) == {"dbt.m.run", "dbt.m.test"}
    assert (dex.sandbox.logins(), list(dex.folder.rglob("*ledger*"))) == ([], [])


@pytest.mark.parametrize("module", ["cosmos", "integration.cosmos.consumer", "integration.gate_all.tasks"])
def test_what_every_task_imports_does_not_import_the_gate(module):
    assert not {"airflow_dex.core.gate", "airflow_dex.core.ledger", "snowflake.connector"} & loaded_with(
        module
    )


def test_a_task_that_runs_dbt_in_a_subprocess_can_start_it_before_the_connector_is_loaded():
    assert "snowflake.connector" not in loaded_with("integration.cosmos.local")


def loaded_with(module):
    script = f"import sys, airflow, airflow_dex.{module}; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert f"airflow_dex.{module}" in modules
    return modules
