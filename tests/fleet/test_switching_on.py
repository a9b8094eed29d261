"""Ten stock DAGs go from observe mode through `init` to enforce mode, with no edit and no outcome changed."""

import json
import os
import textwrap

import pytest

from airflow_dex.core.policy import file
from airflow_dex.integration.task import running
from tests.cli.test_commands import command  # noqa: F401
from tests.cosmos.test_dbt_utils import PACKAGE, copy
from tests.cosmos.test_jaffle_shop import PROJECT
from tests.gate_all.conftest import STOCK
from tests.gate_all.test_other_operators import stock_hook_stays_here  # noqa: F401
from tests.support.deployment import TPCH, XL, XS

DAGS = {
    "daily_sql": f"""
        Sql(task_id="build", sql='''
            create or replace table orders as select * from {TPCH}.orders limit 1000;
            begin; delete from orders where o_orderkey < 100; commit;
            select count(*) from orders''', split_statements=True
        ) >> Sql(task_id="broken", sql="select no_such_column from orders")
    """,
    "script_with_variables": f"""
        Sql(task_id="run", sql=[
            "set (wh, source) = ('wide', '{TPCH}.nation')",
            "use role analyst",
            "use warehouse identifier($wh)",
            "alter session set query_tag = 'finance_daily', statement_timeout_in_seconds = 120",
            "select count(*), current_warehouse() from identifier($source)",
        ])
    """,
    "checks": f"""
        [
            SnowflakeCheckOperator(task_id="passes", snowflake_conn_id="snowflake_default", sql="select count(*) from {TPCH}.region"),
            SnowflakeCheckOperator(task_id="fails", snowflake_conn_id="snowflake_default", sql="select count(*) - 5 from {TPCH}.region"),
            SqlSensor(task_id="sensor", sql="select count(*) from raw.landing.events", poke_interval=0.1, timeout=5),
        ]
    """,
    "load": """
        from airflow.providers.snowflake.transfers.copy_into_snowflake import CopyFromExternalStageToSnowflakeOperator
        Sql(task_id="table", sql="create or replace table loaded (n int)") >> CopyFromExternalStageToSnowflakeOperator(
            task_id="copy", table="loaded", stage="inbox", file_format="(type = csv)", autocommit=True
        )
    """,
    "python_tasks": f"""
        @task
        def frame():
            return int(SnowflakeHook().get_df("select * from {TPCH}.nation").shape[0])

        @task
        def engine(rows):
            with SnowflakeHook(warehouse="{XL}").get_sqlalchemy_engine().begin() as connection:
                return int(connection.exec_driver_sql(f"select count(*) + {{rows}} from {TPCH}.region").scalar())

        engine(frame())
    """,
    "mapped": f"""
        Sql.partial(task_id="each").expand(sql=[f"select count(*) from {TPCH}.{{name}}" for name in ("part", "supplier")])
    """,
    "sql_api": f"""
        SnowflakeSqlApiOperator(
            task_id="batch", statement_count=2, poll_interval=0.2, deferrable=True, do_xcom_push=False,
            sql="create or replace table api as select * from {TPCH}.region; insert into api select * from api",
        )
    """,
    "procedures_and_tasks": """
        def audit(context):
            SnowflakeHook().run("insert into raw.landing.events values (2)", autocommit=True)

        Sql(task_id="set_up", sql=[
            "create warehouse if not exists wide",
            "create or replace task nightly warehouse = wide as select 1",
            "create or replace procedure p() returns varchar language sql as $$ begin return 'done'; end $$",
            "call p()",
            "select * from table(result_scan(last_query_id()))",
        ], split_statements=False, on_success_callback=audit)
    """,
}
SELECTION = (
    ""
    if os.environ.get("DEX_FULL")
    else "select='+test_pivot +test_star +test_union data_pivot_expected data_star_expected data_union_expected', indirect_selection='cautious',"
)
COSMOS = """
    from cosmos import DbtBuildLocalOperator, ProfileConfig
    from cosmos.constants import InvocationMode
    import json, pathlib

    def keep(folder, context, **_):
        results = json.loads(pathlib.Path(folder, "target/run_results.json").read_text())["results"]
        context["ti"].xcom_push("return_value", sorted([each["unique_id"], each["status"]] for each in results))

    DbtBuildLocalOperator(
        task_id="build", project_dir={project!r}, install_deps=False, emit_datasets=False, callback=keep,
        invocation_mode=InvocationMode.SUBPROCESS, should_store_compiled_sql=False, {more}
        profile_config=ProfileConfig({name!r}, "snowflake", {project!r} + "/profiles.yml"),
    )
"""


