"""A top-up for one run: no other run gains or loses by it."""

import random
import uuid

import pytest

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.line import Waiter, turn_of
from airflow_dex.core.ledger import top_ups
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.exceptions import DexRefusal
from tests.sharing.support import CRITICAL, DAY
from tests.support.windows import NOON, settle

PLAIN = "budget: {session_ceiling: 1000}"
SET_ASIDE = "budget: {session_ceiling: 1000, set_aside: [{tags: critical, amount: 400}]}"
OURS = {"run_id": "ours/1"}


def budget_of(desk, run_id="r", **labels):
    [budget] = shared_budgets(desk.policy(**labels), TaskKey("d", run_id), NOON)
    return budget


def signed():
    return top_ups.Signature("ann", "why", NOON, request=uuid.uuid4().hex)


def grant(desk, seconds, **whose):
    raises = [top_ups.Raise.of(budget_of(desk, **whose), seconds, None, only_run=True)]
    assert top_ups.top_up(desk.ledger, raises, signed())


def status(desk, **whose):
    return desk.ledger.statuses([budget_of(desk, **whose)], NOON)[0]


def rooms(desk, *each):
    """An admission's room for each task, which its status must agree with."""
    found = [desk.room(**whose) for whose in each]
    assert [round(status(desk, **whose).available) for whose in each] == found
    return found


def test_only_its_run_spends_it_and_before_the_rest(desk):
    desk.write(PLAIN)
    desk.spend(800, **OURS)
    grant(desk, 500, **OURS)
    assert rooms(desk, OURS, {}) == [700, 200]
    desk.spend(300, **OURS)
    assert rooms(desk, OURS, {}) == [400, 200]
    desk.spend(300, **OURS)
    assert rooms(desk, OURS, {}) == [100, 100]
    grant(desk, 500, **OURS)
    assert rooms(desk, OURS, {}) == [600, 100]
    assert desk.room(NOON + DAY, **OURS) == 1000


def test_its_holds_take_nothing_from_others_and_others_do_not_ride_on_them(desk):
    desk.write(PLAIN)
    desk.spend(850)
    grant(desk, 500, **OURS)
    assert desk.reserve(400, warehouse="W", **OURS).answer == "granted"
    assert round(status(desk).left) == 150
    assert [desk.reserve(80, warehouse=name).answer for name in ("W", "X")] == ["granted", "held"]


def test_a_small_grant_does_not_cut_work_that_shares_the_runs_warehouse(desk):
    desk.write(PLAIN)
    assert desk.reserve(900, warehouse="W", **OURS).answer == "granted"
    grant(desk, 10, **OURS)
    assert desk.reserve(900, warehouse="W").answer == "granted"


@pytest.mark.parametrize(("labels", "room"), [({}, 900), (CRITICAL, 1300)])
def test_it_leaves_a_set_aside_and_the_rest_as_they_were(desk, labels, room):
    desk.write(SET_ASIDE)
    grant(desk, 300, **OURS, **labels)
    assert rooms(desk, OURS | labels, {}, CRITICAL) == [room, 600, 1000]
    desk.spend(300, **OURS, **labels)
    assert rooms(desk, OURS | labels, {}, CRITICAL) == [room - 300, 600, 1000]


def test_it_does_not_pay_for_the_runs_work_outside_the_budget(desk):
    desk.write("budgets: {loads: {limit: 1000, per: week, tasks: t}}\nbudget: {ceiling: 1h}")
    grant(desk, 500, **OURS)
    desk.spend(300, task_id="other", **OURS)
    assert rooms(desk, OURS, {}) == [1500, 1000]


def test_only_its_unspent_part_is_withdrawn_and_only_from_the_run(desk):
    desk.write(PLAIN)
    grant(desk, 500, **OURS)
    desk.spend(100, **OURS)
    desk.reserve(40, **OURS)
    withdraw = (desk.ledger, budget_of(desk, **OURS), None, None)
    with pytest.raises(DexRefusal, match="topped up by 0 s"):
        top_ups.withdraw(*withdraw, signed())
    withdrawn = top_ups.withdraw(*withdraw, signed(), only_run=True)
    assert str(withdrawn) == "5 min from budget.session_ceiling for this run alone"
    assert [round(status(desk, **whose).left) for whose in (OURS, {})] == [1000, 1000]


def test_its_run_passes_older_tasks_in_the_line_and_leaves_them_their_room(desk):
    desk.write(PLAIN)
    desk.spend(900)
    grant(desk, 300, **OURS)
    statuses, names = {(its := status(desk)).budget.name: its}, (its.budget.name,)

    def waiter(run_id, since, seconds, **more):
        return Waiter(TaskKey("d", run_id, f"t{since}"), since, names, Spend(seconds), **more)

    ours = turn_of(waiter("ours/1", 2, 250), [waiter("old", 1, 250)], statuses)
    assert ours.is_released
    assert turn_of(waiter("ours/1", 3, 250), [ours], statuses).kind == "turn"
    assert turn_of(waiter("small", 3, 90), [ours], statuses).is_released
    assert turn_of(waiter("large", 3, 110), [ours], statuses).kind == "room"


@pytest.mark.parametrize("policy", [PLAIN, SET_ASIDE])
@pytest.mark.parametrize("seed", range(4))
def test_in_any_order_the_spend_that_no_grant_pays_stays_within_the_limit(desk, policy, seed):
    desk.write(policy)
    rnd, held = random.Random(seed), []
    runs = [{"run_id": f"r{number}", **(CRITICAL if number % 2 else {})} for number in range(4)]
    unspent, unpaid = dict.fromkeys((each["run_id"] for each in runs), 0), 0
    for _ in range(60):
        whose, step = rnd.choice(runs), rnd.random()
        if step < 0.12 and whose is not runs[0]:
            grant(desk, seconds := rnd.choice([30, 200, 500]), **whose)
            unspent[whose["run_id"]] += seconds
        elif step < 0.7:
            decision = desk.reserve(
                rnd.choice([10, 100, 300]), warehouse=rnd.choice(["V", "W", None]), **whose
            )
            held += [decision.window] if decision.answer == "granted" else []
        elif held:
            window = held.pop(rnd.randrange(len(held)))
            charged = settle(desk.ledger, window, window.deadline - window.opened - 0.01, NOON)
            paid = min(charged, unspent[window.task_key.run_id])
            unspent[window.task_key.run_id] -= paid
            unpaid += charged - paid
            assert unpaid <= 1000
    assert status(desk, run_id="r0").without_holds().left == pytest.approx(1000 - unpaid)
