"""`top-up` and `status`, and the approvals that share their arithmetic."""

import getpass
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger import reading, top_ups
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.demo import history
from tests.support.windows import NOON, day, reserve

SQL = "select system$wait(0.1)"


@pytest.fixture
def used(ledger):
    history.run(ledger, [history.Task(NOON - 99 * 86400, 1)])


def test_a_top_up_lets_refused_work_run_and_is_on_record(dex, command):
    dex.policy(budget={"session_ceiling": 30})
    with pytest.raises(DexRefusal, match="budget_too_small"):
        dex.hook().run(SQL)
    status, shown = command("top-up", "session_ceiling", "2m", "--why", "month end", "--json")
    assert (status, shown["budgets"][0]["limit"], shown["budgets"][0]["topped_up"]) == (0, 150, 120)
    dex.hook().run(SQL)

    [budget] = command("status", "--json")[1]["budgets"]
    assert [budget["charged"], budget["used_by"]["(outside Airflow)"]] == pytest.approx(
        [dex.billed()] * 2, abs=1e-5
    )
    assert budget["left"] == pytest.approx(150 - dex.billed(), abs=1e-5)
    [entry] = dex.entries(kind="top_up")
    assert (entry["detail"]["who"], entry["detail"]["why"]) == (getpass.getuser(), "month end")
    assert entry["recorded_at"] == pytest.approx(time.time(), abs=300)
    assert "2 min added to budget.session_ceiling" in command("ledger", "list")[1]
    assert "2 min 30 s" in command("status")[1]


def test_a_runs_top_up_is_for_that_run_alone(dex, ledger, command):
    dex.policy(snowflake={"credit_price_usd": 4}, budget={"run_ceiling": "1 credit", "session_ceiling": None})
    history.run(ledger, [history.Task(NOON + n * 999, 30, TaskKey("d", f"r{n}", "t")) for n in (1, 2)])
    assert command("top-up", "run_ceiling", "$2", "--dag", "d", "--run", "r1", "--why", "x")[0] == 0
    first, second = (
        command("status", "--dag", "d", "--run", run, "--json")[1]["budgets"][0] for run in ("r1", "r2")
    )
    assert (first["limit"], second["limit"], first["used_by"]) == (1.5, 1, {"t": pytest.approx(90 / 3600)})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["session_ceiling", "2 credits"], "Give a time"),
        (["ml", "15m"], "Give credits"),
        (["ml", "$5"], "no price is set"),
        (["ml", "0 credits"], "above 0"),
        (["ml", "lots"], "not an amount"),
        (["ml", "1 credit", "--why", " "], "needs a reason"),
        (["ceiling", "1m"], "budget.session_ceiling, budgets.ml"),
        (["session_ceiling", "1m", "--only-run"], "needs the run"),
        (["run_ceiling", "1m", "--run", "r"], "needs --dag"),
        (["run_ceiling", "1m", "--dag", "d", "--run", "typo"], "has no run 'typo'"),
    ],
)
def test_a_bad_top_up_changes_nothing(dex, used, command, arguments, words):
    dex.policy(budgets={"ml": {"limit": "9 credits", "per": "week"}})
    status, refusal = command("top-up", "--why", "x", *arguments, "--json")
    assert (status, refusal["code"], dex.entries(kind="top_up")) == (1, "bad_argument", [])
    assert words in refusal["message"]


def test_a_top_up_raises_the_cap_by_its_amount_and_ends_with_its_period(ledger_url):
    ledger = Ledger(ledger_url)
    top_ups.top_up(ledger, [top_ups.Raise.of(day(50), 60, None)], top_ups.Signature("ann", "why", NOON))
    outcomes = [reserve(ledger, day(50), warehouse=name).answer for name in "AB"]
    assert outcomes == ["granted", "held"]
    assert reserve(ledger, day(50, NOON + 86_400), now=NOON + 86_400).answer == "spent"


def test_approvals_together_stay_within_their_limit_and_each_is_on_record(ledger_url):
    ledger, by = Ledger(ledger_url), top_ups.Signature("ann", "why", NOON)
    for _ in range(3):
        top_ups.approve(ledger, [day(50)], Spend(200, 1), Amount(300), by)
    assert [s.budget.limit.value for s in ledger.statuses([day(50)], NOON)] == [350]
    assert [(entry["status"], entry["detail"]["amount"]) for entry in reading.find(ledger.database)] == [
        ("success", "3 min 20 s"),
        ("success", "100 s"),
        ("failed", "3 min 20 s"),
    ]


