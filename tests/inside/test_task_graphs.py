"""DexExecuteTaskOperator."""

import asyncio
import time

import pytest

from airflow_dex.core.ledger import needs
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings
from airflow_dex.operators.inside import DexExecuteTaskOperator
from tests.sql_api.by_hand import Tries
from tests.support.deployment import XL, XS
from tests.support.programs import until

SERVERLESS = "SERVERLESS:ANALYTICS.PUBLIC.ROOT"
OPERATOR = (
    "usage on database analytics",
    "usage on schema public",
    "execute task on account",
    f"monitor on warehouse {XL}",
)


@pytest.fixture
def tries():
    return Tries(DexExecuteTaskOperator, root_task="root", poll_interval=0.3)


def graph(dex, *tasks):
    dex.admin(*(f"create task {task}" for task in tasks))
    for task in tasks[1:]:
        dex.admin(f"alter task {task.split()[0]} resume")


def test_a_graph_is_followed_through_its_finalizer_and_each_warehouse_is_charged(dex, tries):
    dex.sandbox.reset(auto_suspend=3)
    graph(
        dex,
        f"root warehouse = {XS} user_task_timeout_ms = 20000 as select 1",
        f"child warehouse = {XL} after root as select system$wait(4)",
        f"last warehouse = {XS} finalize = root as select system$wait(0.5)",
    )
    tries.execute()

    [finalizer] = dex.sent("select system$wait(0.5)")[-1:]
    assert finalizer.ended
    # The polls kept the cheaper warehouse up, so it owes one minimum.
    assert tries.ledger["warehouses"] == {XS: 60, XL: 60}
    dex.assert_ledger_equals_meter()
    assert tries.ledger["approximate"] is True
    assert "approximate" in tries.xcoms["dex_summary"]
    assert [entry["detail"]["approximate"] for entry in dex.entries(kind="settlement")[-2:]] == [True, True]


def test_a_serverless_task_is_charged_its_seconds_with_no_minimum_and_no_tail(dex, tries):
    size = "serverless_task_max_statement_size = 'SMALL'"
    graph(dex, f"root {size} user_task_timeout_ms = 20000 as select system$wait(1.2)")
    began = time.time()
    tries.resume(tries.fire(tries.defer()))
    time.sleep(1)  # Each run is rounded up to a second, and no second is charged twice.
    tries.execute()

    first, second = (entry["billed_seconds"] for entry in dex.entries(warehouse=SERVERLESS))
    assert min(first, second) > 1.9
    assert first + second <= time.time() - began + 1
    credits = sum(entry["credits"] for entry in dex.entries(warehouse=SERVERLESS))
    assert credits == pytest.approx(dex.billed(SERVERLESS) * 2 / 3600)
    assert credits >= dex.sandbox.serverless_credits() > 0
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(
    ("task", "budget", "code", "words"),
    [
        (
            f"warehouse = {XS}",
            {},
            "task_timeouts",
            'ALTER TASK "ANALYTICS"."PUBLIC"."ROOT" SET USER_TASK_TIMEOUT_MS',
        ),
        (
            f"warehouse = {XS} user_task_timeout_ms = 30000 task_auto_retry_attempts = 2",
            {},
            "task_timeouts",
            "90 s",
        ),
        (
            f"warehouse = {XS} user_task_timeout_ms = 50000",
            {"run_ceiling": 100},
            "task_timeouts",
            "run_ceiling",
        ),
        ("user_task_timeout_ms = 50000", {"ceiling": "0.1 credits"}, "task_timeouts", "room for 10.9"),
        ("warehouse = other user_task_timeout_ms = 1000", {}, "warehouse_not_listed", "OTHER"),
    ],
)
def test_a_graph_that_may_not_fit_is_not_started(dex, tries, task, budget, code, words):
    dex.policy(budget=budget)
    dex.admin("create warehouse other initially_suspended = true", f"create task root {task} as select 1")
    with pytest.raises(DexRefusal, match=code) as refusal:
        tries.execute()

    assert words in refusal.value.message
    assert not dex.sent("execute task")
    assert dex.sandbox.billed_seconds(XS) == 0
    assert settings.ledger().open_windows() == []


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("begin use warehouse other; select 1; end", "warehouse_not_listed", "ROOT: Line 1: warehouse OTHER"),
        ("select ai_complete('m', 'a secret')", "outside_spend", "add ai_functions to"),
        ("execute dbt project p", "outside_spend", "add dbt_projects to"),
        (f"begin use warehouse {XL}; select 1; end", "task_timeouts", "room for 4.2 s"),
        (f"alter warehouse {XS} set warehouse_size = large", "task_timeouts", "room for 9 s"),
    ],
)
def test_what_a_tasks_body_would_spend_must_be_allowed_and_fit(dex, tries, body, code, words):
    dex.policy(budget={"ceiling": "0.02 credits"})
    graph(dex, f"root warehouse = {XS} user_task_timeout_ms = 20000 as {body}")
    with pytest.raises(DexRefusal, match=f"{code}.*{words}"):
        tries.execute()
    assert not dex.sent("execute task")
    assert "secret" not in str(dex.entries())


