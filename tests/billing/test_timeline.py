from dataclasses import replace

from airflow_dex.core.billing.timeline import Timeline
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot


def test_a_snapshot_that_a_suspend_has_overtaken_does_not_spare_the_minimum():
    timeline, busy = Timeline(), WarehouseSnapshot(100, Pricing(1, 30), up=True, busy=True, resumed_on=90)
    timeline.observe(busy)
    assert timeline.surely_up(busy, until=104)
    timeline.observe(replace(busy, at=101, up=False, busy=False))
    assert not timeline.surely_up(busy, until=104)
