"""A budget that an expiry was charged to does not hold those seconds again. Other budgets do, as it may be taken back."""

from dataclasses import replace

import pytest

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.budgets import SetAside, TaskKey
from airflow_dex.core.billing.selection import Selection
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window, WindowUsage
from airflow_dex.core.ledger.records import Settlement
from tests.support.windows import NOON, day

PRICING = Pricing(rate=1, tail=600)


def seen(at):
    return WarehouseSnapshot(NOON + at, PRICING, up=at > 0, resumed_on=NOON + 0.01 if at else None)


def lease(ledger, budget, dag_id, at=0):
    now = NOON + at
    window = Window(dag_id, TaskKey(dag_id, "run", "task"), "A", "W", now, now + 7200, PRICING, (budget,))
    return ledger.reserve(WindowRequest(replace(window, lease_until=now), now), seen(at))


def renew(ledger, window, at):
    return ledger.renew(WindowRequest(window, NOON + at, busy=((window.opened, NOON + at),)), seen(at))


def expire(ledger, window, at):
    return ledger.expire({window.id: NOON + at}, NOON + at, "seen_ended").seconds


def settle(ledger, window, until, at):
    usage = WindowUsage(((window.opened, NOON + until),), after=seen(at))
    return ledger.settle(Settlement(window, usage), NOON + at)[0].seconds


def standing(ledger, budget, at):
    [status] = ledger.statuses([budget], NOON + at)
    return pytest.approx((status.charged.seconds, status.held.seconds), abs=0.1)


def test_the_next_task_needs_no_room_for_a_tail_that_an_expiry_has_paid(ledger):
    budget = day(900)
    expire(ledger, lease(ledger, budget, "dead").window, 100)

    decision = lease(ledger, budget, "next", 110)
    assert (decision.answer, decision.room) == ("granted", pytest.approx(190, abs=0.1))
    assert standing(ledger, budget, 110) == (700, 70)
    assert settle(ledger, decision.window, 300, 300) == pytest.approx(200, abs=0.1)


def test_a_task_is_not_stopped_for_the_time_that_it_shared_with_an_expired_one(ledger):
    budget = day(4000)
    dead, alive = (lease(ledger, budget, name).window for name in ("dead", "alive"))
    renew(ledger, dead, 3000)
    expire(ledger, dead, 3000)

    assert renew(ledger, alive, 3010).lease_bound is None
    assert standing(ledger, budget, 3010) == (3600, 70)


def test_what_a_late_settlement_refunds_is_held_again(ledger):
    budget = day(900)
    late = lease(ledger, budget, "late").window
    expire(ledger, late, 100)
    lease(ledger, budget, "next", 110)

    settle(ledger, late, 20, 111)
    assert standing(ledger, budget, 111) == (620, 150)


def test_a_late_settlements_refund_goes_to_its_own_task_while_another_runs(ledger):
    late = lease(ledger, day(5000), "late").window
    expire(ledger, late, 100)
    other = lease(ledger, day(5000), "other", 110).window

    charges = [settle(ledger, late, 20, 111), settle(ledger, other, 120, 120)]
    assert charges == pytest.approx([620, 100], abs=0.1)


def test_another_budget_holds_its_own_tail(ledger):
    expire(ledger, lease(ledger, day(900), "dead").window, 100)
    assert lease(ledger, replace(day(500), dags=("next",)), "next", 110).answer == "spent"


def test_seconds_that_only_another_budgets_expiry_was_charged_are_held(ledger):
    budget = replace(day(5000), dags=("second", "next"))
    first, second = (lease(ledger, budget, name).window for name in ("first", "second"))
    assert [expire(ledger, first, 100), expire(ledger, second, 130)] == pytest.approx([700, 30], abs=0.1)

    lease(ledger, budget, "next", 140)
    assert standing(ledger, budget, 140) == (30, 660 - 30)


def test_common_work_does_not_count_on_an_expiry_that_would_be_refunded_to_a_set_aside(ledger):
    budget = replace(
        day(1200), set_asides=(SetAside("critical", Selection((("dags", ("critical",)),)), 690),)
    )
    expire(ledger, lease(ledger, replace(budget, part=0), "critical").window, 100)
    assert lease(ledger, budget, "common", 110).answer == "spent"


def test_the_charges_of_old_expiries_are_forgotten(ledger):
    budget = day(5000)
    expire(ledger, lease(ledger, budget, "dead").window, 100)
    assert list(ledger.timelines(["A/W"])[0].expiry_charges) == ["dead"]

    settle(ledger, lease(ledger, budget, "next", 800).window, 810, 810)
    assert ledger.timelines(["A/W"])[0].expiry_charges == {}
