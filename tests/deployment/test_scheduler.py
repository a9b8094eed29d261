"""Under a real scheduler, API server and Celery worker, with Airflow and the ledger on Postgres.

One test, so that one Airflow serves all its parts.
"""

import os
import signal
import time
from contextlib import suppress

import psutil
import psycopg
import pytest

from airflow_dex.integration.task import settings
from airflow_dex.sandbox.wire import app
from tests.support.cluster import Cluster
from tests.support.dbt_project import IMPORTS, write_project
from tests.support.deployment import XL, XS, dag_source
from tests.support.programs import until

SQL = """
Sql(task_id="t", sql="{{ dag_run.conf.sql if ti.try_number == 1 else dag_run.conf.again }}", access="write",
    budget="{{ dag_run.conf.budget }}", hook_params={"warehouse": "{{ dag_run.conf.get('warehouse', 'transforming_xs') }}"})
"""
DBT = """{imports}
from cosmos.operators.local import DbtRunLocalOperator
DbtRunLocalOperator(task_id="t", project_dir={project!r}, invocation_mode=InvocationMode.{mode}, emit_datasets=False,
    install_deps=False, profile_config=ProfileConfig("small", "prod", profile_mapping=DexSnowflakeProfileMapping(budget={budget})))
"""
RESIZED = """
import time
from airflow.sdk import TaskGroup
from airflow_dex.operators.warehouse import resized
with TaskGroup("g") as group:
    task(task_id="slow")(lambda: time.sleep(300))()
resized(group, "LARGE")
"""
MODEL = """{{ config(materialized='table', post_hook='create table after_the_end (a int)') }}
select system$wait(500) as a, '{{ invocation_id }}' as b"""
DETACHED_AFTER = 90
"""In place of Snowflake's five minutes. It is longer than a lease, and shorter than the rest of the test."""


@pytest.mark.timeout(900)
def test_budgets_hold_across_workers_stops_and_retries(dex, postgres, monkeypatch):
    monkeypatch.setattr(app, "DETACHED_AFTER", DETACHED_AFTER)
    dex.use_ledger(postgres.new_database())
    project = str(write_project(dex.folder, {"models/m.sql": MODEL}))
    dags = {name: dag_source(name, SQL, retries=name == "retried") for name in ("one", "two", "retried")}
    for name, mode, budget in (
        ("dbt_runner", "DBT_RUNNER", 90),
        ("dbt_process", "SUBPROCESS", 90),
        ("orphan", "SUBPROCESS", 20),
    ):
        dags[name] = dag_source(name, DBT.format(imports=IMPORTS, project=project, mode=mode, budget=budget))
    dags["resized"] = dag_source("resized", RESIZED).replace(
        "DAG(", "DAG(dagrun_timeout=timedelta(hours=1), dag_id="
    )
    database, files = postgres.new_database(), {f"{name}.py": text for name, text in dags.items()}
    with Cluster(dex.folder, database, files, dex.env) as airflow:
        two_dags_share_a_budget_and_a_worker_is_killed(dex, airflow)
        orphaned = a_killed_worker_holds_up_nobody(dex, airflow)
        a_retry_ends_its_earlier_try(dex, airflow)
        for dag_id, how in (
            ("one", "sigterm"),
            ("two", "mark"),
            ("dbt_runner", "sigterm"),
            ("dbt_process", "mark"),
        ):
            a_stop_cancels_and_settles_once(dex, airflow, dag_id, how)
        a_retry_reuses_and_a_cleared_task_builds(dex, airflow)
        an_orphaned_dbt_sends_nothing_more(dex, airflow)
        a_dagrun_timeout_restores_the_size(dex, airflow, database)
        a_killed_worker_is_charged_until_its_statement_is_seen_ended(dex, airflow, orphaned)


def running(dex, run):
    return until(
        lambda: next((s for s in dex.sent("system$wait") if run.id in s.query_tag and not s.ended), None), 180
    )


def outcome(dex, statement):
    return until(
        lambda: next(
            (s for s in dex.sandbox.statements() if s.query_id == statement.query_id and s.ended), None
        )
    )


def pid(run):
    return run.task("t")["pid"]


def two_dags_share_a_budget_and_a_worker_is_killed(dex, airflow):
    dex.policy(budgets={"both": {"limit": 85, "per": "month", "dags": ["one", "two"]}})
    victim = airflow.trigger("one", sql="select system$wait(500)", budget=12)
    survivor = airflow.trigger("two", sql="select system$wait(501)", budget=600)
    doomed, other = running(dex, victim), running(dex, survivor)
    os.kill(pid(victim), signal.SIGKILL)
    assert (victim.ended(), survivor.ended()) == ("failed", "failed")
    doomed, other = outcome(dex, doomed), outcome(dex, other)
    assert (doomed.error_code, other.error_code in (604, 630)) == (630, True)
    assert max(doomed.started, other.started) < min(doomed.ended, other.ended)

    assert airflow.trigger("one", sql="select system$wait(1)", budget=9).ended() == "failed"
    assert dex.entries()[-1]["code"] == "budget_spent"
    [expired] = dex.entries(kind="expiry")
    metered = dex.sandbox.billed_seconds(XS)
    assert metered - 0.5 <= dex.billed() <= min(85, metered + expired["reserved_seconds"])
    assert settings.ledger().open_windows() == []
    dex.policy()


