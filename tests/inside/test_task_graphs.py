"""DexExecuteTaskOperator."""

import asyncio

import pytest

from airflow_dex.exceptions import DexRefusal
from airflow_dex.operators.inside import DexExecuteTaskOperator
from airflow_dex.runtime import settings
from tests.sql_api.by_hand import Tries
from tests.support.deployment import XL, XS
from tests.support.programs import until

SERVERLESS = "SERVERLESS:ANALYTICS.PUBLIC.ROOT"


@pytest.fixture
def tries():
    return Tries(DexExecuteTaskOperator, root_task="root", poll_interval=0.3)


def graph(dex, *tasks):
    dex.admin(*(f"create task {task}" for task in tasks))
    for task in tasks[1:]:
        dex.admin(f"alter task {task.split()[0]} resume")


def test_a_graph_is_followed_through_its_finalizer_and_each_warehouse_is_charged(dex, tries):
    dex.sandbox.reset(auto_suspend=1)
    graph(
        dex,
        f"root warehouse = {XS} user_task_timeout_ms = 20000 as select 1",
        f"child warehouse = {XL} after root as select system$wait(4)",
        f"last warehouse = {XS} finalize = root as select system$wait(0.5)",
    )
    tries.execute()

    [finalizer] = dex.sent("select system$wait(0.5)")[-1:]
    assert finalizer.ended
    # The X-Small suspended while the child ran: waiting did not keep it up, and it owes two minimums.
    assert tries.ledger["warehouses"] == {XS: 120, XL: 60}
    dex.assert_ledger_equals_meter()
    assert tries.ledger["approximate"] is True
    assert "approximate" in tries.xcoms["dex_summary"]
    assert [entry["detail"]["approximate"] for entry in dex.entries(kind="settlement")] == [True, True]


def test_a_serverless_task_is_charged_its_seconds_with_no_minimum_and_no_tail(dex, tries):
    size = "serverless_task_max_statement_size = 'SMALL'"
    graph(dex, f"root {size} user_task_timeout_ms = 20000 as select system$wait(1.2)")
    tries.resume(tries.fire(tries.defer()))
    tries.execute()

    assert [(e["warehouse"], e["billed_seconds"]) for e in dex.entries()] == [
        (SERVERLESS, pytest.approx(2, abs=1))
    ] * 2
    credits = sum(entry["credits"] for entry in dex.entries())
    assert credits == pytest.approx(dex.billed(SERVERLESS) * 2 / 3600)
    assert credits >= dex.sandbox.serverless_credits() > 0
    assert dex.sandbox.billed_seconds(XS) == 0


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
        ("user_task_timeout_ms = 50000", {"ceiling": "0.1 credits"}, "task_timeouts", "room for 11"),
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
    assert settings.ledger().open_windows() == []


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
    until(lambda: dex.state() == "STARTED", 30)
    asyncio.run(trigger.on_kill())

    assert dex.sent("system$wait(60)")[-1].error_code == 604
    assert [entry["status"] for entry in dex.entries()] == ["stopped"]
    dex.assert_ledger_equals_meter()


def test_observe_mode_starts_what_it_would_refuse(dex, tries):
    dex.policy(budget={"mode": "observe"})
    graph(dex, f"root warehouse = {XS} as select 1")
    tries.execute()

    assert (tries.ledger["status"], tries.ledger["would_refuse"]) == ("success", ["task_timeouts"])
    dex.assert_ledger_equals_meter()
