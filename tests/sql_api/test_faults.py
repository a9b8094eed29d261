"""Lost answers, dead workers, kills and failed deferrals."""

import asyncio
import json
import threading

import pytest
import requests
from airflow.sdk.exceptions import TaskDeferralTimeout

from airflow_dex.hooks.sql_api import AnswerLost, SqlApiHook
from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator
from airflow_dex.runtime import settings
from tests.sql_api.by_hand import Tries
from tests.support.deployment import XS
from tests.support.programs import free_port, until

INSERT = "insert into t select 1 where system$wait(2) is not null"


@pytest.fixture
def tries(dex):
    dex.admin("create table t (a int)")
    return Tries(DexSnowflakeSqlApiOperator, access="write")


def spoil_first_request(monkeypatch, spoil):
    """Returns the query strings of the requests, as they are sent."""
    post, sent = requests.post, []

    def spoiling(url, **request):
        sent.append(dict(request["params"]))
        return (spoil if len(sent) == 1 else lambda send: send())(lambda to=url: post(to, **request))

    monkeypatch.setattr(requests, "post", spoiling)
    return sent


def lose_the_answer(send):
    send()
    raise requests.ReadTimeout


def lose_the_request(send):
    raise requests.ReadTimeout


def find_nobody_listening(send):
    return send(f"https://127.0.0.1:{free_port()}/")


@pytest.mark.parametrize(
    ("spoil", "sql"),
    [(lose_the_answer, INSERT), (lose_the_request, INSERT), (find_nobody_listening, f"select 1; {INSERT}")],
)
def test_a_resend_runs_the_statement_once(dex, tries, monkeypatch, spoil, sql):
    sent = spoil_first_request(monkeypatch, spoil)
    tries.execute(sql=sql)

    assert [query.get("retry") for query in sent] == [None, "true"]
    assert sent[0]["requestId"] == sent[1]["requestId"]
    assert dex.peek("select count(*) from t") == [(1,)]
    assert dex.billed() == pytest.approx(dex.sandbox.billed_seconds(XS), abs=2)


def test_a_batch_whose_answer_is_lost_is_not_resent_and_is_charged_in_full(dex, tries, monkeypatch):
    sent = spoil_first_request(monkeypatch, lose_the_answer)
    with pytest.raises(AnswerLost, match="could run it twice"):
        tries.execute(sql="insert into t values (1); select * from missing", budget=30)

    assert len(sent) == 1
    assert tries.ledger["incomplete"] == ["left_running"]
    assert dex.billed() >= 30 + 60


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


def test_an_end_that_is_seen_late_and_thrice_is_charged_once_as_it_was(dex, tries):
    dex.sandbox.reset(auto_suspend=3)
    trigger = tries.defer(sql="select system$wait(2)", budget=4)
    until(lambda: dex.state() == "SUSPENDED", 30)

    events = [tries.fire(trigger), tries.fire(trigger)]
    tries.resume(events[0])

    [entry] = dex.entries()
    assert entry["statement_seconds"] == pytest.approx(2, abs=1)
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
    assert (dex.billed() >= 30 + 60) != cancelled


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
    tries.defer(sql=INSERT)  # It leaves what a dead worker leaves: a window, a request and its ticket.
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
