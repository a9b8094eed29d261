"""Set pieces on a slow network, at production's lengths."""

import math

import pytest

from airflow_dex.core.billing.budgets import TaskKey
from tests.simulation.network import CALLS, Spell
from tests.simulation.tasks import ThreadedTask, WatcherTask
from tests.simulation.test_simulation import count_the_network, play, quiet, renew_after_a_look


def insert(seconds, table="t"):
    return f"insert into u select a from {table} where b = {seconds}"


def key(name):
    return TaskKey("dag", "run", name, -1, 1)


def spell(schedule, calls, fault, start, seconds, slow_by=0):
    start += schedule.world.now
    schedule.network.spells.append(Spell(calls, fault, start, start + seconds, slow_by))


@pytest.mark.parametrize("fault", ["throttled", "silent", "lost"])
@pytest.mark.parametrize("is_planted", [False, True])
def test_two_tasks_on_two_warehouses_keep_to_their_budget_without_show(
    tmp_path, monkeypatch, fault, is_planted
):
    schedule = quiet(tmp_path, 600, day=1340)
    spell(schedule, ("warehouses",), fault, 3, 300)
    for name in ("XS", "L"):
        schedule.start(key(name), 0, [insert(5000)], budget=3600, warehouse=name)
    if is_planted:
        renew_after_a_look(monkeypatch)
    schedule.world.run()
    queries = [query for task in schedule.tasks for query in task.queries if query.used]
    bill = sum(query.end - query.start + 600 for query in queries)
    assert (len(queries), 1330 < bill <= 1340) == (2, not is_planted or fault == "lost")


@pytest.mark.parametrize(("plant", "code"), [(None, None), (count_the_network, "killed_at_budget")])
def test_18_s_fit_a_budget_of_20_s_after_5_s_of_503(tmp_path, monkeypatch, plant, code):
    schedule = quiet(tmp_path, 600)
    spell(schedule, ("statement",), "throttled", 0, 5.5)
    task = schedule.start(key("task"), 0, [insert(18)], budget=20)
    if plant:
        plant(monkeypatch)
    schedule.world.run()
    assert (task.refusal and task.refusal.code) == code


def test_18_s_still_fit_if_the_driver_pauses_for_longer_than_the_budget(tmp_path):
    schedule = quiet(tmp_path, 600)
    schedule.network.spells.append(Spell(("statement",), "silent", 0, math.inf))
    tasks = [schedule.start(key(f"task{number}"), 0, [insert(18)], budget=20) for number in range(6)]
    schedule.world.run()
    assert schedule.network.seen["silent before"] and [task.refusal for task in tasks] == [None] * 6


def test_503s_before_a_suspended_warehouse_do_not_use_up_a_shared_budget(tmp_path):
    schedule = quiet(tmp_path, 60, day=100)
    spell(schedule, ("statement",), "throttled", 0, 35)
    task = schedule.start(key("task"), 0, [insert(18)], budget=900)
    assert (play(schedule)[0], task.refusal) == (pytest.approx(78, abs=0.25), None)


def test_16_nodes_at_once_take_no_longer_than_one(tmp_path):
    def seconds_of(threads):
        schedule = quiet(tmp_path, 600)
        spell(schedule, ("warehouses",), "slow", 0, 1000, slow_by=0.15)
        task = schedule.start(key("task"), 0, [insert(1)], budget=20, kind=WatcherTask)
        task.run_in_threads([[insert(1)] * 3] * threads)
        schedule.world.run()
        assert [query.ok for query in task.queries if query.used] == [True] * 3 * threads
        return task.ended - task.began

    assert seconds_of(16) < 1.1 * seconds_of(1)


def test_a_count_does_not_wait_for_another_session_when_replies_take_1_1_s(tmp_path):
    schedule = quiet(tmp_path, 600)
    spell(schedule, CALLS[:-1], "slow", 0, 1000, slow_by=1.1)
    task = schedule.start(key("task"), 0, [insert(1)], budget=90, kind=ThreadedTask)
    task.run_in_threads([[insert(40)], [15, "select count(*) from t where b = 0.1"]])
    schedule.world.run()
    [long], [*set_ups, count] = (thread.queries for thread in task.threads)
    assert (task.refusal, len(set_ups) <= 2, long.start < count.start < long.start + 20) == (None, True, True)
