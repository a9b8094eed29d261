"""Stock Cosmos groups, the SQL API operator and the copy operator under gate_all."""

import json
from urllib.parse import urlsplit

import pytest
from airflow.providers.snowflake.hooks.sql_api import SnowflakeSqlApiHook

from tests.support.dbt_project import model, write_project
from tests.support.deployment import TPCH, XL
from tests.warehouse.examples import states

MISSPELT = {"mode": "observe", "cieling": 1}


@pytest.fixture(autouse=True)
def stock_hook_stays_here(dex, monkeypatch):
    """It builds a snowflakecomputing.com address, whatever the connection says."""
    here = urlsplit(dex.sandbox.url).netloc
    for name in ("_make_api_call_with_retries", "_make_api_call_with_retries_async"):

        def redirected(hook, method, url, *args, call=getattr(SnowflakeSqlApiHook, name), **kwargs):  # noqa: B008
            return call(hook, method, urlsplit(url)._replace(netloc=here).geturl(), *args, **kwargs)

        monkeypatch.setattr(SnowflakeSqlApiHook, name, redirected)


def cosmos(dex, models, warehouse=XL):
    project = write_project(dex.folder, {f"models/{name}.sql": sql for name, sql in models.items()})
    address = {"host": "127.0.0.1", "port": dex.sandbox.port, "warehouse": warehouse}
    return f"""
from cosmos import DbtTaskGroup, ProfileConfig, ProjectConfig, RenderConfig
from cosmos.constants import LoadMode
from cosmos.profiles import SnowflakeEncryptedPrivateKeyFilePemProfileMapping as Mapping

DbtTaskGroup(
    group_id="dbt",
    project_config=ProjectConfig({str(project)!r}, install_dbt_deps=False),
    profile_config=ProfileConfig("small", "prod", profile_mapping=Mapping("snowflake_default", {address})),
    render_config=RenderConfig(emit_datasets=False, load_method=LoadMode.CUSTOM),
)
"""


def test_a_cosmos_group_on_a_stock_mapping_is_gated_where_it_builds(dex, stock):
    dex.policy(budget={"ceiling": 3}, snowflake={"suspend_when_done": True})
    table = "{{ config(materialized='table') }} "
    run = stock(
        cosmos(
            dex,
            {
                "fine": f"{table}select * from {TPCH}.region",
                "slow": table + "select system$wait(60) as w from {{ ref('fine') }}",
            },
        )
    )

    assert states(run) == {"dbt.fine_run": "success", "dbt.slow_run": "failed"}
    assert run["tasks"]["dbt.slow_run"]["dex_ledger"]["code"] == "killed_at_budget"
    assert {s.warehouse for s in dex.sandbox.statements()} == {None, XL}
    assert dex.state(XL) == "SUSPENDED"
    dex.assert_ledger_equals_meter()


def test_in_observe_mode_dbt_builds_although_the_policy_has_a_mistake(dex, stock):
    dex.policy(budget=MISSPELT)
    run = stock(cosmos(dex, {"fine": f"select * from {TPCH}.region"}))

    assert states(run) == {"dbt.fine_run": "success"}
    assert run["tasks"]["dbt.fine_run"]["dex_ledger"]["would_refuse"][-1] == "policy_invalid"


def test_the_sql_api_operator_is_gated_on_its_own_warehouse(dex, stock):
    dex.admin("create warehouse stray initially_suspended = true")
    run = stock(
        f"""
        def api(name, **more):
            SnowflakeSqlApiOperator(task_id=name, sql="select system$wait(1)", poll_interval=0.2, **more)

        api("deferred", warehouse={XL!r}, deferrable=True)
        api("stray", warehouse="stray")
        """
    )

    assert states(run) == {"deferred": "success", "stray": "failed"}
    assert run["tasks"]["stray"]["dex_ledger"]["code"] == "warehouse_not_listed"
    [ran] = dex.sent("system$wait")
    assert (ran.warehouse, ran.timeout <= 60) == (XL, True)
    dex.assert_ledger_equals_meter()


