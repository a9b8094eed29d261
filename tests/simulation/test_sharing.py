"""Backfills cannot starve critical work, and a backfill that waits gets through with nothing stopped."""

from functools import partial

from tests.simulation import sharing

WRONGED = "critical tasks refused, stopped or kept waiting"


def test_critical_work_runs_beside_backfills_that_ask_for_three_times_the_budget():
    days = sharing.starved(range(4))
    assert (min(days["critical tasks"]) > 0, min(days["demand"]) > 2.9, sum(days[WRONGED])) == (True, True, 0)
    assert min(days["common part used"]) >= 0.9
    assert max(days["common part used, less what no cap reaches"]) <= 1
    assert max(days["budget used, less what no cap reaches"]) <= 1


def test_with_no_set_aside_it_is_refused():
    assert sum(sharing.starved_with_no_set_aside(range(1))[WRONGED]) > 0


def test_runs_with_grants_get_through_and_the_backfills_neither_gain_nor_lose():
    days = sharing.granted(range(2))
    assert (min(days["critical tasks"]) > 0, sum(days[WRONGED])) == (True, 0)
    assert min(days["common part used"]) >= 0.9
    assert max(days["common part used, less what no cap reaches"]) <= 1


def test_a_backfill_takes_several_nights_and_runs_each_date_once():
    found = sharing.played(partial(sharing.Backfill, dates=18), range(2))
    assert (found["dates that started"], found["dates that failed"]) == ([18, 18], [0, 0])
    assert min(found["days"]) >= 2
    assert max(found["most of a night's budget used"]) <= 1
    assert max(found["share of the spend that was stopped"]) < 0.02
