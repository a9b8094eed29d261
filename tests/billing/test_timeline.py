from dataclasses import replace

from airflow_dex.billing.timeline import Timeline
from airflow_dex.billing.warehouse import Sighting, Terms


def test_a_sighting_that_a_suspend_has_overtaken_does_not_spare_the_minimum():
    timeline, busy = Timeline(), Sighting(100, Terms(1, 30), up=True, busy=True, resumed_on=90)
    timeline.observe(busy)
    assert timeline.surely_up(busy, until=104)
    timeline.observe(replace(busy, at=101, up=False, busy=False))
    assert not timeline.surely_up(busy, until=104)
