"""Holds from outlines and groups, against a plain version that takes each whole window in turn."""

import math
import random
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import reduce
from operator import or_

import pytest

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import PERIODS, Budget, TaskKey, period_of
from airflow_dex.core.billing.cycle import Cycle
from airflow_dex.core.billing.holds import Holds
from airflow_dex.core.billing.levels import Level, cost
from airflow_dex.core.billing.spans import clip, length, union
from airflow_dex.core.billing.timeline import Timeline
from airflow_dex.core.billing.warehouse import MINIMUM, Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import LEASE, Window, WindowUsage

MONTH_END = 1_801_440_000.0
"""Midnight in UTC at the end of a month and of a week."""
ZONES = ("", "Asia/Kathmandu", "America/New_York")
WAREHOUSES = ("X", "Y", "Z")


def plain_held_until(window, now):
    if window.is_prepaid:
        return window.deadline
    return min(window.deadline, now + LEASE if window.lease_until + 5 < now else max(now, window.lease_until))


def plain_hold(budget, there, clusters, timeline, now):
    ours = [
        window
        for window in there
        if budget.total in window.task_key.totals(window.opened, ZONES)
        and any(fnmatchcase(window.task_key.dag_id, pattern) for pattern in budget.dags)
    ]
    if not ours:
        return Spend()
    pricing = reduce(or_, (window.pricing for window in there), timeline.pricing)
    if pricing.per_query:
        return sum((window.cost_of_queries(plain_held_until(window, now)) for window in ours), Spend())

    new = sum(clusters == "expected" and window.opened > now - 20 for window in there)
    count = min(pricing.clusters, max(timeline.clusters, min(len(there), timeline.clusters + new)))
    if any(window.is_prepaid for window in ours):
        count = pricing.clusters
    elif clusters == "fewest":
        count = pricing.min_clusters
    extra = max(0, count - pricing.min_clusters)
    scale_in = timeline.latest.scale_in if extra and pricing.tail else 0

    running = [(window.opened, plain_held_until(window, now)) for window in ours]
    resumes, shortfall = sum(window.may_wake for window in ours), max(0.0, MINIMUM - pricing.tail)
    theirs_until = 0.0 if resumes else timeline.others_until
    reach = union(
        running + [(max(end, theirs_until), end + max(pricing.tail, scale_in)) for _, end in running]
    )
    paid = [part for span in reach for part in clip(timeline.paid_for(budget), *span)]
    minimums = resumes * shortfall
    if shortfall and resumes == len(ours):
        minimums = max(resumes * MINIMUM - length(reach) + length(paid), minimums - shortfall)

    levels = timeline.expected_levels
    held = cost(levels, clip(reach, -math.inf, now)) - cost(levels, paid) + timeline.unbilled
    held += pricing.per_second * (length(clip(reach, now, math.inf)) + minimums)
    held += Spend.of(extra * max(0.0, max(end for _, end in running) + scale_in - now), pricing.rate)
    if (added := pricing.per_second - levels[-1].per_second).credits > 0:
        held += Spend(max(0.0, added.seconds), added.credits) * shortfall
    return Spend(max(0.0, held.seconds), max(0.0, held.credits))


def some_pricing(rnd):
    clusters = rnd.choice([1, 1, 4, 10])
    fewest = min(clusters, rnd.choice([1, 1, 2]))
    return Pricing(rnd.choice([1, 4]), rnd.choice([0, 10, 60, 600]), clusters, fewest, rnd.random() < 0.05)


def some_window(rnd, warehouse, pricing, now):
    """It may be live, lapsed, prepaid or past its deadline, or have been opened by a clock that is ahead."""
    opened = now - rnd.choice([0, rnd.uniform(-2, 30), rnd.uniform(0, 3000), rnd.uniform(0, 90_000)])
    key = TaskKey(
        rnd.choice(["a_1", "a_2", "b"]), rnd.choice(["", "r", "s"]), own_total=rnd.choice(["", "own:1"])
    )
    return Window(
        str(rnd.random()),
        key,
        "A",
        warehouse,
        opened,
        opened + rnd.choice([-1, 0, rnd.uniform(0, 100), 7200, 100_000]),
        pricing if rnd.random() < 0.9 else some_pricing(rnd),
        may_wake=rnd.random() < 0.4,
        lease_until=rnd.choice([None, now, now + rnd.uniform(-10, 60), now + rnd.uniform(0, 60), opened]),
        renewed=rnd.uniform(opened, now),
        query_seconds=rnd.uniform(0, 50),
        queries=rnd.randint(1, 3),
    )


