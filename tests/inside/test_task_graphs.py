"""DexExecuteTaskOperator."""

import asyncio
import logging
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from airflow.sdk.exceptions import AirflowTaskTimeout, TaskDeferred

from airflow_dex.core.gate import window as open_window
from airflow_dex.core.ledger import needs
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import split
from airflow_dex.integration.requests.deferring import DEFERRAL_FAILED
from airflow_dex.integration.task import settings
from airflow_dex.operators.inside import DexExecuteTaskOperator
from airflow_dex.sandbox.tasks import runs as sandbox_runs
from tests.sql_api.by_hand import Tries
from tests.support.deployment import XL, XS
from tests.support.manual import examples
from tests.support.programs import until

SERVERLESS = "SERVERLESS:ANALYTICS.PUBLIC.ROOT"


@pytest.fixture
def tries():
    return Tries(DexExecuteTaskOperator, root_task="root", role="runner", poll_interval=0.3)


def graph(dex, *tasks):
    """Creates the tasks under a role of their own, and grants the manual's privileges, and no others."""
    [manual] = examples("docs/how-to/inside-snowflake.md", "sql")
    owner = ("usage on database analytics", "usage on schema public", f"usage on warehouse {XL}")
    dex.admin(
        "create role task_owner",
        "create role runner",
        *(f"grant {each} to role task_owner" for each in owner),
        *split(manual.replace("airflow_role", "runner")),
        "use role task_owner",
        *(f"create task {task}" for task in tasks),
        *(f"alter task {task.split()[0]} resume" for task in tasks[1:]),
    )


def runs(dex, sql):
    """The runs of the task with this body."""
    return [statement for statement in dex.sandbox.statements() if statement.sql == sql]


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
    dex.admin("create warehouse other initially_suspended = true")
    graph(dex, f"root {task} as select 1")
    with pytest.raises(DexRefusal, match=code) as refusal:
        tries.execute()

    assert words in refusal.value.message
    assert not dex.sent('execute task "')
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
    assert not dex.sent('execute task "')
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
    assert theirs.ended <= dex.sent('execute task "')[-1].started
    assert ours.ended


WIDE = (
    f"root warehouse = {XL} user_task_timeout_ms = 90000 as select 1",
    f"slow warehouse = {XL} after root as select system$wait(500)",
    f"beside warehouse = {XL} after root as select system$wait(501)",
    f"last warehouse = {XL} finalize = root as select system$wait(502)",
)


@pytest.mark.parametrize(
    "stop", ["kill in the triggerer", "deferral timeout", "timeout in the worker", "retry"]
)
def test_a_stop_cancels_every_task_until_the_run_has_ended(dex, tries, monkeypatch, stop):
    """The finalizer starts only once the first cancels have acted. A lag of 3.2 s outlasts the wait for a statement."""
    dex.policy(budget={"ceiling": 2000, "session_ceiling": None})
    monkeypatch.setattr(sandbox_runs, "CANCEL_LAG", 3.2 if stop == "kill in the triggerer" else 0.5)
    graph(dex, *WIDE)

    def children_run():
        return runs(dex, "select system$wait(500)") and runs(dex, "select system$wait(501)")

    def time_out(*_):
        if children_run() and len(dex.sent("current_task_graphs")) > 1:  # The worker is following the run.
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise AirflowTaskTimeout

    if stop == "timeout in the worker":
        before = signal.signal(signal.SIGALRM, time_out), signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
        try:
            with pytest.raises(AirflowTaskTimeout):
                tries.execute()
        finally:
            signal.signal(signal.SIGALRM, before[0])
            signal.setitimer(signal.ITIMER_REAL, *before[1])
    else:
        trigger = tries.defer()
        until(children_run)
        if stop == "kill in the triggerer":
            asyncio.run(trigger.on_kill())
        elif stop == "deferral timeout":
            with pytest.raises(DEFERRAL_FAILED):
                tries.time_out()
        else:
            with pytest.raises(DexRefusal, match="does not exist"):
                tries.defer(root_task="another")

    assert [run.error_code for n in (500, 501, 502) for run in runs(dex, f"select system$wait({n})")] == [
        604
    ] * 3
    dex.assert_ledger_equals_meter()


def test_a_lowered_limit_cancels_a_running_graph(dex, tries, monkeypatch):
    monkeypatch.setattr(open_window, "RENEW_EVERY", 1.0)
    dex.policy(budget={"ceiling": 2000, "session_ceiling": 5000})
    graph(dex, f"root warehouse = {XS} user_task_timeout_ms = 600000 as select system$wait(500)")
    with ThreadPoolExecutor() as pool:
        pool.submit(until, lambda: runs(dex, "select system$wait(500)")).add_done_callback(
            lambda _: dex.policy(budget={"ceiling": 2000, "session_ceiling": 70})
        )
        with pytest.raises(DexRefusal, match=r"killed_at_budget.*session_ceiling"):
            tries.execute()
    assert [run.error_code for run in runs(dex, "select system$wait(500)")] == [604]
    dex.assert_ledger_equals_meter()