def dbt_dag(dex, project, name, more=""):
    target = {
        "type": "snowflake",
        "account": dex.sandbox.account,
        "host": "127.0.0.1",
        "port": dex.sandbox.port,
    }
    target |= {
        "user": "U",
        "password": "p",
        "role": "{{ env_var('SF_ROLE') }}",
        "warehouse": XS,
        "threads": 4,
    }
    target |= {"database": "ANALYTICS", "schema": name, "query_tag": '{"team":"fin"}'}
    (project / "profiles.yml").write_text(json.dumps({name: {"outputs": {"snowflake": target}}}))
    return COSMOS.format(project=str(project), name=name, more=more)


@pytest.mark.timeout(900)
def test_from_observe_through_init_to_enforce(dex, command, monkeypatch):  # noqa: F811
    if not (PACKAGE.is_dir() and PROJECT.is_dir()):
        pytest.skip(f"The dbt projects are not in {PROJECT.parent}")
    monkeypatch.setattr(running, "_latest", None)
    dex.sandbox.reset(auto_suspend=600, suspend_check=30)
    dex.setenv(AIRFLOW__DEX__GATE_ALL="True", SF_ROLE="ANALYST")
    dex.connection(warehouse=XS)
    dex.admin(
        "create warehouse wide warehouse_size = medium max_cluster_count = 3 initially_suspended = true",
        *(
            "create database raw",
            "create schema raw.landing",
            "create table raw.landing.events as select 1 as n",
        ),
    )
    dex.add_role("analyst")
    dex.admin(
        "grant create warehouse on account to role transformer",
        "grant insert on table raw.landing.events to role transformer",
    )
    dex.sandbox.stage_file("inbox", "a.csv", "1\n2\n")
    utils = copy(PACKAGE / "integration_tests", dex.folder / "utils")
    copy(PACKAGE, utils / "dbt_packages" / "dbt_utils", "integration_tests")
    dags = {
        **DAGS,
        "jaffle_shop": dbt_dag(dex, copy(PROJECT, dex.folder / "jaffle"), "jaffle_shop"),
        # test_dbt_utils.py builds all of it. Here that takes DEX_FULL=1.
        "dbt_utils": dbt_dag(dex, utils, "integration_tests", SELECTION),
    }

    def outcomes():
        found = {}
        for name, body in dags.items():
            source = STOCK.format(name=name, retries=0) + textwrap.indent(textwrap.dedent(body), "    ")
            for task_id, task in dex.run_file(source, name)["tasks"].items():
                assert task["dex_ledger"]["code"] is None, task["dex_summary"]
                found[name, task_id] = task["state"], task.get("return_value") if name != "load" else None
        return found

    dex.policy_file.unlink()
    assert command("init")[0] == 0
    observed = outcomes()
    failed = [key for key, (state, _) in observed.items() if state != "success"]
    assert (len(dags), failed) == (10, [("daily_sql", "broken"), ("checks", "fails")])

    status, written = command("init", "--output", dex.folder / "new.yml", "--json")
    assert (status, written["only_observed"]) == (0, [])
    (dex.folder / "new.yml").replace(dex.policy_file)
    listed = file.read(dex.policy_file).policy().snowflake
    assert (sorted(listed.warehouses), listed.allow_outside_spend) == (
        [XL, XS, "WIDE"],
        ("query_acceleration", "tasks"),
    )
    assert {("RAW",), ("SNOWFLAKE_SAMPLE_DATA",)} <= set(listed.databases)
    assert command("replay")[0] == 0

    sent_before = len(dex.sandbox.statements())
    assert outcomes() == observed
    timeouts = [each.timeout for each in dex.sandbox.statements()[sent_before:] if each.warehouse]
    assert max(filter(None, timeouts)) <= 600  # A batch has none of its own.
