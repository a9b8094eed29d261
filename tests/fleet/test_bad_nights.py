"""Waiting is not work, a cleared task gets a try, callbacks can write, and a message's fix works."""

import re
import threading

import pytest

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.integration.task import logins
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.options import Options
from tests.gate.test_budgets import QUERY, refusal, wait
from tests.gate_all.conftest import stock  # noqa: F401
from tests.support.dbt_project import dbt_tasks, model
from tests.support.deployment import XL, XS
from tests.support.programs import until

UPDATE = "update t set n = 2"


@pytest.fixture
def locked(dex):
    dex.admin("create warehouse peek", "create table t as select 0 as n")
    holder = dex.sandbox.connect(warehouse="peek")
    holder.cursor().execute("begin")
    holder.cursor().execute("update t set n = 1")
    return holder


@pytest.mark.parametrize("sql", [UPDATE, f"select 1; {UPDATE}", f"begin {UPDATE}; end"])
def test_a_stop_in_a_lock_wait_is_retried_and_held_against_nobody(dex, locked, sql):
    stop = refusal(dex.cursor(budget=2).execute, sql, num_statements=0)
    assert (stop.code, stop.retryable) == ("waited_too_long", True)
    locked.commit()
    dex.cursor(budget=2).execute(sql, num_statements=0)
    assert dex.entries(status="killed") == []


def test_a_sql_api_request_that_waited_for_a_lock_is_retried(dex, locked):
    run = dex.run(
        f"""
        from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator as Api
        Api(task_id="t", sql="{UPDATE}", access="write", budget=2, poll_interval=0.2)
        """,
        retries=1,
    )
    assert (run["tasks"]["t"]["tries"], run["tasks"]["t"]["dex_ledger"]["code"]) == (2, "waited_too_long")


def test_a_wait_that_ended_well_is_not_taken_from_the_tasks_budget(dex, locked):
    def commit_once_the_wait_is_seen():
        until(lambda: len(dex.sent("show locks")) >= 4)
        locked.commit()

    cursor = dex.cursor(budget=10)
    threading.Thread(target=commit_once_the_wait_is_seen).start()
    cursor.execute(UPDATE)
    cursor.execute(wait(0.1))
    [update] = dex.sent(UPDATE)
    assert dex.sent(wait(0.1))[0].timeout > 10 - (update.ended - update.started) + 1


def test_a_statement_after_a_kill_does_not_hide_it(dex):
    run = dex.run("""
        @task
        def t():
            hook = DexSnowflakeHook(budget=1, access="write")
            try:
                hook.run("select system$wait(9)")
            finally:
                hook.run("select system$wait(0.1)")
        t()
    """)
    assert run["tasks"]["t"]["dex_ledger"]["code"] == "killed_at_budget"


@pytest.mark.parametrize("reading", ["given", "absent"])
def test_a_stop_in_a_warehouses_queue_is_retried(dex, reading):
    dex.sandbox.reset(readings={"queue_time": reading})
    dex.admin(f"alter warehouse {XS} set max_concurrency_level = 1")
    dex.sandbox.connect(warehouse=XS).cursor().execute_async(wait(30))
    until(lambda: dex.state() == "STARTED")
    assert refusal(dex.hook(budget=2).run, QUERY).code == "waited_too_long"


def test_a_runaway_update_is_not_taken_for_a_wait(dex, locked):
    dex.admin("create table u (a varchar)")
    waiting = dex.sandbox.connect(user="AIRFLOW", warehouse="peek")
    waiting.cursor().execute_async(UPDATE)
    assert refusal(dex.hook(budget=2).run, f"insert into u {wait(30)}").code == "killed_at_budget"


def test_one_slow_run_refuses_nothing_and_a_cleared_task_always_runs(dex):
    def run(budget, try_number=1):
        context = GateContext(TaskKey("d", "r", "t", try_number=try_number))
        with logins.connect(context, dex.hook(), Options("write", budget)) as connection:
            connection.cursor().execute(wait(3.2))

    run(10)
    assert refusal(run, 1).code == "killed_at_budget"
    assert refusal(run, 1).code == "killed_at_budget"
    refused = refusal(run, 1)
    assert (refused.code, "Or clear the task" in refused.message) == ("estimate_over_budget", True)
    assert refusal(run, 1, try_number=2).code == "killed_at_budget"


AUDITED = """
def audit(context):
    {hook}.run("insert into audit select '" + context["ti"].task_id + "'", autocommit=True)

Sql(task_id="stopped", sql="select system$wait(30)", on_failure_callback=audit)
Sql(task_id="late", sql="select system$wait(30)", on_failure_callback=audit, execution_timeout=timedelta(seconds=2))
"""