def test_a_top_up_that_is_sent_twice_is_added_once(ledger_url):
    ledger, added = Ledger(ledger_url), [top_ups.Raise.of(day(50), 60, None)]

    def send(at=NOON, why="why"):
        return top_ups.top_up(ledger, added, top_ups.Signature("ann", why, at))

    assert send()
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: send(why="at once"), range(4))) == [False, False, False, True]
    assert [send(NOON + 60), send(why="another"), send(NOON + 4000)] == [False, True, True]
    assert ledger.statuses([day(50)], NOON)[0].budget.topped_up == 240


def test_a_form_is_told_from_a_resend_by_its_id_and_not_by_its_words(ledger_url):
    ledger = Ledger(ledger_url)

    def send(request, seconds=60, at=NOON, why="why"):
        by = top_ups.Signature("ann", why, at, request=request)
        return top_ups.top_up(ledger, [top_ups.Raise.of(day(50), seconds, None)], by)

    assert [send("a"), send("b"), send("a", at=NOON + 4000, why="edited")] == [True, True, False]
    with pytest.raises(DexRefusal, match="already sent with 60 s, and that took effect"):
        send("a", 70)
    assert ledger.statuses([day(50)], NOON)[0].budget.topped_up == 120


def test_a_withdrawal_takes_amounts_as_they_are_shown(ledger):
    def withdraw(written, request):
        return top_ups.withdraw(
            ledger, day(50), written, None, top_ups.Signature("a", "b", NOON, request=request)
        )

    top_ups.top_up(ledger, [top_ups.Raise.of(day(50), 10_780, None)], top_ups.Signature("ann", "why", NOON))
    assert withdraw("1 h 30 min", "first").spend.seconds == pytest.approx(-5400)
    assert withdraw("1 h 30 min", "second").spend.seconds == pytest.approx(-5380)
    assert withdraw("1 h 30 min", "second") is None
    assert ledger.statuses([day(50)], NOON)[0].budget.topped_up == pytest.approx(0)


def test_a_days_top_up_can_be_for_one_run_alone(dex, ledger, command):
    dex.policy(budget={"session_ceiling": 1000})
    history.run(
        ledger, [history.Task(NOON - 999 * 86400, 30, TaskKey("d", run, "t")) for run in ("r1", "r2")]
    )
    change = ("session_ceiling", "--dag", "d", "--run", "r1", "--only-run", "--why", "x")

    def left():
        return [
            command("status", "--dag", "d", "--run", run, "--json")[1]["budgets"][0]["left"]
            for run in ("r1", "r2")
        ]

    assert (command("top-up", change[0], "5m", *change[1:])[0], left()) == (0, [1300, 1000])
    assert (command("withdraw", *change)[0], left()) == (0, [1000, 1000])


def test_a_large_top_up_needs_a_yes_and_its_unspent_part_can_be_withdrawn(dex, used, command):
    dex.policy(budget={"session_ceiling": "0.01 credits"})
    large = ("top-up", "session_ceiling", "999999999 credits", "--why", "x", "--json")
    assert (command(*large)[1]["code"], dex.entries(kind="top_up")) == ("confirmation_needed", [])
    assert command(*large, "--confirm")[0] == 0
    dex.hook().run(SQL)

    withdraw = ("withdraw", "session_ceiling", "--why", "typo", "--json")
    assert command(*withdraw[:2], "999999999 credits", *withdraw[2:])[1]["code"] == "not_allowed"
    for _ in range(2):
        [budget] = command(*withdraw)[1]["budgets"]
        assert budget["limit"] == pytest.approx(dex.billed() / 3600, abs=1e-5)
    assert "withdrawn from budget.session_ceiling" in command("ledger", "list")[1]
    assert command(*large, "--confirm")[1]["budgets"][0]["left"] == pytest.approx(999999999)


def test_with_no_ledger_a_top_up_is_refused_and_commands_name_the_one_that_they_read(dex, command):
    top_up, path = (
        ("top-up", "session_ceiling", "1m", "--why", "x", "--json"),
        dex.folder / "dex" / "ledger.db",
    )
    assert (command(*top_up)[1]["code"], path.exists()) == ("ledger_not_shared", False)
    done = subprocess.run(["airflow-dex", "status"], capture_output=True, text=True, check=True)
    assert f"Ledger: {path}" in done.stderr
    assert command(*top_up)[1]["code"] == "ledger_not_shared"
