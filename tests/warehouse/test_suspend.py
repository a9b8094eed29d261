"""Suspend when done."""

import pytest

from airflow_dex.core.warehouses import suspending
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import account_of
from tests.support.deployment import TPCH, XL, XS
from tests.support.programs import until
from tests.warehouse.examples import billed_in_xcoms, states

WORK = f"select count(*) from {TPCH}.nation"
HEAD = f"""
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow_dex.operators.warehouse import DexSuspendWarehouseOperator as Suspend
def work(name, **more):
    return Sql(task_id=name, sql={WORK!r}, **more)
"""


@pytest.fixture(autouse=True)
def default_tail(dex):
    dex.sandbox.reset(auto_suspend=600)
    dex.grant("suspend", XS, XL)


def suspend(warehouse=XS):
    gate_context = GateContext()
    try:
        return suspending.suspend(gate_context.gate, account_of(gate_context, "snowflake_default"), warehouse)
    finally:
        gate_context.close()


def assert_one_minimum(dex, run, warehouse=XS):
    assert dex.state(warehouse) == "SUSPENDED"
    assert len(dex.sent(f'alter warehouse "{warehouse}" suspend')) == 1
    assert dex.sandbox.billed_seconds(warehouse) < 119
    assert billed_in_xcoms(run) == pytest.approx(dex.billed(XS) + dex.billed(XL), abs=0.1)
    dex.assert_ledger_equals_meter()


def test_the_policy_waits_for_retries_mapped_tasks_and_tasks_that_may_open_a_hook(dex):
    dex.policy(snowflake={"suspend_when_done": True})
    run = dex.run(
        f"""{HEAD}
def helper():
    DexSnowflakeHook().run({WORK!r})

@task
def flaky(ti):
    helper()
    assert ti.try_number == 2

@task
def notify():
    return "sent"

mapped = Sql.partial(task_id="mapped").expand(sql=[{WORK!r}] * 2)
work("first") >> mapped >> flaky() >> notify() >> EmptyOperator(task_id="end")
""",
        retries=1,
    )

    assert run["run_state"] == "success"
    assert run["tasks"]["notify"]["dex_ledger"]["suspended"] == [XS]
    assert_one_minimum(dex, run)


def test_a_failure_suspends_although_its_downstream_tasks_have_not_run(dex):
    dex.policy(snowflake={"suspend_when_done": True})
    run = dex.run(
        f"{HEAD}work('a') >> Sql(task_id='broken', sql='select * from nothing') >> work('b') >> work('c')"
    )

    assert states(run) == {"a": "success", "broken": "failed", "b": "upstream_failed", "c": "upstream_failed"}
    assert run["tasks"]["broken"]["dex_ledger"]["status"] == "failed"
    assert_one_minimum(dex, run)


def test_a_warehouse_that_no_later_task_can_use_is_suspended_at_once(dex):
    dex.policy(snowflake={"suspend_when_done": True})
    run = dex.run(f"{HEAD}work('big', hook_params={{'warehouse': {XL!r}}}) >> work('small')")

    assert [task["dex_ledger"]["suspended"] for task in run["tasks"].values()] == [[XL], [XS]]
    assert_one_minimum(dex, run, XL)


def test_the_policy_leaves_it_up_for_a_queued_run_and_without_auto_resume(dex):
    dex.policy(snowflake={"suspend_when_done": True})
    dex.admin(f"alter warehouse {XL} resume", f"alter warehouse {XL} set auto_resume = false")
    dex.run(f"{HEAD}work('manual', hook_params={{'warehouse': {XL!r}}})")
    queued = """
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
TriggerDagRunOperator(task_id="again", trigger_dag_id="backfilled") >> work("a")
"""
    assert dex.run(HEAD + queued, dag_id="backfilled")["run_state"] == "success"

    assert dex.state(XL) == dex.state(XS) == "STARTED"


def test_the_operator_suspends_only_after_the_last_gated_task(dex):
    run = dex.run(
        f"""{HEAD}
@task
def notify():
    pass

work("a") >> Suspend(task_id="early") >> work("b") >> Suspend(task_id="late") >> notify()
"""
    )

    assert run["tasks"]["early"]["return_value"] == {XS: "work_to_come"}
    assert run["tasks"]["late"]["return_value"] == {XS: "suspended"}
    assert "dex_ledger" not in run["tasks"]["notify"]
    assert [entry["task_id"] for entry in dex.entries(code="suspended")][-1] in ("a", "b")
    assert_one_minimum(dex, run)


def test_a_missing_grant_is_reported_and_fails_nothing(dex):
    dex.policy(snowflake={"suspend_when_done": True})
    dex.admin(f"revoke operate on warehouse {XS} from role transformer")
    run = dex.run(f"{HEAD}work('a') >> Suspend(task_id='suspend')")

    assert states(run) == {"a": "success", "suspend": "success"}
    grant = f'GRANT OPERATE ON WAREHOUSE "{XS}" TO ROLE "TRANSFORMER";'
    assert [task["dex_summary"].count(grant) for task in run["tasks"].values()] == [1, 1]
    assert dex.state() == "STARTED"
    dex.assert_ledger_equals_meter()


def test_an_unlisted_warehouse_is_not_ours_to_suspend(dex):
    dex.admin("create warehouse theirs")
    run = dex.run(f"{HEAD}Suspend(task_id='suspend', warehouse='theirs')")

    assert run["tasks"]["suspend"]["dex_ledger"]["code"] == "warehouse_not_listed"
    assert dex.state("THEIRS") == "STARTED"


def test_it_stays_up_for_an_open_window_and_for_other_peoples_queries(dex):
    assert suspend() == "already_suspended"
    cursor = dex.cursor()
    cursor.execute(WORK)
    assert suspend() == "held"
    cursor.connection.close()

    with dex.sandbox.connect() as theirs:
        theirs.cursor().execute_async("select system$wait(120)")
        until(lambda: dex.sent("wait(120)") and dex.sent("wait(120)")[0].warehouse, 60)
        assert suspend() == "busy"
        dex.admin(f"alter warehouse {XS} abort all queries")
    until(lambda: dex.sent("wait(120)")[0].ended, 60)
    assert suspend() == "suspended"
    assert dex.billed() == pytest.approx(60, abs=1)


def test_a_task_is_admitted_during_a_suspend_and_holds_its_own_resume(dex_on_each_ledger, monkeypatch):
    dex, alter = dex_on_each_ledger, suspending.alter
    dex.hook().run(WORK)
    cursor, held = dex.cursor(), []

    def alter_after_another_task_was_admitted(*arguments):
        cursor.execute(f"select count(*) from {TPCH}.region")
        held.extend(settings.ledger().open_windows())
        alter(*arguments)

    monkeypatch.setattr(suspending, "alter", alter_after_another_task_was_admitted)
    assert (suspend(), [window.may_wake for window in held]) == ("suspended", [True])
    cursor.execute(WORK).connection.close()

    assert dex.sandbox.billed_seconds(XS) == pytest.approx(660, abs=5)
    dex.assert_ledger_equals_meter(cycles=2)
