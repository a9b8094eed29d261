"""The ledger against the sandbox's metering of old hours."""

import time

import pytest

from airflow_dex.billing.budgets import Work
from airflow_dex.gate.tags import query_tag
from airflow_dex.insight.reconcile import compare
from airflow_dex.insight.stretches import stretches
from airflow_dex.insight.uses import Use
from tests.insight import history
from tests.support.deployment import XS

HOUR = 3600
OLD = (time.time() // HOUR - 12) * HOUR
PAID = ("reconcile", "--confirm", "--budget", 300)


@pytest.fixture
def past(dex, ledger):
    dex.policy(budget={"ceiling": 300})
    [(region, name)] = dex.admin("select current_region(), current_account()")

    def add(start, seconds, *, tagged=True, charged=None):
        """`charged` is how long the ledger takes it to have run; 0 leaves it out."""
        dex.sandbox.add_history(XS, start, seconds, query_tag=query_tag(Work("d")) if tagged else "")
        if tagged and charged != 0:
            history.run(ledger, [history.Task(start, charged or seconds)], XS, account=f"{region}.{name}")

    return add


def seconds(result):
    return [round(result["warehouses"][XS][key] * HOUR) for key in ("metered", "ledger", "others", "error")]


def test_other_peoples_use_is_not_our_error_and_the_query_is_gated(dex, past, command):
    past(OLD + 3550, 100)  # Across an hour's end.
    past(OLD + HOUR + 900, 200, tagged=False)
    past(OLD + 4 * HOUR, 20, tagged=False)
    past(time.time() - 2.5 * HOUR, 500)  # Too recent to be complete.
    assert command("reconcile", "--json")[1]["code"] == "confirmation_needed"
    assert dex.sent("account_usage") == []

    status, result = command(*PAID, "--json")
    assert (status, seconds(result)) == (0, [500, 160, 340, 0])
    assert [round(hour["ledger"] * HOUR) for hour in result["warehouses"][XS]["hours"]] == [50, 110, 0]
    assert {s.query_id for s in dex.sent("account_usage")} == set(dex.entries()[-1]["detail"]["query_ids"])
    assert all(0 < s.timeout <= 300 for s in dex.sent("account_usage"))
    assert "Other people" in command(*PAID)[1]


@pytest.mark.parametrize(("charged", "figures"), [(100, [560, 160, 0, 400]), (900, [560, 960, 0, -400])])
def test_a_wrong_ledger_fails(past, command, charged, figures):
    past(OLD, 500, charged=charged)
    status, result = command(*PAID, "--json")
    assert (status, seconds(result)) == (1, figures)


def test_gated_work_that_the_ledger_lost_is_our_error(past, command):
    past(OLD, 40)
    past(OLD + 2 * HOUR, 500, charged=0)
    status, result = command(*PAID, "--json")
    assert (status, seconds(result)) == (1, [660, 100, 0, 560])


def test_a_visitor_gets_no_more_than_its_queries_explain():
    use = Use(0, "w", "A", "W", "d", "r", "t", "", seconds=100, credits=100 / HOUR, busy=[(0, 40)], tail=60)
    result = compare(stretches([use]), {0: 1000 / HOUR}, [(2000, 2010)], (0, HOUR), 0.02)
    assert (round(result["others"] * HOUR), round(result["error"] * HOUR), result["ok"]) == (100, 800, False)


def test_with_no_complete_hour_nothing_is_spent(dex, command):
    assert "No hour" in command("reconcile")[1]
    assert dex.state() == "SUSPENDED"


def test_the_operator_fails_on_an_error_and_keeps_its_figures(dex, past):
    past(OLD, 500, charged=400)
    tasks = dex.run("""
        from airflow_dex.operators.reconcile import DexReconcileOperator
        DexReconcileOperator(task_id="strict")
        DexReconcileOperator(task_id="lax", tolerance=0.5)
        DexReconcileOperator(task_id="poor", budget=0)
    """)["tasks"]
    assert {name: (task["state"], task["dex_ledger"]["code"]) for name, task in tasks.items()} == {
        "strict": ("failed", "verify_failed"),
        "lax": ("success", None),
        "poor": ("failed", "budget_too_small"),
    }
    assert (
        seconds(tasks["strict"]["return_value"])
        == seconds(tasks["lax"]["return_value"])
        == [560, 460, 0, 100]
    )
