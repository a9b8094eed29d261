"""Random schedules through the real gate and ledger, against a meter of the simulation's own."""

import dataclasses
import random

import pytest

from airflow_dex.billing import admission
from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.budgets import Work
from airflow_dex.billing.timeline import Timeline
from airflow_dex.ledger import reading
from airflow_dex.ledger.ledger import Ledger
from airflow_dex.policy.model import Policy
from tests.simulation.schedule import Schedule, simulate

ONCE_FAILED = [236, 1245, 1610, 2485, 2499]


def test_no_budget_is_overspent_no_charge_lost_or_doubled_and_no_hold_left():
    problems, seen = simulate([*range(300), *ONCE_FAILED])
    assert problems == {}
    happenings = (
        "success crash expired corrected ledger_unreachable budget_held killed_by_holds killed_at_budget"
    )
    assert all(seen[happening] >= 5 for happening in happenings.split()), seen


def ignore_others_holds(monkeypatch):
    hold = admission.hold
    monkeypatch.setattr(
        admission, "hold", lambda windows, *rest: hold(windows[-1:], *rest) * (len(windows) < 2)
    )


def forget_the_minimum(monkeypatch):
    monkeypatch.setattr("airflow_dex.billing.cycle.MINIMUM", 0)


def charge_what_is_already_paid(monkeypatch):
    settle = Timeline.settle

    def twice(timeline, window, usage):
        return settle(timeline, window, usage) + Spend(sum(end - start for start, end in usage.busy))

    monkeypatch.setattr(Timeline, "settle", twice)


def never_expire(monkeypatch):
    monkeypatch.setattr(Ledger, "_catch_up", lambda _, book, place, sighting: book.observe(place, sighting))


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (ignore_others_holds, "overspent"),
        (forget_the_minimum, "lost"),
        (charge_what_is_already_paid, "doubled"),
        (never_expire, "left behind"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, symptom):
    plant(monkeypatch)
    problems, _ = simulate(range(40))
    assert any(problem.startswith(symptom) for found in problems.values() for problem in found)


@pytest.mark.parametrize("auto_suspend", [10, 60, 600])
def test_the_suspend_check_over_96_cold_runs(tmp_path, auto_suspend):
    schedule, jitter = Schedule(0, tmp_path), random.Random(auto_suspend)
    schedule.faults, schedule.outage = False, (0, 0)
    schedule.policy = Policy.model_validate(
        {"snowflake": {"warehouse": "XS"}, "budget": {"session_ceiling": 1e6}}
    )
    warehouse = schedule.warehouses["XS"] = dataclasses.replace(
        schedule.warehouses["XS"], auto_suspend=auto_suspend, check=30
    )
    for run in range(96):
        script = [f"select a from t where b = {jitter.uniform(0.5, 2.5):.3f}"]
        work = Work("dag", f"run_{run}", "task", -1, 1)
        schedule.world.spawn(lambda w=work, s=script: schedule.task(w, s), run * 900 + jitter.uniform(0, 30))
    schedule.world.run()

    entries = list(reading.find(schedule.ledger.database))
    settled = [entry["billed_seconds"] for entry in entries if entry["kind"] == "settlement"]
    metered = [max(60, suspends - resumed) for resumed, suspends in warehouse.cycles()]
    assert len(metered) > 80
    assert all(-0.25 < meter - ledger <= 30 for ledger, meter in zip(settled, metered, strict=True))
    assert sum(entry["billed_seconds"] for entry in entries) == pytest.approx(sum(metered), rel=0.02)