def test_a_warehouse_that_a_body_chooses_is_charged_and_its_outside_spend_is_marked(dex, tries):
    dex.policy({"allow_outside_spend": ["tasks"]})
    graph(
        dex,
        f"root warehouse = {XS} user_task_timeout_ms = 20000 as "
        f"begin use warehouse {XL}; select system$wait(0.2); create task another as select 1; end",
        "serverless serverless_task_max_statement_size = 'XSMALL' after root as select 1",
    )
    tries.execute()

    assert dex.billed(XL) >= 60
    dex.assert_ledger_equals_meter()
    assert "tasks" in dex.entries(warehouse=XL)[-1]["detail"]["incomplete"]
    needed = needs.read(settings.ledger().database)["by_hand", "t"]["snowflake_default"].values
    assert (needed["warehouse"], needed["outside_spend"]) == ({XS, XL}, {"tasks"})


def test_a_triggerer_that_comes_after_the_settlement_reserves_for_its_poll(dex, tries):
    graph(dex, f"root warehouse = {XS} user_task_timeout_ms = 20000 as select system$wait(1.5)")
    trigger = tries.defer()
    tries.fire(trigger)  # Its event is lost.
    dex.admin(f"alter warehouse {XS} suspend")
    tries.resume(tries.fire(trigger))

    assert (tries.ledger["status"], dex.sandbox.billed_seconds(XS) >= 120) == ("success", True)
    assert {entry["task_id"] for entry in dex.entries()} == {"t"}
    dex.assert_ledger_equals_meter(cycles=2)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("child", "Name the graph's root"),
        ("nowhere.root", "does not exist"),
        ("root; drop table t", "not a Snowflake name"),
    ],
)
def test_a_wrong_name_is_refused(dex, tries, name, words):
    graph(dex, "root as select 1", "child after root as select 1")
    with pytest.raises(DexRefusal, match=f"bad_argument.*{words}"):
        tries.execute(root_task=name)


def test_a_failure_is_reported_after_the_last_automatic_retry(dex, tries):
    graph(
        dex,
        f'"a Root" warehouse = {XS} user_task_timeout_ms = 5000 task_auto_retry_attempts = 1 as select 1',
        f'child warehouse = {XS} after "a Root" as select * from a_secret',
    )
    with pytest.raises(RuntimeError, match="FAILED in task CHILD"):
        tries.execute(root_task='"a Root"')

    assert len([s for s in dex.sent("a_secret") if s.error_code]) == 2
    assert tries.ledger["status"] == "failed"
    assert "a_secret" not in str([tries.xcoms, dex.entries()]).lower()
    dex.assert_ledger_equals_meter()


