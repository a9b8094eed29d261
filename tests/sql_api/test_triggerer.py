"""Under a real scheduler and triggerer, with Airflow and the ledger on Postgres, and gate_all on.

One test, so that one Airflow serves all its parts.
"""

import asyncio
import threading

import pytest
from sqlalchemy import NullPool, create_engine, text

from airflow_dex.integration.requests.trigger import in_thread
from airflow_dex.integration.task import settings
from tests.support.cluster import Cluster
from tests.support.dbt_project import dbt_dag, model
from tests.support.deployment import XL, XS, dag_source
from tests.support.postgres import with_driver
from tests.support.programs import until

IMPORTS = """
from functools import partial
from airflow_dex.operators.inside import DexExecuteTaskOperator
from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator, SnowflakeSqlApiOperator
Api = partial(DexSnowflakeSqlApiOperator, access="write", deferrable=True, poll_interval=1)
"""
DAGS = {
    "restarted": """
Api(task_id="statement", sql="update t set a = a + 1")
DexExecuteTaskOperator(task_id="graph", root_task="root", deferrable=True, poll_interval=1)
Api(task_id="killed", sql="select system$wait(801)")
SnowflakeSqlApiOperator(task_id="timed_out", sql="select 1; select system$wait(802)", deferrable=True,
    execution_timeout=timedelta(seconds=800))
""",
    "overrun": """
Api(task_id="t", sql="select system$wait(2); " * 100, budget=20)
""",
    "stock": """
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
SQLExecuteQueryOperator(task_id="t", conn_id="snowflake_default", sql="select system$wait(0.2)",
    hook_params={"warehouse": "transforming_xl"}) >> task(lambda: None, task_id="last")()
""",
    "unanswered": """
Sql(task_id="t", sql="select system$wait(803)", access="write", on_refusal="ask")
""",
}
OVERRIDES = [
    {"dags": "stock", "snowflake": {"suspend_when_done": True}},
    {"dags": "unanswered", "budget": {"run_ceiling": 0}, "approvals": {"limit": "5m", "timeout": 2}},
]
SETTINGS = {
    "AIRFLOW__DEX__GATE_ALL": "True",
    "AIRFLOW__TRIGGERER__JOB_HEARTBEAT_SEC": "1",
    "AIRFLOW__TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "5",
    "AIRFLOW__SCHEDULER__TRIGGER_TIMEOUT_CHECK_INTERVAL": "1",
}


def test_a_cancel_in_the_middle_of_a_poll_keeps_its_message():
    async def poll():
        loop, answered = asyncio.get_running_loop(), threading.Event()
        loop.call_later(0.05, asyncio.current_task().cancel, "by a user")
        with pytest.raises(asyncio.CancelledError, match="by a user"):
            await in_thread(lambda: answered.wait(60))
        answered.set()

    asyncio.run(poll())


@pytest.mark.timeout(900)
def test_reservations_outlive_the_worker_and_the_triggerer(dex, postgres):
    dex.use_ledger(postgres.new_database())
    dex.policy(budget={"ceiling": 900}, overrides=OVERRIDES)
    dex.run_setup_sql()
    dex.grant("task_graph")
    dex.admin(
        "create warehouse peek",
        "use warehouse peek",
        "create table t as select 0 a",
        f"create task root warehouse = {XS} user_task_timeout_ms = 800000 as update t set a = a + 10",
    )
    lock = dex.sandbox.connect(autocommit=False, warehouse="peek")
    lock.cursor().execute("update t set a = 100")
    dags = {f"{name}.py": dag_source(name, IMPORTS + body) for name, body in DAGS.items()}
    watched = dbt_dag(
        dex,
        {"models/m.sql": model()},
        "ExecutionMode.WATCHER",
        operator_args={"poke_interval": 1},
        manifest=True,
    )
    dags["watched.py"] = dag_source("watched", watched)
    database, components = postgres.new_database(), ("api-server", "scheduler", "worker", "triggerer")

    with Cluster(dex.folder, database, dags, dex.env | SETTINGS, components) as airflow:
        run = airflow.trigger("restarted")
        until(lambda: dex.polled_by_triggers() >= 4, 300)
        assert {run.task(name)["state"] for name in ("statement", "graph", "killed", "timed_out")} == {
            "deferred"
        }
        assert len(settings.ledger().open_windows()) == 4

        airflow.stop("triggerer")
        with create_engine(with_driver(database), poolclass=NullPool).begin() as metadata:
            metadata.execute(
                text("update task_instance set trigger_timeout = now() where task_id = 'timed_out'")
            )
        until(lambda: run.task("timed_out")["state"] == "failed", 300, every=0.5)
        until(lambda: run.xcom("timed_out")["status"] == "stopped", 90, every=0.5)
        assert all(s.ended for s in dex.sent("system$wait(802)"))

        before = dex.polled_by_triggers()
        airflow.start("triggerer")
        until(lambda: dex.polled_by_triggers() >= before + 3, 300)
        overrun = airflow.trigger("overrun")
        run.mark("killed", "failed")
        lock.commit()

        assert (run.ended(), overrun.ended()) == ("failed", "failed")
        assert [run.xcom(name)["status"] for name in ("statement", "graph")] == ["success", "success"]
        # The stop is final only if the triggerer took over soon enough to rule out a wait for a lock.
        assert overrun.xcom("t")["code"] in ("killed_at_budget", "waited_too_long")
        assert (
            0
            < len([each for each in dex.sent("select system$wait(2)") if ";" not in each.sql.rstrip("; ")])
            < 100
        )
        until(lambda: not settings.ledger().open_windows(), 60)

        stock, unanswered, watched = map(airflow.trigger, ("stock", "unanswered", "watched"))
        assert (stock.ended(), unanswered.ended(), watched.ended()) == ("success", "failed", "success")
        assert (stock.xcom("t")["warehouse"], dex.state(XL)) == (XL, "SUSPENDED")
        assert "nobody answered" in unanswered.xcom("t")["message"]
        assert not dex.sent("system$wait(803)")
        [entry] = dex.entries(dag_id="watched", node="model.small.m")
        assert watched.xcom("dbt.m_run")["billed_seconds"] == pytest.approx(
            entry["billed_seconds"], abs=0.001
        )

    assert [s.error_code for s in dex.sent("system$wait(801)")] == [604]
    assert dex.peek("select a from t") == [(111,)]
    # The graph has two: its first look, and its run.
    assert len(dex.entries(dag_id="restarted", kind="settlement")) == 5
    assert dex.entries(task_id="killed", kind="settlement")[0]["status"] == "stopped"
    dex.assert_ledger_equals_meter()
