"""Installed under MWAA's constraints for each supported Airflow, which bring older providers than ours."""

import json
import os
from pathlib import Path

import pytest

from airflow_dex.integration.task import settings
from tests.dbt_tools.support import IS_FULL
from tests.support import virtualenvs
from tests.support.cluster import Cluster
from tests.support.dbt_project import IMPORTS, write_project
from tests.support.deployment import TPCH, XS, dag_source
from tests.support.programs import until
from tests.support.virtualenvs import output

pytestmark = [
    pytest.mark.timeout(900),
    pytest.mark.skipif(
        not virtualenvs.CONSTRAINTS.exists(), reason="MWAA's constraints are not in ../shared/data"
    ),
]

API = """
from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator

def Api(name, sql, kind=DexSnowflakeSqlApiOperator, **more):
    return kind(task_id=name, sql=sql, access="write", poll_interval=0.5, **more)
"""
OURS = """
from airflow.providers.common.compat.sdk import TaskDeferred
from airflow_dex.operators.inside import DexExecuteTaskOperator

class DiesOnce(DexSnowflakeSqlApiOperator):
    def execute(self, context):
        self.deferrable = context["ti"].try_number == 1
        try:
            return super().execute(context)
        except TaskDeferred:  # It leaves what a dead worker leaves: a window, a request and its stored handle.
            raise RuntimeError("died") from None

Api("waited", "select system$wait(0.11)", timeout=7, durable=False, cancel_on_kill=False)
Api("deferred", "select system$wait(1.12)", deferrable=True)
Api("retried", "insert into t select 1 where system$wait(2) is not null", DiesOnce, retries=1)
DexExecuteTaskOperator(task_id="graph", root_task="root", poll_interval=0.5)
"""
DBT = """
DbtTaskGroup(
    group_id="dbt",
    project_config=ProjectConfig({project!r}, install_dbt_deps=False),
    profile_config=ProfileConfig("small", "prod", profile_mapping=DexSnowflakeProfileMapping()),
    execution_config=ExecutionConfig(dbt_executable_path={dbt!r}),
    render_config=RenderConfig(invocation_mode=InvocationMode.SUBPROCESS),
) >> Sql(task_id="count", sql="select count(*) from m")
"""
STOCK = """
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.snowflake.operators.snowflake import SnowflakeSqlApiOperator

class Own(SnowflakeSqlApiOperator):
    def execute(self, context):
        self.sql += ", 'own'"
        super().execute(context)

SQLExecuteQueryOperator(task_id="sql", conn_id="snowflake_default", sql="select system$wait(0.1), '{mode}'")
for name, kind, defers in (("waited", Own, False), ("deferred", SnowflakeSqlApiOperator, True)):
    kind(task_id=name, sql="select system$wait(1), '{mode}'", deferrable=defers, poll_interval=0.5)
"""
ASKS = "Sql(task_id='t', sql='select system$wait(803)', access='write', on_refusal='ask')"


@pytest.fixture
def installed(version, wheel):
    """The programs of a virtualenv with this version of Airflow."""
    return virtualenvs.build(f"mwaa-{version}", wheel) / "bin"


