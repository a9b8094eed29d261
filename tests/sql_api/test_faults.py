"""Lost answers, dead workers, kills and failed deferrals."""

import asyncio
import json
import threading

import pytest
import requests
from airflow.sdk.exceptions import TaskDeferralTimeout

from airflow_dex.executions.sql_api.hook import AnswerLost, SqlApiHook
from airflow_dex.integration.task import settings
from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator
from tests.sql_api.by_hand import Tries
from tests.support.deployment import XL, XS
from tests.support.programs import free_port, until

INSERT = "insert into t select 1 where system$wait(1) is not null"


@pytest.fixture
def tries(dex):
    dex.admin("create table t (a int)")
    return Tries(DexSnowflakeSqlApiOperator, access="write")


def sent_once(dex):
    assert dex.peek("select count(*) from t") == [(1,)]
    assert dex.billed() == pytest.approx(dex.sandbox.billed_seconds(XS), abs=2)


def test_a_statement_whose_answer_is_lost_runs_once(dex, tries):
    dex.sandbox.fail_next_reply()
    tries.execute(sql=INSERT)

    assert tries.ledger["query_ids"] == [s.query_id for s in dex.sent("insert into t")]
    sent_once(dex)


def test_a_batch_that_could_not_connect_is_sent_again(dex, tries, monkeypatch):
    post, addresses = requests.post, [f"https://127.0.0.1:{free_port()}/"]
    monkeypatch.setattr(
        requests, "post", lambda url, **rest: post(addresses.pop() if addresses else url, **rest)
    )
    tries.execute(sql="select 1; insert into t values (1)")

    assert not addresses
    sent_once(dex)


def test_a_batch_whose_answer_is_lost_is_not_resent_and_stays_held(dex, tries):
    dex.sandbox.fail_next_reply(504)
    with pytest.raises(AnswerLost, match="could run it twice"):
        tries.execute(sql="insert into t values (1); select * from missing", budget=30)

    assert [login.application for login in dex.sandbox.logins()].count("SQL API") == 1
    assert tries.ledger["incomplete"] == ["left_running"]
    assert (dex.billed(), len(settings.ledger().open_windows())) == (0, 1)


@pytest.mark.parametrize(
    ("sql", "warehouses"),
    [
        ("create view v as select 1 a; drop view v", [XS]),
        (f"insert into t values (1); use warehouse {XL}; insert into t values (2)", [XS, XL]),
    ],
)
def test_a_batch_is_charged_on_every_warehouse_that_it_wakes(dex, tries, sql, warehouses):
    tries.execute(sql=sql)

    assert [name for name in (XS, XL) if dex.billed(name)] == warehouses
    dex.assert_ledger_equals_meter()


def test_a_poll_that_fails_does_not_fail_the_task(dex, tries):
    dex.sandbox.fail_next_reply(500, to="poll")
    tries.execute(sql="insert into t values (1)")
    sent_once(dex)


def test_a_deferred_task_keeps_its_reservation_and_its_trigger_holds_no_secret(dex, tries):
    trigger = tries.defer(sql="select system$wait(60), 'a literal'", role="TRANSFORMER")

    assert len(settings.ledger().open_windows()) == 1
    assert tries.ledger["status"] == "deferred"
    kept = json.dumps([trigger.serialize(), tries.store])
    assert not [secret for secret in (dex.sandbox.passphrase, "a literal", "rsa_key") if secret in kept]

    asyncio.run(trigger.on_kill())
    assert [s.error_code for s in dex.sent("system$wait(60)")] == [604]
    assert [entry["status"] for entry in dex.entries()] == ["stopped"]
    dex.assert_ledger_equals_meter()


