"""The self-test, against a sandbox that plays each reading."""

import json

import pytest

from airflow_dex.core.reuse import tested
from airflow_dex.core.snowflake.assumptions import ASSUMPTIONS, readings
from airflow_dex.integration.task import settings
from airflow_dex.sandbox.sql import functions
from airflow_dex.tools.selftest import run
from tests.cli.test_commands import command  # noqa: F401
from tests.support.deployment import XL, XS
from tests.support.manual import examples
from tests.support.programs import until

PAID = ("selftest", "--confirm", "--budget", 300)
TESTED = [name for name, each in ASSUMPTIONS.items() if each.checked_by == "selftest"]


def nth(pick):
    return {name: list(each.readings)[pick(name) % len(each.readings)] for name, each in ASSUMPTIONS.items()}


# Together they have every reading, and the last two mix them differently.
ACCOUNTS = [
    nth(lambda name: 0),
    nth(lambda name: 1),
    nth(lambda name: 2 + len(name) % 2 * (len(ASSUMPTIONS[name].readings) < 3)),
]


def set_up(dex, chosen=None):
    dex.sandbox.reset(auto_suspend=4, suspend_check=3, readings=chosen)
    dex.policy(budget={"ceiling": 300})
    dex.grant("suspend", XS)


def test_the_accounts_below_have_every_reading():
    played = {(name, reading) for account in ACCOUNTS for name, reading in account.items()}
    assert played == {(name, reading) for name, each in ASSUMPTIONS.items() for reading in each.readings}


@pytest.mark.parametrize("chosen", ACCOUNTS, ids=["first", "second", "mixed"])
def test_it_names_the_reading_that_the_sandbox_plays(dex, command, chosen):  # noqa: F811
    set_up(dex, chosen)
    dex.grant("task_graph")
    dex.grant("serverless")
    dex.admin("create task nightly as select 1", "execute task nightly")
    status, report = command(*PAID, "--task", "nightly", "--json")

    assert {name: report["assumptions"][name]["reading"] for name in TESTED} == {
        name: chosen[name] for name in TESTED
    }, report
    is_unproved = (chosen["query_status"], chosen["timeout"]) == ("empty", "late")
    stop = "stopped" if is_unproved else "killed_at_budget"
    assert (status, report["passed"], report["job"]["stopped_by"]) == (0, True, stop), report
    [(region, account)] = dex.admin("select current_region(), current_account()")
    shows = chosen["token_of_ddl"] == "moved" or chosen["added_column"] == "pruned"
    assert tested.read(settings.ledger().database, f"{region}.{account}") == tested.Tested(True, False, shows)
    assert dex.sandbox.billed_seconds(XS) <= 90 + 60 + 64
    dex.assert_ledger_equals_meter()
    for private in (dex.sandbox.account, XS, "ANALYTICS", "TRANSFORMER", "NIGHTLY", "127.0.0.1"):
        assert private.lower() not in json.dumps(report).lower()


def test_what_no_reading_foresees_fails_the_task_and_keeps_the_report(dex, monkeypatch):
    set_up(dex)
    dex.policy(budget={"mode": "observe", "ceiling": None, "session_ceiling": None})
    monkeypatch.setitem(functions.CONTROL, "SYSTEM$CANCEL_ALL_QUERIES", lambda run, session: "0 cancelled.")

    def query_status(lab):
        return lab.row()["a column that Snowflake has renamed"]

    monkeypatch.setattr(run, "_AFTERWARDS", (*run._AFTERWARDS, query_status))
    dex.admin("alter user airflow set statement_timeout_in_seconds = 1")  # This must not fail the job.
    [example] = examples("docs/how-to/connect.md", "python")
    tasks = {
        name: dex.run_file(source, "selftest")["tasks"]["selftest"]
        for name, source in {"price": example.replace(", confirm=True", ""), "test": example}.items()
    }

    assert tasks["price"]["dex_ledger"]["code"] == "confirmation_needed"
    assert "up to 2 min 34 s" in tasks["price"]["dex_summary"]
    report, ledger = tasks["test"]["return_value"], tasks["test"]["dex_ledger"]
    assert (tasks["test"]["state"], ledger["code"], report["job"]["passed"]) == (
        "failed",
        "verify_failed",
        True,
    ), report["job"]
    assert [name for name, each in report["assumptions"].items() if each["result"] == "unexpected"] == [
        "query_status",
        "cancel",
    ]
    assert {report["assumptions"][name]["result"] for name in ("graph_calls", "graph_reply")} == {"untested"}
    assert ledger["billed_seconds"] == pytest.approx(dex.sandbox.billed_seconds(XS), abs=2)
    assert report["assumptions"]["updated_on"]["reading"] == readings()["updated_on"]


@pytest.mark.parametrize(
    ("before", "arguments", "code", "words"),
    [
        ([], ("selftest",), "confirmation_needed", "2 min 34 s"),
        ([], (*PAID[:-1], 100), "budget_too_small", "2 min 34 s"),
        ([], (*PAID, "--warehouse", "other"), "warehouse_not_listed", "OTHER"),
        ([], (*PAID, "--task", "a.b.c.d"), "bad_argument", "DATABASE.SCHEMA.NAME"),
        ([], (*PAID, "--task", "nope"), "bad_argument", "does not exist"),
        ([f"revoke operate on warehouse {XS} from role transformer"], PAID, "not_allowed", "GRANT OPERATE"),
        ([f"alter warehouse {XS} set auto_suspend = 0"], PAID, "no_auto_suspend", "AUTO_SUSPEND"),
        (["drop schema public"], PAID, "bad_argument", "schema"),
    ],
)
def test_a_refusal_spends_nothing(dex, command, before, arguments, code, words):  # noqa: F811
    set_up(dex)
    dex.admin("select 1", *before)
    status, refusal = command(*arguments, "--json")
    assert (status, refusal["code"], words in refusal["message"]) == (1, code, True), refusal
    assert (dex.sandbox.billed_seconds(XS), dex.sandbox.billed_seconds(XL)) == (0, 0)


def test_a_warehouse_that_is_in_use_is_left_alone(dex, command):  # noqa: F811
    dex.policy(budget={"ceiling": 300})
    dex.admin(f"alter warehouse {XS} resume")
    until(lambda: dex.state() == "STARTED")
    assert "is up" in command(*PAID, "--json")[1]["message"]
    assert dex.state() == "STARTED"