@pytest.mark.parametrize("version", ["3.1.8", *(["3.2.1", "3.3.1"] if IS_FULL else [])])
def test_every_module_imports_and_every_kind_of_task_runs(dex, installed, dbt_virtualenv, version):
    packages = json.loads(output("uv", "pip", "list", "--format=json", "--python", installed / "python"))
    unwanted = ("dbt", "duckdb", "fakesnow", "pytest", "hypothesis")
    assert [package for package in packages if package["name"].startswith(unwanted)] == []

    dex.grant("task_graph")
    dex.admin(
        "create table t (a int)",
        f"create task root warehouse = {XS} user_task_timeout_ms = 20000 as select system$wait(0.1)",
    )
    overrides = [
        {"dags": "observed", "budget": {"mode": "observe"}},
        {"dags": "asks", "budget": {"run_ceiling": 0}, "approvals": {"limit": "5m"}},
    ]
    dex.policy(overrides=overrides)
    model = f"{{{{ config(materialized='table') }}}} select * from {TPCH}.region"
    project = write_project(dex.folder, {"models/m.sql": model})
    # 3.1 has the same provider as 3.2.
    modes = ("enforced", "observed") if version >= "3.2" else ()
    dags = {
        "ours": API
        + OURS
        + IMPORTS
        + DBT.format(project=str(project), dbt=str(dbt_virtualenv / "bin" / "dbt")),
        **{mode: STOCK.format(mode=mode) for mode in modes},
        **({"asks": ASKS} if version == "3.2.1" else {}),
    }
    (dex.folder / "dags").mkdir()
    for name, body in dags.items():
        (dex.folder / "dags" / f"{name}.py").write_text(dag_source(name, body))
    env = {
        **os.environ,
        "PATH": os.defpath,
        "AIRFLOW__COSMOS__CACHE_DIR": str(dex.folder / "cosmos"),
        "AIRFLOW__DEX__GATE_ALL": "True",
    }
    program, result = Path(__file__).with_name("under_pins.py"), dex.folder / "result.json"
    output(installed / "python", "-P", program, dex.sandbox.url, result, env=env, cwd=dex.folder)
    found = json.loads(result.read_text())

    public = (
        "operators.sql_api",
        "operators.inside",
        "triggers.sql_api",
        "sensors.budget",
        "cosmos",
        "ui.app",
    )
    assert {f"airflow_dex.{name}" for name in public} <= set(found["modules"])
    assert found["missing"] == found["variables"] == []
    tasks = {f"{dag}.{name}": task for dag, run in found["runs"].items() for name, task in run.items()}
    if asked := tasks.pop("asks.t", None):
        assert (asked["state"], dex.sent("wait(803)")) == ("failed", [])
        assert f"approvals need Airflow 3.3 or later, and this is {version}" in asked["dex_ledger"]["message"]
    assert {name: task.get("dex_summary") for name, task in tasks.items() if task["state"] != "success"} == {}
    charged = {f"{entry['dag_id']}.{entry['task_id']}" for entry in dex.entries(kind="settlement")}
    assert charged == tasks.keys() >= {"ours.dbt.m_run", "ours.count", "ours.graph"}

    for mode in modes:
        assert [statement.timeout <= 60 for statement in dex.sent(f"'{mode}'")] == [mode == "enforced"] * 3
    assert len(dex.sent("'own'")) == len(modes)
    assert [statement.timeout for statement in dex.sent("wait(0.11)")] == [7]
    assert (tasks["ours.retried"]["tries"], len(dex.sent("insert into t"))) == (2, 1)
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("version", ["3.2.1"])
def test_the_triggerer_and_the_pages_under_a_real_airflow(dex, installed, postgres, version):
    """Its triggers get no `on_kill`, so one has to tell a marked task from a restart."""
    dex.use_ledger(postgres.new_database())
    dex.policy(budget={"ceiling": 900})
    dags = {"d.py": dag_source("d", API + "Api('t', 'select 1; select system$wait(801)', deferrable=True)")}
    env = dex.env | {"PATH": os.pathsep.join([str(installed), os.defpath])}
    env |= {
        "AIRFLOW__TRIGGERER__JOB_HEARTBEAT_SEC": "1",
        "AIRFLOW__TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "5",
    }
    components = ("api-server", "scheduler", "worker", "triggerer")

    with Cluster(dex.folder, postgres.new_database(), dags, env, components) as airflow:
        run = airflow.trigger("d")
        until(dex.polled_by_triggers, 300)
        triggerer = airflow._processes["triggerer"]
        triggerer.terminate()
        triggerer.wait(120)
        airflow.start("triggerer")
        until(lambda: dex.polled_by_triggers() >= 2, 300)
        assert run.task("t")["state"] == "deferred"
        assert not any(statement.ended for statement in dex.sent("system$wait(801)"))

        run.mark("t", "failed")
        until(lambda: not settings.ledger().open_windows(), 120)

        [plugin] = [each for each in airflow.api("GET", "/plugins")["plugins"] if each["name"] == "dex"]
        assert len(plugin["external_views"]) == 5
        page = airflow._client.get("/dex/", params={"dag_id": "d"})
        assert (page.status_code, XS in page.text) == (200, True)

    assert {statement.error_code for statement in dex.sent("system$wait(801)")} == {604}
    assert [entry["status"] for entry in dex.entries(kind="settlement")] == ["stopped"]
    dex.assert_ledger_equals_meter()