def test_a_kill_is_settled_although_the_triggerer_cancels_it_again_and_again(dex, tries):
    trigger = tries.defer(sql="select system$wait(60)")

    async def kill_under_cancels():
        killing = asyncio.create_task(trigger.on_kill())
        await asyncio.sleep(0)
        while killing.cancel():
            await asyncio.sleep(0.005)
        await trigger.cleanup()

    asyncio.run(kill_under_cancels())
    assert [s.error_code for s in dex.sent("system$wait(60)")] == [604]
    assert [entry["status"] for entry in dex.entries()] == ["stopped"]
    dex.assert_ledger_equals_meter()


def test_an_end_that_is_seen_late_and_thrice_is_charged_once_as_it_was(dex, tries):
    dex.sandbox.reset(auto_suspend=2)
    trigger = tries.defer(sql="select system$wait(1)", budget=3)
    until(lambda: dex.state() == "SUSPENDED", 30)

    events = [tries.fire(trigger), tries.fire(trigger)]
    tries.resume(events[0])

    [entry] = dex.entries()
    assert entry["statement_seconds"] == pytest.approx(dex.ran("system$wait"), abs=0.9)
    assert (tries.ledger["status"], tries.ledger["billed_seconds"]) == ("success", 60)
    assert not tries.store


def test_a_deferral_that_times_out_cancels_and_settles(dex, tries):
    tries.defer(sql="select system$wait(60)")
    with pytest.raises(TaskDeferralTimeout):
        tries.time_out()

    assert [s.error_code for s in dex.sent("system$wait(60)")] == [604]
    assert tries.ledger["status"] == "stopped"
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(
    ("sql", "cancelled"), [("select system$wait(60)", False), ("select 1; select system$wait(60)", True)]
)
def test_without_cancel_on_kill_only_a_single_statement_is_left_to_its_timeout(dex, tries, sql, cancelled):
    asyncio.run(tries.defer(sql=sql, cancel_on_kill=False, budget=30).on_kill())

    assert all(bool(s.ended) == cancelled for s in dex.sent("system$wait(60)"))
    left = [window.query_ids for window in settings.ledger().open_windows()]
    assert left == ([] if cancelled else [(dex.sent("system$wait(60)")[0].query_id,)])


def test_a_kill_on_the_worker_cancels_and_settles(dex, tries):
    def kill():
        until(lambda: tries.store, 60)
        tries.operator.on_kill()

    threading.Thread(target=kill, daemon=True).start()
    with pytest.raises(Exception, match=r"\[stopped\]"):
        tries.execute(sql="select system$wait(60)")

    assert [s.error_code for s in dex.sent("system$wait(60)")] == [604]
    dex.assert_ledger_equals_meter()


def test_a_retry_reconnects_to_the_request_of_a_worker_that_died(dex, tries):
    tries.defer(sql=INSERT)  # It leaves what a dead worker leaves: a window, a request and its stored handle.
    tries.execute(sql=INSERT)

    assert dex.peek("select count(*) from t") == [(1,)]
    assert tries.ledger["status"] == "success"
    dex.assert_ledger_equals_meter()


def test_a_retry_that_does_not_reconnect_ends_the_earlier_request_first(dex, tries):
    tries.defer(sql="select system$wait(60)")
    tries.execute(sql=INSERT, durable=False)

    [earlier], [later] = dex.sent("system$wait(60)"), dex.sent("insert into t")
    assert earlier.error_code == 604
    assert earlier.ended <= later.started
    assert [earlier["status"] for earlier in tries.ledger["earlier_tries"]] == ["stopped"]
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(
    ("extra", "address"),
    [
        ({"host": None, "port": None}, "https://acme.snowflakecomputing.com/api/v2/statements"),
        (
            {"host": "acme.privatelink.example", "port": None},
            "https://acme.privatelink.example/api/v2/statements",
        ),
    ],
)
def test_the_address_is_the_connections(dex, extra, address):
    """Only worked out here, and never called."""
    dex.connection(**extra)
    assert (
        SqlApiHook("snowflake_default")._address("https://acme.snowflakecomputing.com/api/v2/statements")
        == address
    )
