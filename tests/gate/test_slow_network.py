"""A Snowflake that is slow, throttled or silent, through the real connector. The simulation has these at full length."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from airflow.sdk.exceptions import AirflowTaskTimeout

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import Pricing
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.gate import session, window
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.mode import Mode, Observe
from airflow_dex.core.gate.running import Running
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.executions import connector, logins
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import parameters_of
from airflow_dex.integration.task.options import Options
from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator
from tests.gate.test_budgets import QUERY, refusal, wait
from tests.sql_api.by_hand import Tries
from tests.support.deployment import TPCH, XS
from tests.support.programs import until

SILENT, THROTTLED = {"before": 3600}, {"status": 429}


@pytest.fixture(autouse=True)
def production_settings(dex):
    dex.sandbox.reset(auto_suspend=600, suspend_check=30)


@pytest.fixture
def pool(network):
    with ThreadPoolExecutor(17) as pool:
        yield pool
        network.mend()


@pytest.mark.parametrize("fault", [SILENT, THROTTLED], ids=["silent", "throttled"])
def test_a_renewal_does_not_wait_for_show_warehouses(dex, network, pool, monkeypatch, fault):
    monkeypatch.setattr(window, "RENEW_EVERY", 1.0)
    stopped = pool.submit(refusal, dex.hook(budget="1h").run, wait(120))
    until(lambda: dex.sent(wait(120)))
    show = network.add("show warehouses", **fault)
    until(lambda: show.met)
    dex.policy(budget={"session_ceiling": 1})
    assert until(lambda: dex.sent(wait(120))[0].error_code) == 604
    network.mend()
    assert stopped.result().budget == "budget.session_ceiling"
    dex.assert_ledger_equals_meter()


def test_a_statement_that_meets_503_still_gets_its_whole_budget(dex, network):
    cursor = dex.cursor(budget=5)
    unavailable = network.add(wait(4), status=503, lasts=2.5)
    cursor.execute(wait(4)).connection.close()
    [statement], [entry] = dex.sent(wait(4)), dex.entries()
    assert len(unavailable.met) > 1
    assert entry["statement_seconds"] == pytest.approx(statement.ended - statement.started, abs=0.01)


def test_a_runaway_that_meets_503_is_still_killed_for_good(dex, network):
    cursor = dex.cursor(budget=2)
    network.add(wait(60), status=503, lasts=0.5)
    assert (refusal(cursor.execute, wait(60)).code, dex.sent(wait(60))[0].error_code) == (
        "killed_at_budget",
        630,
    )


@pytest.mark.parametrize("status", ["readable", "empty"])
def test_a_statement_that_arrives_late_is_stopped_as_retryable(dex, network, status):
    dex.sandbox.reset(readings={"query_status": status})
    cursor = dex.cursor(budget=4)
    network.add(wait(3.5), before=3)
    stop = refusal(cursor.execute, wait(3.5))
    assert (stop.code, stop.retryable, dex.sent(wait(3.5))[0].error_code) == ("stopped", True, 604)


@pytest.mark.parametrize(("status", "code"), [("readable", None), ("empty", "stopped")])
def test_slow_answers_never_spend_a_budget_for_good(dex, network, status, code):
    dex.sandbox.reset(readings={"query_status": status})
    cursor = dex.cursor(budget=2)
    network.add("select 1 from", after=1.1)
    run = partial(_run_all, cursor, [f"select 1 from ({QUERY})"] * 3)
    assert (refusal(run).code if code else run()) == code


def test_quick_statements_do_not_pay_for_the_network(dex, network):
    cursor = dex.cursor(budget=4)
    network.add("system$wait", after=0.3)
    _run_all(cursor, [wait(0.01)] * 20)
    assert [each.error_code for each in dex.sent(wait(0.01))] == [None] * 20


def test_a_loop_of_quick_statements_still_spends_its_budget_for_good(dex):
    stop = refusal(_run_all, dex.cursor(budget=2), [wait(0.2)] * 30)
    assert not stop.retryable and sum(each.ended - each.started for each in dex.sent(wait(0.2))) > 1


def test_a_statement_is_settled_if_its_task_times_out_just_after_the_answer(dex, monkeypatch):
    def interrupted(*_):
        raise AirflowTaskTimeout

    cursor = dex.cursor(budget=1)
    with monkeypatch.context() as patch, pytest.raises(AirflowTaskTimeout):
        patch.setattr(AccountContext, "query", interrupted)
        cursor.execute(wait(60))
    dex.assert_ledger_equals_meter()


def _run_all(cursor, statements):
    for sql in statements:
        cursor.execute(sql)


def test_a_sql_api_request_that_was_throttled_is_stopped_as_retryable(dex, network):
    network.add(wait(3.5), status=429, lasts=0.5)
    stop = refusal(Tries(DexSnowflakeSqlApiOperator).execute, sql=wait(3.5), budget=4, access="write")
    assert (stop.code, stop.retryable) == ("stopped", True)


def test_a_timeout_is_set_in_time_while_another_session_runs_the_budget_down(dex, network, pool):
    hook = dex.hook(budget=90)
    long, short = hook.get_conn(), hook.get_conn()
    other = pool.submit(long.cursor().execute, wait(60))
    until(lambda: dex.sent(wait(60)))
    network.add("alter session", after=1.1)
    time.sleep(0.5)  # Less than the 90 s that it logged in with are left.
    short.cursor().execute(QUERY)
    assert not other.done() and 1 <= len(dex.sent("alter session set statement_timeout")) <= 3
    dex.admin(f"select system$cancel_all_queries({long.session_id})")
    other.exception()
    long.close(), short.close()


def test_no_node_waits_for_another_nodes_call(dex, network, pool):
    context, parameters = GateContext(), parameters_of(dex.hook())
    gate, account = context.gate, context.account("snowflake_default", parameters)
    rules = context.rules(account, Options("write"))
    holders = [gate.node_holder(f"model.{number}", None) for number in range(16)]

    def build(holder):
        session, connection = logins.open_session(gate, rules, parameters(), None)
        dex.closing.callback(connection.close)

        def send(sql, _):
            return connector.Reply(True, connection.cursor().execute(sql).sfqid)

        connector.execute(gate, session, wait(0.01), send, holder)

    list(pool.map(build, holders))
    show = network.add("show warehouses", **SILENT)
    flushes = [pool.submit(holder.flush) for holder in holders]
    until(lambda: len(show.met) == 16 or any(flush.done() for flush in flushes))
    assert len(show.met) == 16
    network.mend()
    context.close()
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("call", ["explain using", "/monitoring/queries", "show locks", "show warehouses"])
def test_a_task_ends_without_the_calls_that_it_can_do_without(dex, network, monkeypatch, call):
    dex.admin("create table t (a varchar)")
    cursor = dex.cursor(budget=20).execute(QUERY)
    for module in ("account", "reading"):
        monkeypatch.setattr(f"airflow_dex.core.gate.{module}.DEADLINE", 1)
    silence = network.add(call, **SILENT)
    cursor.execute(f"insert into t {wait(3.1)} from {TPCH}.region limit 1").connection.close()
    assert silence.met and dex.peek("select count(*) from t") == [(1,)]
    network.mend()
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("call", ["login-request", "current_account", "show parameters", "show warehouses"])
def test_a_silent_call_that_work_needs_is_tried_again_and_then_refuses(dex, network, monkeypatch, call):
    monkeypatch.setattr(Mode, "patience", (0.5, 60))
    network.add(call, **SILENT, lasts=0.1) if call != "login-request" else network.add(call, before=1)
    dex.hook().run(QUERY)
    if call != "login-request":  # The task's own login would wait too.
        monkeypatch.setattr(Mode, "patience", (1, 1))
        network.add(call, **SILENT)
        refused = refusal(dex.hook().run, wait(1))
        assert (refused.code, refused.retryable, dex.sent(wait(1))) == ("snowflake_unreachable", True, [])


def test_the_first_two_reads_take_turns_so_that_they_need_one_connection(dex, network):
    network.add("show parameters", before=1)
    dex.hook().run(QUERY)
    sent = [each.sql for each in dex.sandbox.statements()]
    assert sent.index("show parameters") < ["current_account" in sql for sql in sent].index(True)


def test_observe_mode_goes_on_unrecorded_past_a_silent_call(dex, network, monkeypatch):
    monkeypatch.setattr(Observe, "patience", (1,))
    dex.policy(budget={"mode": "observe"})
    network.add("show warehouses", **SILENT)
    (hook := dex.hook()).run(QUERY)
    report = hook._own_gate_context.report()
    assert (len(dex.sent(QUERY)), report["incomplete"], report["would_refuse"]) == (1, ["not_recorded"], [])


def test_a_session_whose_set_up_went_unanswered_sends_nothing_more(dex, network, monkeypatch):
    monkeypatch.setattr(session, "IN_SESSION_DEADLINE", 1)
    cursor = dex.cursor(budget=20).execute(wait(1.5))
    network.add("alter session", **SILENT)
    assert refusal(cursor.execute, QUERY).code == "snowflake_unreachable"
    network.mend()
    assert (refusal(cursor.execute, "commit").retryable, dex.sent(QUERY)) == (True, [])


def test_a_cancel_that_is_lost_or_raises_is_sent_again(dex, network, monkeypatch):
    cancel, errors = Running._cancel_if_due, [ZeroDivisionError()]

    def failing_once(running):
        if errors:
            raise errors.pop()
        cancel(running)

    monkeypatch.setattr(Running, "_cancel_if_due", failing_once)
    lost = network.add("cancel_all_queries", **SILENT, lasts=0.1)
    refusal(dex.hook(budget=2).run, "; ".join([wait(1.5)] * 40), split_statements=False)
    assert (len(lost.met), errors, dex.sent(f"{wait(1.5)}; ")[0].error_code) == (1, [], 604)


def test_a_deferred_update_that_nobody_watched_may_have_waited_for_a_lock(dex):
    dex.admin("create warehouse peek", "create table t as select 0 as n")
    dex.sandbox.connect(warehouse="peek").cursor().execute("begin").execute("update t set n = 1")
    tries = Tries(DexSnowflakeSqlApiOperator)
    trigger = tries.defer(sql="update t set n = 2", access="write", budget=2)
    until(lambda: dex.sent("set n = 2")[0].error_code == 630)
    stop = refusal(tries.resume, tries.fire(trigger))
    assert (stop.code, stop.retryable) == ("waited_too_long", True)


def test_many_lapsed_leases_are_ended_with_one_look(dex, monkeypatch):
    dex.hook().run(QUERY)
    [account], now, ledger = {entry["account"] for entry in dex.entries()}, time.time(), settings.ledger()
    with ledger.transaction(now) as transaction:
        for number in range(200):
            lease = {"lease_until": now - 30, "renewed": now - 90}
            key = TaskKey("dead", "run", f"t{number}")
            transaction.open(
                Window(f"w{number}", key, account, XS, now - 90, now + 900, Pricing(1, 600), **lease)
            )
    expire, calls, looks = Ledger.expire, [], len(dex.sent("show warehouses"))
    monkeypatch.setattr(Ledger, "expire", lambda *given, **more: calls.append(1) or expire(*given, **more))
    dex.hook().run(QUERY)
    assert (len(dex.entries(kind="expiry")), calls) == (200, [1])
    assert len(dex.sent("show warehouses")) - looks < 10


def test_a_statement_that_is_stopped_before_it_reaches_the_warehouse_is_not_charged(dex, network, pool):
    hook, held_up = dex.hook(), network.add(wait(60), status=404, before=3600)
    stopped = pool.submit(lambda: hook.get_conn().cursor().execute(wait(60)))
    until(lambda: held_up.met)
    network.mend()
    assert stopped.exception()
    hook._own_gate_context.close()
    assert (dex.state(), dex.billed()) == ("SUSPENDED", 0)