def test_it_waits_for_a_run_that_is_under_way_and_follows_its_own(dex, tries):
    graph(dex, f"root warehouse = {XS} user_task_timeout_ms = 30000 as select system$wait(1.5)")
    dex.admin("execute task root")
    tries.execute()

    _, theirs, ours = dex.sent("select system$wait(1.5)")
    assert theirs.ended <= dex.sent("execute task")[-1].started
    assert ours.ended


def test_a_kill_cancels_the_graph(dex, tries):
    graph(dex, f"root warehouse = {XS} user_task_timeout_ms = 60000 as select system$wait(60)")
    trigger = tries.defer()
    until(lambda: len(dex.sent("system$wait(60)")) == 2)  # The first created the task.
    asyncio.run(trigger.on_kill())

    assert dex.sent("system$wait(60)")[-1].error_code == 604
    assert [entry["status"] for entry in dex.entries()] == ["success", "stopped"]
    dex.assert_ledger_equals_meter()


def test_observe_mode_starts_what_it_would_refuse(dex, tries):
    dex.policy(budget={"mode": "observe"})
    graph(dex, f"root warehouse = {XS} as select 1")
    tries.execute()

    assert (tries.ledger["status"], tries.ledger["would_refuse"]) == ("success", ["task_timeouts"])
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(
    "readings",
    [
        {},
        {"graph_calls": "free", "graph_times": "utc"},
        {"graph_reply": "accepted_first", "graph_times": "offset"},
        {"updated_on": "any", "running": "lags", "resume": "slow_stamped_last"},
    ],
    ids=str,
)
def test_its_polls_name_the_role_and_a_reserved_warehouse(dex, tries, readings):
    dex.sandbox.reset(auto_suspend=600, suspend_check=30, readings=readings)
    dex.admin(
        "create warehouse usual initially_suspended = true",
        "create role nobody",
        "alter user airflow set default_warehouse = usual default_role = nobody",
    )
    graph(
        dex,
        "root serverless_task_max_statement_size = 'XSMALL' user_task_timeout_ms = 20000 as select system$wait(2)",
    )
    began = time.time()
    tries.resume(tries.fire(tries.defer()))

    assert tries.ledger["status"] == "success"
    assert dex.sandbox.billed_seconds("USUAL") == 0
    assert (dex.billed(XS) > 600) == (readings.get("graph_calls") != "free")
    assert 2 <= dex.billed(SERVERLESS) <= time.time() - began + 1
    assert tries.ledger["billed_seconds"] == pytest.approx(dex.billed(XS) + dex.billed(SERVERLESS), abs=0.01)
    dex.assert_ledger_equals_meter()


def test_a_graph_on_one_warehouse_is_polled_there_and_leaves_the_pin_asleep(dex, tries):
    graph(dex, f"root warehouse = {XL} user_task_timeout_ms = 20000 as select system$wait(1)")
    tries.execute()
    assert dex.sandbox.billed_seconds(XS) == 0
    dex.assert_ledger_equals_meter()


def test_where_the_role_may_not_use_the_graphs_warehouse_it_polls_on_the_pin(dex, tries):
    graph(dex, f"root warehouse = {XL} user_task_timeout_ms = 20000 as select system$wait(1)")
    dex.admin("create role operator", *(f"grant {each} to role operator" for each in OPERATOR))
    with pytest.raises(DexRefusal, match=f'not_allowed.*GRANT USAGE ON WAREHOUSE "{XL}"'):
        tries.execute(role="operator")
    dex.admin(f"grant usage on warehouse {XS} to role operator")
    tries.execute(role="operator")
    assert set(tries.ledger["warehouses"]) == {XS, XL}
    dex.assert_ledger_equals_meter()


def test_the_wait_for_another_run_is_charged_even_if_it_ends_in_a_refusal(dex, tries):
    dex.policy(budget={"max_wait": 1})
    graph(
        dex,
        "root serverless_task_max_statement_size = 'XSMALL' user_task_timeout_ms = 20000 as select system$wait(19)",
    )
    dex.admin("execute task root")
    with pytest.raises(DexRefusal, match="budget_held"):
        tries.execute()
    assert dex.billed() > 60
    dex.assert_ledger_equals_meter()