def some_timeline(rnd, pricing, now):
    timeline = Timeline()
    for at in sorted(now - rnd.uniform(0, 2000) for _ in range(rnd.randint(1, 5))):
        clusters, statements = rnd.randint(pricing.min_clusters, pricing.clusters), rnd.choice([0, 0, 5])
        seen = WarehouseSnapshot(
            at, pricing, True, bool(statements), clusters, now - 3000, statements=statements
        )
        seen = replace(seen, extra_clusters=clusters - pricing.min_clusters)
        timeline.observe(seen, in_use=True)
        window = Window(str(at), TaskKey(), "A", "W", at - 30, at, pricing)
        timeline.settle(window, WindowUsage(((at - 30, at),), after=seen, counted=1), alone=False)
        timeline.credit_others(seen)
    return timeline


def budgets_at(now):
    totals = [period_of(period, now, zone) for period in PERIODS for zone in ZONES]
    totals += [("run:a_1:r", None), ("own:1", None), ("", None)]
    return [
        Budget("budget", Amount(1), total, dags, resets)
        for total, resets in totals
        for dags in [("*",), ("a_*",), ("a_2", "b"), ()]
    ]


def assert_same(found, expected):
    assert vars(found) == pytest.approx(vars(expected), abs=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_holds_are_those_of_the_plain_version(seed):
    rnd = random.Random(seed)
    for _ in range(60):
        now = MONTH_END + rnd.choice([rnd.uniform(-100, 2000), rnd.uniform(0, 86_400)])
        pricings = {name: some_pricing(rnd) for name in WAREHOUSES}
        timelines = {f"A/{name}": some_timeline(rnd, pricings[name], now) for name in WAREHOUSES}
        names = rnd.choices(WAREHOUSES, k=rnd.choice([1, 3, 6, 30]))
        added, *windows = (some_window(rnd, name, pricings[name], now) for name in names)
        holds = Holds([window.outline for window in windows], timelines.__getitem__, now)
        there = {place: [window for window in windows if window.place == place] for place in timelines}

        for budget in rnd.sample(budgets_at(now), 12):
            each = {
                place: plain_hold(budget, there[place], "expected", timelines[place], now) for place in there
            }
            assert_same(holds.total(budget), sum(each.values(), Spend()))
            del each[added.place]
            for clusters in ("fewest", "started", "expected"):
                here = plain_hold(budget, [*there[added.place], added], clusters, timelines[added.place], now)
                assert_same(holds.here(budget, added.outline, clusters), here)
            assert_same(holds.total(budget, added.outline), sum(each.values(), here))


def test_union_and_clip_cover_the_same_seconds_as_sets_do():
    def seconds(spans):
        return [second for start, end in spans for second in range(start, end)]

    rnd = random.Random(0)
    for _ in range(2000):
        (start, end), *spans = [(rnd.randrange(20), rnd.randrange(20)) for _ in range(rnd.randint(1, 7))]
        merged, clipped = union(spans), clip(spans, start, end)
        assert seconds(merged) == sorted(set(seconds(spans)))
        assert seconds(clipped) == [second for second in seconds(spans) if start <= second < end]
        edges = [edge for span in merged for edge in span]
        assert edges == sorted(set(edges))
        assert all(first < last for first, last in clipped)


@pytest.mark.parametrize("woken", [False, True])
@pytest.mark.parametrize("paid", [[(0, 10)], [(0, 10), (20, 40)], [(0, 500)]])
def test_a_cycle_at_one_level_is_billed_as_it_is_in_layers(woken, paid):
    billed, level = Cycle(0, woken=woken, paid=paid), Level(0, 4, 2)
    assert billed.bill([level]) == billed.bill([level, level._replace(since=5)])