def test_a_graph_that_the_role_may_see_only_in_part_is_refused_with_the_grant(dex, tries):
    dex.admin("create warehouse unlisted warehouse_size = xlarge initially_suspended = true")
    graph(
        dex,
        f"root warehouse = {XS} user_task_timeout_ms = 20000 as select 1",
        "hidden warehouse = unlisted after root as select 1",
    )
    grants = ("usage on database analytics", "usage on schema public", f"usage on warehouse {XS}")
    dex.admin(
        "grant usage on warehouse unlisted to role task_owner",
        "revoke role task_owner from role runner",
        *(f"grant {each} to role runner" for each in (*grants, "operate on task root")),
    )
    with pytest.raises(DexRefusal, match="not_allowed") as refusal:
        tries.execute()
    dex.admin(grant := refusal.value.message.rpartition("Run: ")[2])
    with pytest.raises(DexRefusal, match=r"warehouse_not_listed.*UNLISTED"):
        tries.execute()

    assert grant == 'GRANT ROLE "TASK_OWNER" TO ROLE "RUNNER";'
    assert not dex.sent('execute task "')
    assert dex.sandbox.billed_seconds(XS) == dex.sandbox.billed_seconds("UNLISTED") == 0


def test_observe_mode_runs_a_graph_that_it_sees_only_in_part(dex, tries):
    dex.policy(budget={"mode": "observe"})
    graph(
        dex,
        f"root warehouse = {XS} user_task_timeout_ms = 20000 as select 1",
        f"hidden warehouse = {XS} after root as select 2",
        f"seen warehouse = {XS} after root, hidden as select 3",
    )
    grants = ("usage on database analytics", "usage on schema public", f"usage on warehouse {XS}")
    dex.admin(
        "revoke role task_owner from role runner",
        *(
            f"grant {each} to role runner"
            for each in (*grants, "operate on task root", "monitor on task seen")
        ),
    )
    tries.execute()
    assert (tries.ledger["status"], tries.ledger["would_refuse"]) == ("success", ["not_allowed"])
    assert len(runs(dex, "select 3")) == 1


@pytest.mark.parametrize("name", ["root", "pipeline"])
def test_a_task_graph_object_is_refused(dex, tries, name):
    graph(dex, f"root warehouse = {XS} user_task_timeout_ms = 20000 as select 1")
    dex.admin("create task graph pipeline roots = (root)")
    with pytest.raises(DexRefusal, match=r"bad_argument.*PIPELINE is a TASK GRAPH object"):
        tries.execute(root_task=name)
    assert not dex.sent('execute task "')


SKIPPED = (
    f"root warehouse = {XL} user_task_timeout_ms = 20000 when 1 = 2 as select 1",
    "child serverless_task_max_statement_size = 'XSMALL' after root as select 2",
)


@pytest.mark.parametrize(
    ("readings", "deferred"),
    [
        ({}, False),
        ({"graph_skips": "listed", "graph_reply": "accepted_first"}, False),
        ({"graph_calls": "free", "graph_times": "utc"}, True),
        ({"graph_skips": "listed", "graph_times": "offset"}, True),
    ],
    ids=str,
)
def test_a_root_whose_condition_is_false_succeeds_at_once(dex, tries, caplog, readings, deferred):
    dex.sandbox.reset(auto_suspend=600, readings=readings)
    graph(dex, *SKIPPED)
    caplog.set_level(logging.INFO, "airflow_dex")
    try:
        tries.execute(deferrable=deferred)
    except TaskDeferred as deferral:  # The first poll may already have seen the skip.
        tries._method = deferral.method_name
        tries.resume(tries.fire(deferral.trigger))

    assert tries.ledger["status"] == "success"
    assert "its WHEN condition is false" in caplog.text
    assert dex.billed(XL) == dex.sandbox.billed_seconds(XL) == dex.billed(SERVERLESS) == 0
    assert not dex.sent("system$user_task_cancel")
    assert {each.warehouse for each in dex.sent("task_history")} == {XS}
    dex.assert_ledger_equals_meter()


def test_a_root_whose_condition_is_true_is_followed_to_its_end(dex, tries):
    graph(dex, f"root warehouse = {XS} user_task_timeout_ms = 20000 when true as select system$wait(1.1)")
    tries.execute()
    [run] = runs(dex, "select system$wait(1.1)")
    assert (bool(run.ended), run.error_code) == (True, None)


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


def test_a_serverless_graph_needs_the_pin_to_poll_on(dex, tries):
    graph(dex, "root serverless_task_max_statement_size = 'XSMALL' user_task_timeout_ms = 20000 as select 1")
    dex.admin(
        f"revoke usage on warehouse {XS} from role task_owner",
        f"grant monitor on warehouse {XS} to role runner",
    )
    with pytest.raises(DexRefusal, match=f'not_allowed.*GRANT USAGE ON WAREHOUSE "{XS}"'):
        tries.execute()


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
