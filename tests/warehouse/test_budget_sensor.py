"""The sensor that waits for room in the budgets."""

import asyncio
import threading
import time

import pytest

from airflow_dex.integration.task.headroom import Need
from airflow_dex.triggers import budget as triggers
from tests.support.deployment import XL
from tests.warehouse.examples import states

HEAD = "from airflow_dex.sensors.budget import DexBudgetSensor as Room\n"


@pytest.mark.parametrize("how", ["deferrable=True", "mode='reschedule'"])
def test_it_waits_until_the_budget_is_raised_and_wakes_no_warehouse(dex, monkeypatch, how):
    dex.policy(budget={"session_ceiling": 100})
    lacking, looks = Need.lacking, []

    def raised_after_two_looks(need, *given):
        looks.append(
            (threading.current_thread() is threading.main_thread(), bool(found := lacking(need, *given)))
        )
        if len(looks) == 2:
            dex.policy(budget={"session_ceiling": 120})
        return found

    monkeypatch.setattr(Need, "lacking", raised_after_two_looks)
    run = dex.run(f"{HEAD}Room(task_id='room', headroom='1m', poke_interval=0.1, {how})")

    assert states(run) == {"room": "success"}
    on_the_worker, in_the_trigger = (
        [(True, True), (True, True), (True, False)],
        [(True, True), (False, True), (False, False), (True, False)],
    )
    assert looks == (in_the_trigger if "defer" in how else on_the_worker)
    assert dex.sandbox.billed_seconds("TRANSFORMING_XS") == 0


def test_what_it_needs_and_how_it_ends(dex):
    dex.policy(budgets={"finance": {"limit": "0.5 credits", "per": "month"}}, budget={"session_ceiling": 200})
    dex.hook().run("select system$wait(0.1)")
    run = dex.run(
        f"""{HEAD}
def room(name, **more):
    Room(task_id=name, deferrable=True, poke_interval=0.1, timeout=0.3, **more)

room("fits")
room("too_long", headroom="2m")
room("optional", headroom="2m", soft_fail=True)
room("only_finance", headroom="2m", budget="finance")
room("expensive_warehouse", headroom="1m", budget="finance", warehouse={XL!r})
room("misspelt", budget="finanse")
""",
        retries=1,
    )

    assert states(run) == {
        "fits": "success",
        "too_long": "failed",
        "optional": "skipped",
        "only_finance": "success",
        "expensive_warehouse": "failed",
        "misspelt": "failed",
    }
    assert {task["tries"] for task in run["tasks"].values()} == {1}
    assert "budgets.finance" in dex.entries(task_id="misspelt", code="bad_argument")[0]["detail"]["message"]


def test_observe_mode_waits_for_nothing(dex):
    dex.policy(budget={"mode": "observe", "session_ceiling": 1})
    assert states(dex.run(f"{HEAD}Room(task_id='room', timeout=1)")) == {"room": "success"}


def test_a_triggerer_without_the_policy_file_hands_back_to_the_worker(dex, monkeypatch):
    monkeypatch.setattr(triggers, "WORKER_LOOKS_EVERY", 0.2)
    need = Need(str(dex.folder / "elsewhere.yml"), "dag", "run", "snowflake_default", None, 60, 0.02)
    _, arguments = triggers.DexBudgetTrigger(vars(need), 0.05, until := time.time() + 200).serialize()

    event = asyncio.run(anext(triggers.DexBudgetTrigger(**arguments).run()))

    assert event.payload == {"until": until}
    assert time.time() < until
