"""The warehouse model on a clock of the test's. Each figure is worked out from the billing rules."""

from dataclasses import replace

import pytest

from airflow_dex.sandbox.warehouses.settings import Settings, Timing
from airflow_dex.sandbox.warehouses.warehouse import Warehouse

LATER = 1_000_000


def make(check=0, **settings):
    return Warehouse("W", Settings(**{"generation": "1", **settings}), Timing(suspend_check=check), 0)


@pytest.mark.parametrize(
    ("auto_suspend", "check", "statements", "seconds"),
    [
        (60, 0, [], 0),
        (60, 0, [(0, 2)], 62),
        (5, 0, [(0, 2)], 60),
        (5, 0, [(0, 2), (10, 12)], 120),  # a second resume, and so a second minimum
        (5, 0, [(0, 2), (6, 100)], 105),
        (60, 0, [(0, 50), (10, 20), (15, 70)], 130),
        (600, 0, [(0, 1), (500, 501), (2000, 2010)], 1101 + 610),
        (60, 30, [(5, 7)], 85),  # idle from 7, due at 67, noticed at 90
        (60, 30, [(5, 7), (80, 81)], 145),
        (0, 30, [(10, 11)], LATER - 10),
        (None, 0, [(10, 11)], LATER - 10),
    ],
)
def test_billed_seconds(auto_suspend, check, statements, seconds):
    warehouse = make(check, auto_suspend=auto_suspend)
    events = [(at, step, str(n)) for n, span in enumerate(statements) for step, at in enumerate(span)]
    for at, is_end, name in sorted(events):
        (warehouse.finish if is_end else warehouse.start)(name, at)
    assert warehouse.billed_seconds(LATER) == seconds


def test_a_tail_still_to_come_counts_as_auto_suspend():
    warehouse = make(30, auto_suspend=100)
    warehouse.start("q", 0)
    assert warehouse.billed_seconds(4) == 104
    warehouse.finish("q", 5)
    assert [warehouse.billed_seconds(now) for now in (6, 110, 500)] == [105, 110, 120]
    assert (warehouse.resumed_on, warehouse.updated_on) == (0, 0)


@pytest.mark.parametrize(
    ("settings", "credits"),
    [
        ({"size": "X-Large"}, 16),
        ({"size": "6X-Large"}, 512),
        ({"size": "Medium", "generation": "2"}, 5.4),
        ({"size": "Medium", "type": "SNOWPARK-OPTIMIZED"}, 6),
        ({"size": "Large", "type": "SNOWPARK-OPTIMIZED", "memory": "MEMORY_64X"}, 15),
        ({"size": "Small", "type": "INTERACTIVE"}, 1.2),
        ({"min_cluster_count": 3, "max_cluster_count": 3}, 3),
    ],
)
def test_credits_for_an_hour(settings, credits):
    warehouse = make(auto_suspend=3600, **settings)
    warehouse.resume(0)
    assert warehouse.credits(LATER) == pytest.approx(credits)


def test_sizing_up_has_a_minimum_on_the_added_capacity_only():
    warehouse = make(size="Small")
    warehouse.resume(0)
    warehouse.alter(replace(warehouse.settings, size="Medium"), 100)
    warehouse.suspend(110)
    assert warehouse.billed_seconds(LATER) == 110
    assert warehouse.credits(LATER) * 3600 == pytest.approx(2 * 110 + 2 * 60)


@pytest.mark.parametrize(
    ("change", "credit_seconds"),
    [({"size": "X-Small"}, 3 * 200 + 1 * 300), ({"generation": "2"}, 4 * 200 + 5.4 * 200)],
)
def test_removed_capacity_bills_until_its_statements_end(change, credit_seconds):
    warehouse = make(size="Medium", auto_suspend=100)
    warehouse.start("q", 0)
    warehouse.alter(replace(warehouse.settings, **change), 100)
    warehouse.finish("q", 200)
    assert warehouse.credits(LATER) * 3600 == pytest.approx(credit_seconds)


def test_suspend_lets_running_statements_finish():
    warehouse = make()
    warehouse.start("q", 0)
    warehouse.suspend(10)
    assert warehouse.state(50) == "SUSPENDING"
    warehouse.finish("q", 90)
    assert (warehouse.state(90), warehouse.billed_seconds(LATER)) == ("SUSPENDED", 90)


def test_clusters_scale_out_then_queue_and_suspend_only_after_scaling_in():
    warehouse = make(max_cluster_count=2, max_concurrency_level=1, auto_suspend=10)
    assert [warehouse.start(name, at) for name, at in (("a", 0), ("b", 5), ("c", 6))] == [True, True, False]
    warehouse.finish("a", 10)
    assert warehouse.start("c", 10)
    warehouse.finish("b", 20)
    warehouse.finish("c", 30)
    assert warehouse.state(139) == "STARTED"
    assert warehouse.billed_seconds(LATER) == 140 + 135


def test_the_bill_to_come_has_extra_clusters_only_until_they_scale_in():
    settings = Settings(auto_suspend=600, max_cluster_count=3, max_concurrency_level=1)
    warehouse = Warehouse("W", settings, Timing(suspend_check=0, scale_in=120), now=0)
    for step, at in ((warehouse.start, 1), (warehouse.finish, 3)):
        for statement in "abc":
            step(statement, at)
    assert warehouse.billed_seconds(3) == warehouse.billed_seconds(9999) == 602 + 2 * 122