@pytest.mark.parametrize("kind", ["stock", "ours"])
def test_a_failure_callback_writes_its_row_and_the_cause_stays(dex, stock, kind):  # noqa: F811
    dex.admin("create table audit (task varchar)")
    dex.connection(warehouse=XS)
    dex.policy(
        {"default_access": "write"}, {"ceiling": 1}, overrides=[{"tasks": "late", "budget": {"ceiling": 60}}]
    )
    if kind == "stock":
        tasks = stock(AUDITED.format(hook="SnowflakeHook()"))["tasks"]
    else:
        dex.setenv(AIRFLOW__DEX__GATE_ALL="False")
        tasks = dex.run(AUDITED.format(hook="DexSnowflakeHook()"))["tasks"]

    assert sorted(dex.peek("select * from audit")) == [("late",), ("stopped",)]
    assert [tasks[name]["dex_ledger"]["status"] for name in ("stopped", "late")] == ["killed", "stopped"]
    assert {entry["task_id"] for entry in dex.entries()} == {"stopped", "late"}
    assert dex.sent("insert into audit select 'stopped'")[0].timeout <= 30
    dex.assert_ledger_equals_meter()


def test_a_callback_stays_within_the_shared_budgets_and_its_refusal_is_not_the_cause(dex):
    dex.policy({"default_access": "write"}, {"ceiling": 1, "run_ceiling": "0.1 credits"})
    ledger = dex.run(f"""
        def audit(context):
            DexSnowflakeHook(warehouse="{XL}").run("{QUERY}")

        Sql(task_id="t", sql="select system$wait(30)", on_failure_callback=audit)
    """)["tasks"]["t"]["dex_ledger"]
    assert (ledger["code"], dex.state(XL)) == ("killed_at_budget", "SUSPENDED")
    assert ledger["advice"] == ["A later statement was refused or stopped: [budget_spent]"]
    assert [entry["code"] for entry in dex.entries(kind="refusal")] == ["killed_at_budget"]


def test_dbts_on_run_end_writes_its_row_and_a_later_model_gets_no_allowance(dex):
    dex.admin("create table audit (note varchar)")
    files = {
        "models/a.sql": model(f"{wait(30)} as w"),
        "models/b.sql": model(),
        "dbt_project.yml": "on-run-end: [\"insert into analytics.public.audit select 'ended'\"]",
    }
    body = dbt_tasks(dex, files, mapping="budget=2, profile_args={'threads': 1}").replace(
        "tasks = [", "tasks = 0 and ["
    )
    ledger = dex.run(f"{body}DbtRunLocalOperator(task_id='all', **shared)")["tasks"]["all"]["dex_ledger"]
    assert (ledger["code"], dex.peek("select * from audit")) == ("killed_at_budget", [("ended",)])
    assert dex.sent("table analytics.public.b") == []


def test_a_message_names_every_short_budget_with_an_amount_that_does(dex):
    dex.sandbox.reset(auto_suspend=600)
    budgets = {"team": {"limit": "$1", "per": "week"}, "ample": {"limit": "99 credits", "per": "month"}}
    dex.policy({"credit_price_usd": 3}, {"session_ceiling": "2m"}, budgets=budgets)
    message = refusal(dex.hook(warehouse=XL).run, QUERY).message
    amounts = dict(re.findall(r"(budget[\w.]+) to (\S+) \(or top it up", message))
    assert amounts.keys() == {"budget.session_ceiling", "budgets.team.limit"}
    budgets["team"]["limit"] = amounts["budgets.team.limit"]
    dex.policy(
        {"credit_price_usd": 3}, {"session_ceiling": amounts["budget.session_ceiling"]}, budgets=budgets
    )
    dex.hook(warehouse=XL).run(QUERY)


def test_a_stock_task_is_given_an_override_that_works(dex, stock):  # noqa: F811
    dex.connection(warehouse=XS)
    wide = {"dags": "*", "budget": {"ceiling": 1}}
    dex.policy(overrides=[wide])
    body = f"Sql(task_id='t', sql='{wait(1.5)}')"
    message = stock(body)["tasks"]["t"]["dex_ledger"]["message"]
    assert re.search(r"raise overrides\[0\]\.budget\.ceiling to \ds", message)
    assert "budget=" not in message
    override = re.search(r"add a last override: (\{.*\})", message)[1]
    dex.policy_file.write_text(
        f"{{snowflake: {{warehouse: {XS}}}, budget: {{run_ceiling: 1h}}, overrides: [{wide}, {override}]}}"
    )
    assert stock(body)["tasks"]["t"]["state"] == "success"


def test_a_task_with_its_own_budget_is_not_sent_to_the_ceiling(dex):
    message = refusal(dex.hook(budget=1).run, wait(30)).message
    assert re.search(r"raise budget= to \ds", message)
    assert "ceiling" not in message
