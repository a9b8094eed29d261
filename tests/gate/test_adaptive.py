"""Adaptive warehouses: capped in time, charged by the query at an upper rate, and corrected from the metering."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import Budget, TaskKey, period_of
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window, WindowUsage
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Settlement
from airflow_dex.integration.task import settings
from tests.gate.test_budgets import refusal, wait
from tests.insight.test_reconcile import OLD, reconcile
from tests.support.timing import between, seconds_of
from tests.support.windows import NOON

PRICING = Pricing(36, 0, per_query=True)
"""A credit for each 100 s."""


@pytest.fixture
def adaptive(dex):
    dex.admin("create adaptive warehouse w max_query_performance_level = medium")
    dex.policy({"warehouse": "W"})
    return dex


def test_each_query_is_charged_its_own_seconds_with_no_minimum_and_no_tail(adaptive):
    hook = adaptive.hook()
    with ThreadPoolExecutor() as pool:
        took = sum(pool.map(lambda _: seconds_of(hook.run, wait(1)), range(3)))
    report = hook._own_gate_context.report()
    assert report["billed_seconds"] == between(adaptive.ran(wait(1)), took)
    assert report["credits"] == pytest.approx(report["billed_seconds"] * 4 * 1.35 / 3600, rel=0.01)
    assert (report["incomplete"], adaptive.entries()[0]["detail"]["approximate"]) == (["approximate"], True)


@pytest.mark.parametrize(("own", "day"), [(2, 1000), (60, "0.005 credits")])
def test_time_is_capped_as_ever(adaptive, own, day):
    adaptive.policy({"warehouse": "W", "suspend_when_done": True}, {"session_ceiling": day})
    assert refusal(adaptive.hook(budget=own).run, wait(30)).code == "killed_at_budget"
    assert 1 < adaptive.billed("W") <= 0.005 * 3600 / 5.4


def reserve(ledger, at, account="A", limit=1000):
    total, resets = period_of("day", at)
    budgets = (Budget("day", Amount(limit, "credits"), total, resets=resets),)
    window = Window(
        uuid.uuid4().hex, TaskKey("d"), account, "W", at, at + 9000, PRICING, budgets, lease_until=at
    )
    return ledger.reserve(WindowRequest(window, at), WarehouseSnapshot(at, PRICING, up=True)).window


def test_queries_that_overlap_each_hold_and_a_midnight_divides_the_charge(tmp_path):
    ledger, midnight = Ledger(f"sqlite:///{tmp_path}/ledger.db"), NOON + 43_200
    window = reserve(ledger, midnight - 100, limit=4)
    four = replace(window, query_seconds=200, queries=4)
    decision = ledger.renew(WindowRequest(four, midnight - 50))
    # 200 s are left, for four at once.
    assert decision.window.lease_until == pytest.approx(midnight, abs=0.1)

    ledger.renew(
        WindowRequest(
            replace(four, query_seconds=300, queries=1), midnight, busy=((window.opened, midnight),)
        )
    )
    usage = WindowUsage(((window.opened, midnight + 30),), query_seconds=330)
    assert ledger.settle(Settlement(window, usage), midnight + 30)[0].credits == pytest.approx(3.3)
    assert [round(entry["credits"], 6) for entry in ledger.entries()] == [3, 0.3]


def test_a_lost_window_is_charged_as_busy_until_its_worker_settles_after_all(tmp_path):
    ledger = Ledger(f"sqlite:///{tmp_path}/ledger.db")
    window = reserve(ledger, NOON)
    assert ledger.expire({window.id: NOON + 200}, NOON + 300, "seen_ended").credits == pytest.approx(2)
    late = Settlement(window, WindowUsage(((NOON, NOON + 50),), query_seconds=50))
    assert ledger.settle(late, NOON + 400)[0].credits == pytest.approx(0.5)


def test_reconcile_corrects_what_the_metering_proves(adaptive):
    adaptive.grant("reconcile")
    [(region, name)] = adaptive.admin("select current_region(), current_account()")
    ledger, add = settings.ledger(), adaptive.sandbox.add_history
    for number, (ids, batches) in enumerate(
        [(["a", "tiny"], []), (["call"], ["call"]), (["b", "batch"], ["batch"]), (["c"], [])]
    ):
        window = reserve(ledger, at := OLD + 3550 + 200 * number, f"{region}.{name}")
        detail = {"query_ids": ids, "batch_ids": batches}
        ledger.settle(
            Settlement(window, WindowUsage(((at, at + 100),), query_seconds=100), detail=detail), at + 100
        )
    add("W", OLD + 3550, 100, query_id="a", credits=0.25, query_tag="finance_daily")
    add("W", OLD + 3750, 100, query_id="call")
    add("W", OLD + 3750, 90, root_query_id="call", credits=1.5)
    add("W", OLD + 3950, 10, query_id="b", credits=0.1)
    add("W", time.time() - 20_000, 500, credits=9)  # Somebody else's.
    adaptive.policy(budget={"ceiling": 900})

    before = reconcile()["warehouses"]["W"]
    assert (before["ledger"], before["metered"], before["unproved"]) == pytest.approx((4, 3.75, 2))
    assert [reconcile(apply=True)["warehouses"]["W"]["booked"] for _ in range(2)] == pytest.approx([-0.25, 0])
    assert sum(entry["credits"] for entry in adaptive.entries(warehouse="W")) == pytest.approx(3.75)
