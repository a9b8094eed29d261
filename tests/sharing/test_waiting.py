"""Real tasks that wait for budget, under `dag.test()`. tests/deployment/test_fleet.py has a scheduler's."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import time

import pytest

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger import waiters
from airflow_dex.integration.task import settings
from airflow_dex.tools.reports.budgets import waiting_in
from tests.insight.test_replay import hits
from tests.support.programs import until
from tests.ui.support import page, words

SQL = "select system$wait(0.1)"
BRIEFLY = {"every": "1s", "timeout": "2s"}


@contextmanager
def once_waiting(count, act):
    """Gives a future of what `act` returns, once this many tasks are in line."""
    ledger, is_over = settings.ledger(), threading.Event()

    def watch():
        until(lambda: is_over.is_set() or len(waiting_in(ledger.database, TaskKey(), time())) >= count, 200)
        return None if is_over.is_set() else act()

    with ThreadPoolExecutor() as pool:
        try:
            yield pool.submit(watch)
        finally:
            is_over.set()


def test_tasks_wait_before_their_own_code_and_use_no_retry(dex):
    dex.policy(budget={"session_ceiling": 10}, waiting={"every": "1s"})

    def look_and_raise():
        shown = words(page())
        dex.policy(waiting={"every": "1s"})
        return shown

    with once_waiting(3, look_and_raise) as shown:
        tasks = dex.run(f"""
            def note(context):
                with open({str(dex.folder / "notes")!r}, "a") as notes:
                    print(context["ti"].task_id, file=notes)

            same = dict(access="write", on_refusal="wait", pre_execute=note, on_execute_callback=note)
            Sql(task_id="t", sql={SQL!r}, **same)
            Sql.partial(task_id="mapped", **same).expand(sql=[{SQL!r}] * 2)
        """)["tasks"]
    assert [(each["state"], each["tries"]) for each in tasks.values()] == [("success", 1)] * 3
    assert sorted((dex.folder / "notes").read_text().split()) == ["mapped"] * 4 + ["t"] * 2
    assert "3 tasks wait for budget" in shown.result()
    assert "budget.session_ceiling is 10 s, with 0 s charged. The task has no history" in shown.result()
    assert (len(dex.sent(SQL)), dex.entries(kind="refusal"), page().waiting) == (3, [], [])


def test_the_policy_makes_stock_tasks_wait_and_they_fail_after_its_timeout(dex, command):
    dex.setenv(AIRFLOW__DEX__GATE_ALL="True", AIRFLOW_CONN_SNOWFLAKE_NOTES="postgres://127.0.0.1/notes")
    dex.policy(budgets={"b": {"limit": 10, "per": "day", "on_refusal": "wait"}}, waiting=BRIEFLY)
    tasks = dex.run(
        f"""
        from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator as Stock
        from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
        from airflow.sdk import BaseHook, BaseOperator

        class Elsewhere(Stock):
            def execute(self, context):
                pass

        def helper():
            SnowflakeHook().run({SQL!r})

        class Warehouse:
            def query(self):
                helper()

        class Custom(BaseOperator):
            def execute(self, context):
                Warehouse().query()

        Custom(task_id="custom")
        task(lambda name: BaseHook.get_hook(name).run({SQL!r}), task_id="by_argument")("snowflake_default")
        task(lambda: BaseHook.get_hook("SNOWFLAKE_DEFAULT".lower()).run({SQL!r}), task_id="unseen")()
        Stock(task_id="stock", conn_id="snowflake_default", sql={SQL!r})
        task(lambda: helper(), task_id="through_a_helper")()
        Sql(task_id="fails", sql={SQL!r}, access="write", on_refusal="fail")
        Elsewhere(task_id="elsewhere", conn_id="snowflake_notes", sql="select 1")
        task(lambda: None, task_id="plain")()
        """,
        retries=1,
    )["tasks"]
    for name in ("stock", "through_a_helper", "custom", "by_argument"):
        report = tasks[name]["dex_ledger"]
        assert (tasks[name]["state"], tasks[name]["tries"], report["code"]) == ("failed", 1, "budget_spent")
        assert "for budget, and has not started. budgets.b is 10 s" in report["message"]
    assert "It could not wait for budget as the policy asks" in tasks["unseen"]["dex_summary"]
    [hit] = hits(command("replay", "--json")[1]).values()
    assert {name.partition(".")[2] for name in hit} == {"unseen", "fails"}
    assert tasks["fails"]["dex_ledger"]["code"] == "budget_too_small"
    assert [(tasks[name]["state"], "dex_summary" in tasks[name]) for name in ("elsewhere", "plain")] == [
        ("success", False)
    ] * 2
    assert (dex.sent(SQL), page().waiting) == ([], [])


@pytest.mark.parametrize(
    ("budget", "outcome"),
    [
        ({"run_ceiling": 10}, ("failed", "budget_too_small")),
        ({"ceiling": 1}, ("failed", "killed_at_budget")),
        ({"session_ceiling": 10, "mode": "observe"}, ("success", None)),
    ],
)
def test_it_waits_only_for_an_enforced_day_or_named_budget_and_never_restarts(dex, budget, outcome):
    dex.policy(budget=budget | {"on_refusal": "wait"})
    done = dex.run('Sql(task_id="t", sql="select system$wait(2)", access="write")', retries=1)["tasks"]["t"]
    assert (done["state"], done["dex_ledger"]["code"], done["tries"]) == (*outcome, 1)


def test_a_build_that_may_be_reused_does_not_wait(dex):
    dex.admin("create table analytics.public.source as select 1 as a")
    sql = "create or replace table analytics.public.copied as select a from analytics.public.source"
    body = f'Sql(task_id="t", sql={sql!r}, access="write", on_refusal="wait", reuse_unchanged=True)'
    dex.run(body, dag_id="builds")
    dex.policy(budget={"session_ceiling": 10}, waiting=BRIEFLY)
    for _ in range(2):
        done = dex.run(body, dag_id="builds")["tasks"]["t"]
        assert (done["state"], done["dex_ledger"]["reuse"]["reused_count"]) == ("success", 1)


def test_a_hook_says_that_it_cannot_wait(dex):
    done = dex.run(
        'task(lambda: DexSnowflakeHook(on_refusal="wait").run("select 1"), task_id="t")()', retries=1
    )
    assert (done["tasks"]["t"]["state"], done["tasks"]["t"]["tries"], dex.sent("select 1")) == (
        "failed",
        1,
        [],
    )


def test_a_task_that_resumes_from_a_deferral_does_not_wait_again(dex):
    """Its own statement has used up the budget by then."""
    dex.policy(budget={"session_ceiling": 125, "on_refusal": "wait"}, waiting=BRIEFLY)
    done = dex.run("""
        from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator as Api
        Api(task_id="t", sql="select system$wait(3)", access="write", deferrable=True, poll_interval=1)
    """)["tasks"]["t"]
    assert (done["state"], dex.polled_by_triggers()) == ("success", 1)
    assert waiters.read(settings.ledger().database, None) == []
