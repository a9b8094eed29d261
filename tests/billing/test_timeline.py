from dataclasses import replace

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.timeline import Timeline
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window, WindowUsage


def test_a_snapshot_that_a_suspend_has_overtaken_does_not_spare_the_minimum():
    timeline, busy = Timeline(), WarehouseSnapshot(100, Pricing(1, 30), up=True, busy=True, resumed_on=90)
    timeline.observe(busy)
    assert timeline.surely_up(busy, until=104)
    timeline.observe(replace(busy, at=101, up=False, busy=False))
    assert not timeline.surely_up(busy, until=104)


def test_a_resume_is_charged_though_a_slow_clock_dates_it_after_its_statement():
    """One stretch of work begins in a cycle that is then suspended, and ends 3 ms before the next is stamped."""
    pricing, timeline = Pricing(1, 600), Timeline()
    up = WarehouseSnapshot(100.2, pricing, up=True, resumed_on=100.1)
    after = replace(up, at=100.483, resumed_on=100.478)
    for snapshot in (up, replace(up, at=100.43, up=False), after):
        timeline.observe(snapshot)
    window = Window("w", TaskKey(), "A", "XS", 100.37, 160, pricing, may_wake=True, joined=100.1)
    charged = timeline.settle(window, WindowUsage(busy=((100.372, 100.475),), after=after))
    assert 600 <= charged.seconds < 601
