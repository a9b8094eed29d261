"""Refusals and kills, through the hook, against the sandbox."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.exceptions import DexRefusal
from tests.support.deployment import TPCH, XL, XS
from tests.support.programs import until
from tests.support.timing import while_running

QUERY = f"select sum(o_totalprice) from {TPCH}.orders"


def wait(seconds):
    return f"select system$wait({seconds})"


def refusal(call, *args, **kwargs):
    with pytest.raises(DexRefusal) as caught:
        call(*args, **kwargs)
    return caught.value


@pytest.mark.parametrize(
    ("policy", "hook", "code", "fix"),
    [
        ({"snowflake": {"warehouse": None}}, {}, "no_warehouse", "snowflake.warehouse"),
        ({"snowflake": {"warehouse": "NOWHERE"}}, {}, "warehouse_not_found", "GRANT USAGE"),
        (
            {"snowflake": {"other_warehouses": []}},
            {"warehouse": XL},
            "warehouse_not_listed",
            "other_warehouses",
        ),
        ({"budget": {"ceiling": None, "session_ceiling": None}}, {}, "no_budget", "budget.ceiling"),
        ({"budget": {"session_ceiling": 59}}, {}, "budget_too_small", "raise budget.session_ceiling to"),
        ({"budget": {"session_ceiling": 0}}, {}, "budget_spent", "top it up by"),
        (
            {"budget": {"session_ceiling": "0.2 credits"}},
            {"warehouse": XL},
            "budget_too_small",
            "0.2667 credits",
        ),
        ({"budget": {"session_ceiling": None}}, {"budget": 30}, "budget_too_small", "raise budget= to 100s"),
        ({}, {"budget": 0}, "budget_too_small", "budget="),
        ({}, {"budget": "$5"}, "policy_invalid", "credit_price_usd"),
    ],
)
def test_a_refused_task_leaves_the_warehouse_suspended(dex, policy, hook, code, fix):
    dex.policy(**policy)
    refused = refusal(dex.hook(**hook).run, QUERY)
    assert (refused.code, refused.retryable) == (code, False)
    assert fix in refused.message
    assert (dex.state(XS), dex.state(XL)) == ("SUSPENDED", "SUSPENDED")
    assert [(entry["code"], entry["billed_seconds"]) for entry in dex.entries()] == [(code, 0)]


def test_no_policy_file_means_no_budget(dex):
    dex.policy_file.unlink()
    assert refusal(dex.hook(budget=300).run, QUERY).code == "no_budget"


def test_tidying_up_needs_no_budget(dex):
    dex.admin("create table t (id int)")
    dex.policy(budget={"session_ceiling": 0})
    dex.hook().run(["show tables", "describe table t", "use schema public", "drop table t", "rollback"])
    assert (dex.entries(), dex.state()) == ([], "SUSPENDED")


def test_what_wakes_nothing_owes_nothing(dex):
    dex.hook().run("select 1")
    assert (dex.billed(), dex.state()) == (0, "SUSPENDED")
    dex.hook().run(QUERY)
    time.sleep(2.5)
    dex.hook().run(["select current_warehouse()", "create view v as select 1 as a"])
    assert dex.billed() == pytest.approx(dex.sandbox.billed_seconds(XS), abs=0.5)


@pytest.mark.parametrize(
    ("budget", "warehouse"), [(2, XS), ("2s", XS), ("0.0089 credits", XL), ("$0.02", XL)]
)
def test_the_server_stops_a_runaway_at_its_budget(dex, budget, warehouse):
    dex.policy({"credit_price_usd": 2.25})
    stopped = refusal(dex.hook(budget=budget, warehouse=warehouse).run, wait(60))
    assert (stopped.code, stopped.retryable) == ("killed_at_budget", False)
    [statement] = dex.sent("system$wait")
    assert (statement.timeout, statement.error_code) == (2, 630)
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(("auto_suspend", "limit"), [(60, 64), (600, 604), (58, 62)])
def test_a_shared_budget_covers_the_tail_too(dex_on_each_ledger, auto_suspend, limit):
    dex = dex_on_each_ledger
    dex.sandbox.reset(auto_suspend)
    dex.policy(budget={"session_ceiling": limit})
    cursor, asked = dex.cursor(budget="1h"), time.time()
    stopped = refusal(cursor.execute, wait(60))
    cursor.connection.close()
    assert stopped.code == "killed_at_budget"
    assert "budget.session_ceiling" in stopped.message
    # The timeout is rounded down, after the lag, the time that admission took, and twice that of setting it.
    unused = 1.6 + 3 * (dex.sent(wait(60))[0].started - asked)
    assert limit - unused < dex.sandbox.billed_seconds(XS) <= limit
    assert refusal(dex.hook().run, QUERY).code == "budget_spent"
    dex.assert_ledger_equals_meter()


def test_with_no_shared_budget_the_tail_comes_out_of_the_tasks_own(dex):
    dex.policy(budget={"session_ceiling": None})
    assert refusal(dex.hook(budget=64).run, wait(60)).code == "killed_at_budget"
    assert 62 < dex.sandbox.billed_seconds(XS) <= 64


def test_the_budget_spans_statements_and_connections(dex):
    hook = dex.hook(budget=4)
    hook.run(wait(0.3))  # Each leaves just too little for the next whole second, so a delay changes nothing.
    stopped = refusal(hook.run, [wait(1), wait(60)], autocommit=True)
    assert [s.timeout for s in dex.sent("system$wait")] == [4, 3, 2]
    assert f"Statement 1 ran and stands (query ids: {dex.sent(wait(1))[0].query_id})" in stopped.message
    assert refusal(hook.run, QUERY).code == "budget_spent"


def test_a_stopped_transaction_leaves_its_table_as_it_was(dex):
    dex.admin("create table t (id int)")
    dex.hook().run("insert into t values (1)")
    connection = dex.cursor(budget=2).connection
    connection.cursor().execute("begin").execute("delete from t")
    assert "rolled back" in refusal(connection.cursor().execute, wait(60)).message
    assert refusal(connection.commit).code == "killed_at_budget"
    assert dex.peek("select * from t") == [(1,)]


def test_work_that_ends_just_before_the_deadline_is_committed(dex):
    dex.sandbox.reset(readings={"timeout": "late"})  # On a busy machine, the insert itself can take 0.3 s.
    dex.admin("create table t (id varchar)")
    dex.hook(budget=3).run("insert into t select system$wait(2.7)")
    assert len(dex.peek("select * from t")) == 1


def test_a_batch_shares_one_deadline(dex):
    stopped = refusal(dex.hook(budget=3).run, "; ".join([wait(2)] * 5), split_statements=False)
    assert stopped.code == "killed_at_budget"
    assert dex.entries(kind="settlement")[0]["statement_seconds"] < 4
    dex.assert_ledger_equals_meter()


def test_a_batch_that_changes_warehouse_is_charged_on_both(dex):
    dex.hook().run(f"{QUERY}; use warehouse {XL}; {QUERY}", split_statements=False)
    assert dex.billed(XL) >= 60
    dex.assert_ledger_equals_meter()


def test_a_batch_of_free_statements_is_charged_if_it_wakes_the_warehouse(dex):
    dex.hook().run("show tables; show views", split_statements=False)
    assert dex.state() == "STARTED"
    dex.assert_ledger_equals_meter()


def test_a_slow_ledger_does_not_shorten_the_tasks_time(dex, monkeypatch):
    reserve = Ledger.reserve
    monkeypatch.setattr(
        Ledger, "reserve", lambda *args, **kwargs: time.sleep(2.5) or reserve(*args, **kwargs)
    )
    assert refusal(dex.hook(budget=3).run, wait(60)).code == "killed_at_budget"
    assert dex.sent("system$wait")[0].timeout == 3


def test_the_users_lower_timeout_stands_and_is_no_refusal(dex):
    with pytest.raises(ProgrammingError) as error:
        dex.hook(session_parameters={"statement_timeout_in_seconds": 1}).run(wait(9))
    assert error.value.errno == 630
    assert dex.entries()[0]["status"] == "failed"


def test_after_a_call_neither_timeout_nor_warehouse_is_trusted(dex):
    dex.admin(
        "create warehouse elsewhere initially_suspended = true",
        "create procedure analytics.public.p() returns varchar language sql execute as caller as $$ begin "
        "alter session set statement_timeout_in_seconds = 0; use warehouse elsewhere; end $$",
    )
    assert refusal(dex.hook(budget=3).run, ["call p()", wait(60)]).code == "killed_at_budget"
    [statement] = dex.sent("system$wait")
    assert (statement.warehouse, statement.error_code) == (XS, 630)


@pytest.mark.parametrize("auto_suspend", [5, 60, 600])
def test_parallel_tasks_pay_each_second_once(dex_on_each_ledger, auto_suspend):
    dex = dex_on_each_ledger
    dex.sandbox.reset(auto_suspend)

    def task(n):
        time.sleep(n * 0.3)
        dex.hook(warehouse=XL if n % 4 == 3 else XS).run([wait(0.2 + n % 3 * 0.6), QUERY])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(task, range(8)))
    assert dex.billed() < max(60, auto_suspend) + 15
    dex.assert_ledger_equals_meter()


def test_each_resume_costs_the_minimum(dex):
    dex.sandbox.reset(auto_suspend=1)
    dex.policy(budget={"session_ceiling": 200})
    cursor = dex.cursor()
    for _ in range(3):
        cursor.execute(QUERY)
        until(lambda: dex.state() == "SUSPENDED")
    assert refusal(cursor.execute, QUERY).code == "budget_spent"
    assert dex.billed() == pytest.approx(dex.sandbox.billed_seconds(XS)) == 180


def test_a_task_waits_for_others_holds_and_then_runs(dex_on_each_ledger):
    dex = dex_on_each_ledger
    dex.policy(budget={"ceiling": 600, "session_ceiling": 150})
    with ThreadPoolExecutor() as pool:
        holder = pool.submit(dex.hook().run, wait(3))
        until(lambda: dex.sent("system$wait"))
        dex.hook(warehouse=XL).run(QUERY)
        holder.result()
    assert dex.sent(QUERY)[0].started >= dex.sent("system$wait")[0].ended
    dex.assert_ledger_equals_meter()


def test_a_wait_is_bounded_and_a_transaction_does_not_wait(dex):
    dex.admin("create table t (id int)")
    dex.policy(budget={"ceiling": 600, "session_ceiling": 150, "max_wait": 1})
    cursor = dex.cursor(budget=5)
    cursor.execute("begin").execute("insert into t values (1)").execute(f"use warehouse {XL}")
    with while_running(dex.hook().run):
        in_transaction = refusal(cursor.execute, QUERY)
        waited = refusal(dex.hook(warehouse=XL).run, QUERY)
    assert [(r.code, r.retryable) for r in (in_transaction, waited)] == [("budget_held", True)] * 2
    assert "a transaction cannot wait" in in_transaction.message
    assert "it waited 1" in waited.message
    assert dex.state(XL) == "SUSPENDED"


def test_a_kill_in_a_lease_that_holds_shortened_is_retryable(dex):
    dex.admin("create table t (id int)")
    dex.policy(budget={"session_ceiling": 60 + 22 + 60 + 5})
    with while_running(dex.hook(budget=20, warehouse=XL).run):
        # With no write behind it, it would have waited for a longer window.
        stopped = refusal(dex.hook().run, [f"insert into t select count(*) from {TPCH}.region", wait(50)])
    assert (stopped.code, stopped.retryable) == ("killed_by_holds", True)


def test_observe_mode_records_what_it_would_refuse_and_changes_nothing(dex):
    dex.connection(warehouse=XL)
    dex.admin("create table t (id int)")
    dex.policy({"other_warehouses": []}, {"mode": "observe", "ceiling": 1, "session_ceiling": 10})
    dex.hook("read").run(["insert into t values (1)", wait(1.5)])
    [statement] = dex.sent("system$wait")
    assert (statement.warehouse, statement.timeout, statement.error_code) == (XL, 172_800, None)
    noted = {entry["code"] for entry in dex.entries(kind="refusal", status="success")}
    assert noted == {"not_read_only", "warehouse_not_listed", "budget_too_small", "budget_spent"}
    dex.assert_ledger_equals_meter()


def test_one_kill_is_no_grounds_for_a_refusal_and_two_are(dex):
    for _ in range(2):
        assert refusal(dex.hook(budget=1).run, wait(2)).code == "killed_at_budget"
    again = refusal(dex.hook(budget=1).run, wait(2))
    assert again.code == "estimate_over_budget"
    assert "This exact statement was stopped twice in a row, after 1 s" in again.message
    assert len(dex.sent(wait(2))) == 2
    dex.hook(budget=1).run(wait(0.1))
    assert refusal(dex.hook(budget=1, ignore_estimate=True).run, wait(2)).code == "killed_at_budget"
    dex.hook(budget=9).run(wait(2))


def test_a_statement_that_does_not_compile_does_not_start_the_tail_again(dex):
    dex.hook().run(QUERY)
    time.sleep(3)
    with pytest.raises(ProgrammingError):
        dex.hook().run("select * from no_such_table")
    dex.assert_ledger_equals_meter()