def a_killed_worker_holds_up_nobody(dex, airflow):
    dex.admin("create warehouse big warehouse_size = xlarge auto_suspend = 600 initially_suspended = true")
    dex.admin("alter warehouse big set enable_query_acceleration = false")
    dex.policy(
        snowflake={"other_warehouses": ["BIG"]}, budget={"session_ceiling": "30 credits", "max_wait": 0}
    )
    victim = airflow.trigger("one", sql="select system$wait(5000)", budget="2h", warehouse="big")
    statement = running(dex, victim)
    os.kill(pid(victim), signal.SIGKILL)
    assert airflow.trigger("two", sql="select system$wait(0.1)", budget="2h").ended() == "success"
    assert (statement.timeout > 4000, dex.sent("system$wait(5000)")[0].ended) == (True, None)
    dex.policy()
    return statement


def a_killed_worker_is_charged_until_its_statement_is_seen_ended(dex, airflow, statement):
    """The rest of the test has run in the meantime."""
    [aborted] = until(lambda: [s for s in dex.sent(statement.sql) if s.ended], DETACHED_AFTER, every=1)
    assert (aborted.error_code, aborted.ended - aborted.started >= DETACHED_AFTER) == (604, True)
    assert airflow.trigger("two", sql="select system$wait(0.1)", budget=9).ended() == "success"
    [expired] = dex.entries(kind="expiry", warehouse="BIG")
    metered, unseen = dex.sandbox.billed_seconds("BIG"), expired["recorded_at"] - aborted.ended
    assert (expired["code"], metered - 0.5 <= dex.billed("BIG") <= metered + unseen + 0.5) == (
        "seen_ended",
        True,
    )
    assert [window for window in settings.ledger().open_windows() if window.warehouse == "BIG"] == []


def a_retry_ends_its_earlier_try(dex, airflow):
    dex.admin("create table t (id int)")
    first = "insert into t values (1); delete from t where id = 0; select system$wait(502)"
    run = airflow.trigger(
        "retried",
        sql=first,
        again="insert into t values (2); delete from t where id = 0",
        budget=600,
        warehouse=XL,
    )
    statement = running(dex, run)
    os.kill(pid(run), signal.SIGKILL)
    assert run.ended() == "success"
    assert outcome(dex, statement).error_code == 604
    assert dex.peek("select * from t") == [(2,)]
    [earlier] = run.xcom("t")["earlier_tries"]
    assert (earlier["try_number"], earlier["status"]) == (1, "unknown")
    assert dex.billed(XL) == pytest.approx(dex.sandbox.billed_seconds(XL), abs=3)


def a_retry_reuses_and_a_cleared_task_builds(dex, airflow):
    dex.policy({"reuse_unchanged": True})
    build = "create or replace table kept as select * from t"
    run = airflow.trigger("retried", sql=f"{build}; select * from nowhere", again=build, budget=60)
    assert (run.ended(), run.xcom("t")["reuse"]["reused"]) == ("success", ["ANALYTICS.PUBLIC.KEPT"])
    airflow.api(
        "POST", "/dags/retried/clearTaskInstances", dag_run_id=run.id, dry_run=False, only_failed=False
    )
    assert run.ended() == "success"
    assert run.xcom("t")["reuse"]["built"] == {"ANALYTICS.PUBLIC.KEPT": "its task was cleared"}
    dex.policy()


def a_stop_cancels_and_settles_once(dex, airflow, dag_id, how):
    run = airflow.trigger(dag_id, sql=f"select system$wait(503), '{how}'", budget=90)
    statement = running(dex, run)
    worker = psutil.Process(pid(run))
    if how == "mark":
        run.mark("t", "failed")
    else:
        worker.terminate()
    assert outcome(dex, statement).error_code == 604
    assert run.ended() == "failed"
    # Airflow's supervisor can take a minute to reap a task that it has told to stop.
    with suppress(psutil.NoSuchProcess):
        until(lambda: worker.status() == psutil.STATUS_ZOMBIE)
    charges = [entry for entry in dex.entries(run_id=run.id) if entry["kind"] in ("settlement", "expiry")]
    assert [(entry["kind"], entry["status"]) for entry in charges] == [("settlement", "stopped")], dag_id


def an_orphaned_dbt_sends_nothing_more(dex, airflow):
    (dex.folder / "project/models/m.sql").write_text(MODEL.replace("500", "10"))
    run = airflow.trigger("orphan")
    statement = running(dex, run)
    worker = psutil.Process(pid(run))
    dbt, answerer = sorted(worker.children(), key=lambda child: "orphans.py" in " ".join(child.cmdline()))
    worker.kill()
    killed = time.time()
    assert outcome(dex, statement).error_code is None
    until(lambda: not dbt.is_running() or dbt.status() == psutil.STATUS_ZOMBIE)
    answerer.kill()
    assert [s.sql for s in dex.sandbox.statements() if s.started > killed] == []


def a_dagrun_timeout_restores_the_size(dex, airflow, database):
    def size():
        return next(row[3] for row in dex.admin("show warehouses") if row[0] == XS)

    dex.grant("resize", XS)
    run = airflow.trigger("resized")
    until(lambda: run.task("g.slow")["state"] == "running", 180, every=0.5)
    assert size() == "Large"
    with psycopg.connect(database) as connection:  # The run's hour is up.
        connection.execute(
            "update dag_run set start_date = now() - interval '2 hours' where dag_id = 'resized'"
        )
    assert (run.ended(), run.task("g.restore_size")["state"]) == ("failed", "skipped")
    airflow.start("dag-processor")  # It runs the DAG's callbacks.
    until(lambda: size() == "X-Small", 120, every=0.5)
