"""A graph's worst case, and a warehouse's busy time from its snapshots."""

from dataclasses import replace

import pytest

from airflow_dex.core.billing.uptime import Uptime
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.executions.inside.graph import Graph, Task


def own(seconds, *after, warehouse="W", **more):
    return Task(after, warehouse, seconds, own_timeout=True, **more)


def unset(*after, **more):
    return Task(after, "W", **more)


@pytest.mark.parametrize(
    ("tasks", "attempts", "bound"),
    [
        ({"R": unset(), "A": unset("R")}, 1, 7200),
        ({"R": own(100), "A": unset("R"), "B": unset("A")}, 1, 100),
        ({"R": own(100), "A": own(500, "R"), "B": unset("A")}, 1, 600),
        ({"R": own(10), "A": own(20, "R"), "B": own(50, "R"), "C": own(5, "A", "B")}, 1, 65),
        ({"R": own(10), "A": own(900, "R", runs=False), "B": own(5, "A")}, 1, 15),
        ({"R": own(100), "F": unset(finalizer=True)}, 1, 200),
        ({"R": own(10), "F": own(5, finalizer=True)}, 3, 45),
    ],
)
def test_a_graph_is_bounded_by_its_longest_path(tasks, attempts, bound):
    assert Graph(("D", "S", "R"), tasks, attempts).plan().bound == bound


def test_serverless_tasks_are_as_wide_as_can_overlap_and_as_large_as_the_largest():
    def serverless(*after, **more):
        return own(10, *after, warehouse=None, **{"size": 1, **more})

    tasks = {"R": serverless(), "A": serverless("R", size=4), "B": own(10, "R"), "C": serverless("B")}
    tasks |= {"D": serverless("A", "C"), "F": serverless(finalizer=True)}
    plan = Graph(("D", "S", "R"), tasks).plan()

    assert (plan.serverless.width, plan.serverless.size, plan.serverless.seconds) == (2, 4, 50)
    assert plan.warehouses == {"W": 1}


def up(at, resumed, tail=10, **more):
    return WarehouseSnapshot(at, Pricing(1, tail), True, resumed_on=resumed, **more)


def down(at, resumed):
    return WarehouseSnapshot(at, Pricing(1, 10), False, resumed_on=resumed, updated_on=resumed)


COLD = down(100, 1)


@pytest.mark.parametrize(
    ("snapshots", "busy"),
    [
        pytest.param([COLD, down(200, 1)], [], id="never woken"),
        pytest.param([up(100, 50), down(108, 50)], [], id="somebody else's tail"),
        pytest.param([COLD, up(105, 103), up(200, 103)], [(103, 200)], id="up at the end"),
        pytest.param([COLD, down(120, 103)], [(103, 110)], id="woken and suspended between looks"),
        pytest.param([COLD, down(111, 99.9)], [(99.9, 101)], id="our clock is ahead"),
        pytest.param([COLD, up(105, 103), up(130, 125)], [(103, 115), (125, 200)], id="two cycles"),
        pytest.param([COLD, up(190, 180)], [(100, 170), (180, 200)], id="unwatched for a while"),
        pytest.param([COLD, down(190, 1), up(215, 210)], [(190, 200)], id="a later resume hides its cycle"),
        pytest.param([COLD, up(125, 120)], [(120, 200)], id="a short gap before its cycle"),
        pytest.param([COLD, up(900, 800)], [(100, 200)], id="seen long after the end"),
        pytest.param([down(100, None), down(200, None)], [(100, 200)], id="resumed_on hidden"),
        pytest.param(
            [COLD, up(102, None, resuming=True), up(110, 108), down(125, 108)], [(108, 115)], id="slow resume"
        ),
        pytest.param(
            [COLD, down(197, 1), up(200, None, resuming=True)], [(197, 200)], id="ended in a resume"
        ),
        pytest.param(
            [
                COLD,
                up(105, 103, 60, busy=True),
                *(replace(down(at, 103), pricing=Pricing(1, 60)) for at in (110, 190)),
            ],
            [(103, 200)],
            id="suspended under a statement",
        ),
    ],
)
def test_busy_time_is_never_less_than_the_snapshots_allow(snapshots, busy):
    uptime = Uptime(100, snapshots[0])
    for snapshot in snapshots[1:]:
        uptime.see(snapshot)
    assert uptime.busy(200) == busy