def test_in_observe_mode_the_sql_api_operator_runs_although_the_policy_has_a_mistake(dex, stock):
    dex.policy(budget=MISSPELT)
    run = stock("SnowflakeSqlApiOperator(task_id='api', sql='select system$wait(0.1)', poll_interval=0.2)")

    assert states(run) == {"api": "success"}
    assert len(dex.sent("system$wait")) == 1


def test_the_copy_operator_loads_on_a_budget(dex, stock):
    dex.admin("create table loaded (n int, word varchar)")
    dex.sandbox.stage_file("landing", "rows.csv", "1,a\n2,b\n")
    run = stock(
        """
        from airflow.providers.snowflake.transfers.copy_into_snowflake import CopyFromExternalStageToSnowflakeOperator

        CopyFromExternalStageToSnowflakeOperator(task_id="copy", table="loaded", stage="landing", file_format="(type = csv)")
        """
    )

    assert run["tasks"]["copy"]["dex_ledger"]["billed_seconds"] >= 60
    assert dex.sent("copy into")[0].timeout <= 60
    assert dex.peek("select count(*) from loaded") == [(2,)]
    dex.assert_ledger_equals_meter()


def test_snowpark_tasks_and_engines_from_a_uri_are_stopped_at_the_ceiling(dex, stock):
    dex.policy(budget={"ceiling": 2})
    run = stock(
        """
        @task.snowpark
        def snowpark(session):
            assert session.create_dataframe([1, 2]).count() == 2
            session.sql("select system$wait(30)").collect()

        @task
        def uri():
            from sqlalchemy import create_engine
            with create_engine(SnowflakeHook().get_uri()).connect() as connection:
                connection.exec_driver_sql("select system$wait(31)")

        snowpark(), uri()
        """,
        retries=1,
    )
    assert {(task["tries"], task["dex_ledger"]["code"]) for task in run["tasks"].values()} == {
        (1, "killed_at_budget")
    }
    assert [statement.error_code for statement in dex.sent("system$wait")] == [630, 630]
    dex.assert_ledger_equals_meter()


def test_in_observe_mode_the_uri_is_the_stock_one_and_its_engine_is_recorded(dex, stock):
    dex.policy(budget={"mode": "observe"})
    dex.connection("a-password", private_key_file=None)
    body = """
        @task
        def uri():
            from sqlalchemy import create_engine
            with create_engine(uri := SnowflakeHook().get_uri()).connect() as connection:
                connection.exec_driver_sql("select system$wait(0.1)")
            return uri.startswith("snowflake://AIRFLOW:a-password@")
        uri()
    """
    assert stock(body)["tasks"]["uri"]["return_value"] is True
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_cosmos_with_a_profiles_yml_keeps_its_own_user_and_dbt_gets_no_credential(dex, stock, mode):
    dex.policy(budget={"mode": mode})
    dex.setenv(PLANTED=dex.sandbox.passphrase)
    target = {
        "type": "snowflake",
        "account": dex.sandbox.account,
        "host": "127.0.0.1",
        "port": dex.sandbox.port,
    }
    target |= {"user": "FROM_FILE", "private_key_path": str(dex.sandbox.key_file), "warehouse": XL}
    target |= {
        "private_key_passphrase": "{{ env_var('PLANTED') }}",
        "database": "analytics",
        "schema": "public",
    }
    (profiles := dex.folder / "profiles.yml").write_text(json.dumps({"small": {"outputs": {"prod": target}}}))
    project = write_project(
        dex.folder, {"models/m.sql": model("select '{{ env_var('PLANTED', 'unset') }}' as a")}
    )
    run = stock(f"""
        from cosmos import DbtRunLocalOperator, InvocationMode, ProfileConfig
        DbtRunLocalOperator(task_id="m", project_dir={str(project)!r}, invocation_mode=InvocationMode.SUBPROCESS,
            install_deps=False, profile_config=ProfileConfig("small", "prod", {str(profiles)!r}))
    """)
    assert run["tasks"]["m"]["dex_ledger"]["status"] == "success"
    assert {(login.user, login.method) for login in dex.sandbox.logins()} == {("FROM_FILE", "key_pair")}
    assert dex.peek("select a from m") == [("unset",)]
    dex.assert_ledger_equals_meter()
