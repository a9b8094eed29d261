"""The processes that a task forks or starts share its budget."""

import os
import subprocess
import sys

import pytest

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy.labels import Labels
from airflow_dex.integration.task import parent
from tests.gate.test_budgets import QUERY
from tests.support.deployment import _create_airflow_database
from tests.support.programs import free_port

POOL = """
import multiprocessing, sys, types
from concurrent.futures import ProcessPoolExecutor
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

def work(sql):
    return {hook}.get_first(sql)[0]

@task
def t():
    # A pool finds its function by name.
    work.__module__, work.__qualname__ = "forked", "work"
    sys.modules["forked"] = types.SimpleNamespace(work=work)
    {before}
    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(work, {statements}))
t()
"""
OURS = "DexSnowflakeHook(access='write', budget={})"


@pytest.mark.parametrize(
    "before", ["pass", f"work({QUERY!r})", f"cursor = DexSnowflakeHook().get_cursor().execute({QUERY!r})"]
)
def test_children_are_charged_to_the_task(dex, postgres, before):
    dex.sandbox.reset(auto_suspend=600)
    dex.use_ledger(postgres.new_database())
    statements = [f"select system$wait(1), {number}" for number in range(8)]
    task = dex.run(POOL.format(hook=OURS.format(60), before=before, statements=statements))["tasks"]["t"]
    assert task["return_value"] == ["waited 1 seconds"] * 8
    assert task["dex_ledger"]["billed_seconds"] == pytest.approx(dex.billed(), abs=0.1)
    assert task["dex_ledger"]["statement_seconds"] > 2
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("hook", [OURS.format(None), "SnowflakeHook()"])
def test_children_are_stopped_at_the_tasks_one_budget(dex, hook):
    dex.setenv(AIRFLOW__DEX__GATE_ALL=str(hook == "SnowflakeHook()"))
    dex.policy(budget={"ceiling": 4})
    statements = [f"select system$wait(2), {number}" for number in range(12)]
    task = dex.run(POOL.format(hook=hook, before="pass", statements=statements), retries=1)["tasks"]["t"]
    assert (task["state"], task["tries"]) == ("failed", 1)
    assert task["dex_ledger"]["code"] in ("killed_at_budget", "budget_spent")
    assert 3 < task["dex_ledger"]["statement_seconds"] < 5.5
    dex.assert_ledger_equals_meter()


def test_a_childs_engine_and_snowpark_session_go_through_the_parent(dex):
    uses = "(lambda hook: [hook.get_snowpark_session().sql(sql).collect()[0][0], hook.get_sqlalchemy_engine().connect().exec_driver_sql(sql).scalar()])"
    body = POOL.replace("{hook}.get_first(sql)[0]", f"{uses}({{hook}})")
    task = dex.run(body.format(hook=OURS.format(60), before="pass", statements=["select system$wait(1)"]))[
        "tasks"
    ]["t"]
    assert (task["return_value"], task["dex_ledger"]["statement_seconds"] > 2) == (
        [["waited 1 seconds"] * 2],
        True,
    )


def test_a_child_cannot_use_or_close_its_parents_connection(dex):
    task = dex.run(f"""
        @task
        def t():
            import os
            connection = DexSnowflakeHook().get_conn()
            if not (child := os.fork()):
                try:
                    connection.cursor().execute({QUERY!r})
                except Exception as error:
                    connection.close()
                    os._exit(5 if "before the process forked" in str(error) else 1)
                os._exit(0)
            return [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), connection.cursor().execute("select 1").fetchone()[0]]
        t()
    """)["tasks"]["t"]
    assert (list(task["return_value"]), dex.sent(QUERY)) == ([5, 1], [])


def test_a_child_still_names_the_real_account_for_lineage(dex):
    """OpenLineage reads a task's lineage in a fork."""
    body = POOL.format(hook="DexSnowflakeHook()", before="pass", statements=[None])
    task = dex.run(body.replace("get_first(sql)[0]", "_get_openlineage_authority(sql)"))["tasks"]["t"]
    assert task["return_value"] == [dex.hook()._get_openlineage_authority(None)]


WORKER = """
from airflow_dex.hooks.snowflake import DexSnowflakeHook

def work(sql):
    return DexSnowflakeHook(access="write").get_first(sql)[0]
"""
SPAWNING = """
@task
def t():
    import multiprocessing
    from spawned_worker import work
    work("select system$wait(2)")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work, ["select system$wait(3)"])
t()
"""


@pytest.mark.parametrize(
    ("mode", "state", "codes"), [("enforce", "failed", ["killed_at_budget"]), ("observe", "success", [])]
)
def test_a_spawned_process_has_the_tasks_budget_and_policy(dex, monkeypatch, mode, state, codes):
    (dex.folder / "spawned_worker.py").write_text(WORKER)
    monkeypatch.syspath_prepend(dex.folder)
    _create_airflow_database()
    dex.setenv(AIRFLOW__DATABASE__SQL_ALCHEMY_CONN="airflow-db-not-allowed:///")  # As on a worker.
    monkeypatch.setenv("PYTHON_OPERATORS_VIRTUAL_ENV_MODE", "")
    dex.policy(overrides=[{"dags": "spawning", "tasks": "t", "budget": {"ceiling": 4, "mode": mode}}])
    task = dex.run(SPAWNING, retries=1, dag_id="spawning")["tasks"]["t"]
    assert (task["state"], task["tries"], parent.VARIABLE in os.environ) == (state, 1, False)
    assert [entry["code"] for entry in dex.entries(kind="refusal")] == codes
    assert [entry["task_id"] for entry in dex.entries(kind="settlement")] == ["t", "t"]
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_process_that_outlives_its_task_has_a_gate_of_its_own(dex, goes_on):
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    process = os.getppid() if goes_on else ended.pid
    task = parent.Task(process, (free_port(), "secret"), TaskKey("d", "r", "t"), "gone.yml", Labels())
    dex.setenv(**{parent.VARIABLE: task.written()})
    dex.hook().run(QUERY)
    assert [entry["task_id"] for entry in dex.entries()] == [""]
