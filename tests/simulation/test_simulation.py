"""Random schedules through the real gate and ledger, against a meter that shares no code with them."""

import dataclasses
import random
from contextlib import suppress
from functools import partialmethod

import pytest

from airflow_dex.core.billing import holds
from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.timeline import Timeline
from airflow_dex.core.gate import abandoned
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.running import Running
from airflow_dex.core.gate.session import Session
from airflow_dex.core.gate.window import OpenWindow
from airflow_dex.core.ledger import reading
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.snowflake.assumptions import ASSUMPTIONS, readings
from airflow_dex.executions import connector
from tests.simulation.network import CALLS, FAULTS, NetworkError
from tests.simulation.schedule import Schedule, simulate
from tests.simulation.tasks import ContainerTask, DeferredGraphTask, GraphTask
from tests.simulation.worker import Worker

ONCE_FAILED = [93, 387, 472, 916, 1760, 2416, 2821, 2984, 4257, 4848]


def test_the_invariants_hold_under_every_reading():
    problems, seen = simulate([*range(400), *ONCE_FAILED])
    assert problems == {}
    happenings = [
        *("success", "crash", "expired", "corrected", "ledger_unreachable", "budget_held", "stopped"),
        *("DriverTask", "ApiTask", "DeferredTask", "GraphTask", "ContainerTask", "triggerer restart"),
        *("ThreadedTask", "WatcherTask", "snowflake_unreachable", "slow before", "slow after"),
        *("silent before", "silent after", "lost before", "lost after"),
        *(f"{call} {fault}" for call in CALLS for fault in FAULTS),
        *("killed_at_budget", "logged in again", "visitors", "suspends", "clusters"),
        *(f"{name}={reading}" for name, each in ASSUMPTIONS.items() for reading in each.readings),
    ]
    assert [happening for happening in happenings if seen[happening] < 5] == []


def end_a_cycle_at_updated_on(monkeypatch):
    note = Timeline._note_cycle

    def believing(timeline, snapshot):
        corrections = note(timeline, snapshot)
        for cycle in timeline.cycles:
            if not snapshot.up and cycle.resumed == snapshot.resumed_on:
                cycle.paid = [
                    (a, min(b, snapshot.updated_on)) for a, b in cycle.paid if a < snapshot.updated_on
                ]
        return corrections

    monkeypatch.setattr(Timeline, "_note_cycle", believing)


def ignore_others_holds(monkeypatch):
    hold = holds.hold
    monkeypatch.setattr(
        holds, "hold", lambda groups, *rest: hold(groups, *rest) * (sum(len(g.windows) for g in groups) < 2)
    )


def forget_the_minimum(monkeypatch):
    monkeypatch.setattr("airflow_dex.core.billing.cycle.MINIMUM", 0)


def charge_what_is_already_paid(monkeypatch):
    settle = Timeline.settle

    def twice(timeline, window, usage, **options):
        return settle(timeline, window, usage, **options) + Spend(
            sum(end - start for start, end in usage.busy)
        )

    monkeypatch.setattr(Timeline, "settle", twice)


def never_expire(monkeypatch):
    monkeypatch.setattr(
        Ledger, "_catch_up", lambda _, transaction, place, snapshot, *__: transaction.observe(place, snapshot)
    )
    monkeypatch.setattr(abandoned, "end_lapsed", lambda *_: False)


def believe_the_running_count(monkeypatch):
    monkeypatch.setattr(
        Timeline,
        "_others_pay_from",
        lambda _, window, usage: usage.after.at if usage.after and usage.after.busy else 1e18,
    )


def never_roll_back(monkeypatch):
    monkeypatch.setattr(Session, "roll_back", lambda session, *_: setattr(session, "_owes_rollback", False))


def charge_a_freeze(monkeypatch):
    monkeypatch.setattr(
        connector.DriverStatement, "_as_recorded", lambda _, outcome, state, surely_ran: outcome
    )


def renew_after_a_look(monkeypatch):
    renew = OpenWindow.renew

    def waiting(held, wanted=None):
        with suppress(NetworkError):
            held.account.metadata.warehouse(held.window.warehouse)
        return renew(held, wanted)

    monkeypatch.setattr(OpenWindow, "renew", waiting)


def count_the_network(monkeypatch):
    """A statement's time starts when it is first sent, and a stop at the budget is always final."""
    monkeypatch.setattr(Running, "_note_resend", lambda running: None)
    monkeypatch.setattr(Running, "_has_spent", lambda *_: True)


def wait_without_a_deadline(monkeypatch):
    monkeypatch.setattr(AccountContext, "ask", lambda account, call, seconds=0: call())


def overrule_the_accounts_timeout(monkeypatch):
    monkeypatch.setattr(AccountContext, "inherited_timeout", None)


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (end_a_cycle_at_updated_on, "lost"),
        (forget_the_minimum, "lost"),
        (charge_what_is_already_paid, "doubled"),
        (never_expire, "left behind"),
        (believe_the_running_count, "lost"),
        (never_roll_back, "damaged"),
        (renew_after_a_look, "unrenewed"),
        (count_the_network, "wrongly stopped"),
        (wait_without_a_deadline, "hung"),
        (overrule_the_accounts_timeout, "overruled"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, symptom):
    plant(monkeypatch)
    seeds = [301, *range(400)]  # Few schedules show the network's time being counted, and 301 is the first.
    found = (problem for seed in seeds for each in simulate([seed])[0].values() for problem in each)
    assert any(problem.startswith(symptom) for problem in found)


def quiet(tmp_path, auto_suspend, clusters=1, day=1e6, chosen=None, concurrency=1):
    """A schedule with no faults, on the sandbox's default readings and its 30 s suspend check."""
    schedule = Schedule(0, tmp_path, readings(chosen))
    schedule.calm()
    schedule.set_aside = 0
    schedule.policy = Policy.model_validate(
        {"snowflake": {"warehouse": "XS", "other_warehouses": ["L"]}, "budget": {"session_ceiling": day}}
    )
    account = schedule.account
    account.inherited_timeout = account.planned_bytes = None
    account.timing = dataclasses.replace(account.timing, suspend_check=30, scale_in=120)
    account.add_warehouse("XS", "X-Small", auto_suspend, clusters, concurrency)
    account.add_warehouse("L", "Large", auto_suspend)
    return schedule


def play(schedule, *tasks):
    """Each task is its start and its statement's seconds. Gives the ledger's seconds and the meter's."""
    for number, (start, seconds) in enumerate(tasks):
        script = [f"insert into u select a from t{number} where b = {seconds:.3f}"]
        schedule.start(TaskKey("dag", f"run_{number}", "task", -1, 1), start, script, budget=1000)
    schedule.world.run()
    billed = sum(entry["billed_seconds"] for entry in reading.find(schedule.ledger.database))
    return billed, schedule.account.warehouses["XS"].billed_seconds(schedule.world.now + 3600)


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [(None, None), (ignore_others_holds, "overspent"), (charge_a_freeze, "wrongly stopped")],
)
def test_a_planted_bug_that_few_random_schedules_meet_is_caught(tmp_path, monkeypatch, plant, symptom):
    """One worker freezes as its statement ends. Later, three endless statements share what is left of the day."""
    schedule = quiet(tmp_path, 60, day=900)
    schedule.limits = {"day": 900, "run": 1e6, "finance": 1e6}
    short, endless = "select a from t where b = 5", "insert into u select a from t where b = 5000"
    frozen = schedule.start(TaskKey("dag", "run", "frozen", -1, 1), 0, [short, short], budget=20)
    schedule.world.spawn(lambda: frozen.worker.freeze(25), 3)
    for name in "ab":
        schedule.start(TaskKey("dag", "run", name, -1, 1), 200, [endless], budget=900)
    schedule.start(TaskKey("dag", "run", "elsewhere", -1, 1), 210, [endless], budget=900, warehouse="L")
    if plant:
        plant(monkeypatch)
    schedule.world.run()
    schedule.finish()
    assert {problem.partition(":")[0] for problem in schedule.problems} == ({symptom} if plant else set())


@pytest.mark.parametrize("auto_suspend", [10, 60, 600])
def test_96_cold_runs_lack_one_suspend_check_each_at_most(tmp_path, auto_suspend):
    schedule, jitter = quiet(tmp_path, auto_suspend), random.Random(auto_suspend)
    play(schedule, *((run * 900 + jitter.uniform(0, 30), jitter.uniform(0.5, 2.5)) for run in range(96)))

    entries = list(reading.find(schedule.ledger.database))
    metered = [end - start for start, end, _ in schedule.account.warehouses["XS"].billed_spans(1e12)]
    assert {entry["kind"] for entry in entries} == {"settlement"}
    assert all(
        -0.25 < meter - entry["billed_seconds"] <= 30 for entry, meter in zip(entries, metered, strict=True)
    )


@pytest.mark.parametrize("stamps", ASSUMPTIONS["updated_on"].readings)
def test_a_statement_of_900_s_is_never_refunded(tmp_path, stamps):
    billed, _ = play(quiet(tmp_path, 60, chosen={"updated_on": stamps}), (0, 900), (2000, 1))
    assert billed == pytest.approx(960 + 61, abs=0.5)


@pytest.mark.parametrize("shown", ASSUMPTIONS["suspend_under_load"].readings)
def test_a_suspend_10_s_into_a_statement_of_900_s_takes_back_only_the_tail(tmp_path, shown):
    schedule = quiet(tmp_path, 600, chosen={"suspend_under_load": shown})
    schedule.world.spawn(lambda: schedule.account.suspend("XS"), 10)
    assert play(schedule, (0, 900)) == (pytest.approx(900, abs=0.5), pytest.approx(900))


@pytest.mark.parametrize(("auto_suspend", "long_one"), [(600, 10), (60, 10), (600, 900)])
def test_extra_clusters_are_charged_until_they_scale_in(tmp_path, auto_suspend, long_one):
    billed, metered = play(quiet(tmp_path, auto_suspend, clusters=4), (0, long_one), *[(0, 10)] * 3)
    assert metered > 3 * 130 + max(auto_suspend, 120)
    assert metered - 30 <= billed <= metered + 3 * 15


def test_each_extra_cluster_is_charged_from_its_own_last_statement(tmp_path):
    billed, metered = play(quiet(tmp_path, 600, clusters=4), (0, 20), (0, 40), (0, 70), (0, 100))
    assert billed == pytest.approx(700 + 140 + 160 + 190, abs=5)
    assert metered - 30 <= billed <= metered + 5


@pytest.mark.parametrize(
    ("away", "day", "resumes"),
    [
        pytest.param(500, 1e6, 2, id="within the reservation"),
        pytest.param(2000, 1e6, 2, id="after it"),
        pytest.param(2000, 1000, 1, id="after it, with the budget spent"),
        pytest.param(5000, 1e6, 1, id="after Snowflake has forgotten the run"),
    ],
)
def test_a_triggerer_that_returns_late_wakes_the_warehouse_only_if_that_is_held(tmp_path, away, day, resumes):
    schedule = quiet(tmp_path, 60, day=day)
    script = ["insert into u select a from t where b = 40"]
    task = schedule.start(TaskKey("dag", "run", "task", -1, 1), 0, script, budget=900, kind=DeferredGraphTask)
    task.triggerer_away = away
    schedule.world.spawn(lambda: task.triggerer.kill(), 35)
    billed, metered = play(schedule)

    assert len(schedule.account.warehouses["XS"].billed_spans(1e12)) == resumes
    if resumes == 2:
        assert metered - 2 * 30 <= billed <= metered + 10
    else:
        assert 900 < billed <= day


@pytest.mark.parametrize(
    ("auto_suspend", "clusters", "day", "code"),
    [
        pytest.param(600, 1, 800, None, id="a tail that is paid"),
        pytest.param(600, 1, 700, "task_timeouts", id="too little even so"),
        pytest.param(600, 10, 3000, None, id="extra clusters have no tail"),
        pytest.param(5, 1, 190, None, id="the minimum is not added to a longer run"),
    ],
)
def test_a_graph_fits_if_the_ledger_can_hold_it(tmp_path, auto_suspend, clusters, day, code):
    schedule = quiet(tmp_path, auto_suspend, clusters, day)
    script = ["insert into u select a from t where b = 20"]
    task = schedule.start(TaskKey("dag", "run", "graph", -1, 1), 50, script, budget=100, kind=GraphTask)
    play(schedule, (0, 10))
    assert (task.refusal and task.refusal.code) == code


def delegate(schedule, kind, seconds, budget, start=0, **key):
    script = [f"insert into u select a from d where b = {seconds}"]
    return schedule.start(TaskKey("dag", "run", "delegated", -1, 1, **key), start, script, budget, kind)


@pytest.mark.parametrize("kind", [ContainerTask, GraphTask, DeferredGraphTask])
@pytest.mark.parametrize("clusters", [1, 10])
def test_delegated_work_may_use_most_of_a_budget_and_keeps_nobody_waiting(tmp_path, kind, clusters):
    schedule = quiet(tmp_path, 600, clusters, day=7000, concurrency=8)
    task = delegate(schedule, kind, 3600, budget=4000 if kind is not ContainerTask else 14_400)
    other = schedule.start(
        TaskKey("dag", "other", "t", -1, 1), 100, ["select a from t where b = 20"], 900, warehouse="L"
    )
    play(schedule)
    assert (task.refusal, other.refusal, other.waited < 2) == (None, None, True)
    assert [query.ok for query in task.queries if query.needs == 3600] == [True]


@pytest.mark.parametrize("kind", [ContainerTask, GraphTask, DeferredGraphTask])
def test_delegated_work_is_stopped_in_time_when_others_spend_the_budget(tmp_path, kind):
    schedule = quiet(tmp_path, 60, day=2000)
    task = delegate(schedule, kind, 1700, budget=1800)
    schedule.start(
        TaskKey("dag", "other", "t", -1, 1), 100, ["select a from t where b = 600"], 900, warehouse="L"
    )
    billed, _ = play(schedule)
    assert (task.refusal.code, task.refusal.retryable) == ("killed_at_budget", False)
    assert task.refusal.budget == "budget.session_ceiling"
    assert 1900 < billed <= 2000


@pytest.mark.parametrize(
    ("kind", "code"), [(ContainerTask, "budget_too_small"), (GraphTask, "task_timeouts")]
)
def test_delegated_work_is_refused_if_the_clusters_that_it_can_start_do_not_fit(tmp_path, kind, code):
    schedule = quiet(tmp_path, 60, clusters=10, day=1000)
    task = delegate(schedule, kind, 20, budget=100)
    assert (play(schedule), task.refusal.code) == ((0, 0), code)


@pytest.mark.parametrize("kind", [ContainerTask, GraphTask, DeferredGraphTask])
def test_the_switch_reaches_delegated_work_before_its_stop(tmp_path, monkeypatch, kind):
    schedule = quiet(tmp_path, 60, day=2000)
    task = delegate(schedule, kind, 1700, budget=1800)
    new_gate = partialmethod(Worker.new_gate, read_switch=lambda: schedule.world.now > schedule.began + 800)
    monkeypatch.setattr(Worker, "new_gate", new_gate)
    schedule.start(
        TaskKey("dag", "other", "t", -1, 1), 100, ["select a from t where b = 600"], 900, warehouse="L"
    )
    assert (play(schedule)[0] > 2400, task.refusal) == (True, None)


@pytest.mark.parametrize("kind", [ContainerTask, GraphTask])
def test_delegated_work_across_midnight_is_split_between_the_days(tmp_path, kind):
    schedule = quiet(tmp_path, 60, day=1500)
    schedule.world.now = (midnight := (schedule.world.now // 86400 + 1) * 86400) - 1000
    task = delegate(schedule, kind, 2000, budget=2100)
    billed, metered = play(schedule)
    before = sum(
        e["billed_seconds"] for e in reading.find(schedule.ledger.database) if e["opened_at"] < midnight
    )
    assert (task.refusal, 950 < before <= 1000) == (None, True)
    assert metered - 30 <= billed <= metered + 10


def test_a_dead_workers_container_is_not_charged_while_its_warehouse_is_seen_suspended(tmp_path):
    schedule = quiet(tmp_path, 60, day=20_000)
    task = delegate(schedule, ContainerTask, 200, budget=7200)
    schedule.world.spawn(lambda: task.worker.kill(), 100)
    schedule.random.random = lambda: 1.0  # It is not retried.
    for start in (400, 4000, 9000):
        schedule.start(
            TaskKey("dag", f"at_{start}"), start, ["select a from t where b = 5"], 900, warehouse="L"
        )
    play(schedule)
    billed = sum(
        e["billed_seconds"] for e in reading.find(schedule.ledger.database) if e["warehouse"] == "XS"
    )
    assert (schedule.ledger.open_windows(), billed) == ([], pytest.approx(400, abs=2))


def test_clusters_that_never_start_stop_nothing(tmp_path):
    schedule = quiet(tmp_path, 600, clusters=10, day=900, concurrency=8)
    billed, _ = play(schedule, (0, 240), (0, 241))
    assert ([task.refusal for task in schedule.tasks], billed < 900) == ([None, None], True)


def test_a_tail_that_other_people_cover_stops_nothing(tmp_path):
    schedule = quiet(tmp_path, 600, day=640)
    schedule.account.submit(schedule.account.log_in(3600), "insert into v select 280")
    billed, _ = play(schedule, (2, 60), (70, 5), (90, 150))
    assert ([task.refusal for task in schedule.tasks], billed) == ([None] * 3, pytest.approx(215, abs=2))


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(432, id="a dead triggerer's slow poll resumes the warehouse"),
        pytest.param(790, id="a statement runs on through somebody's second suspend"),
        pytest.param(1348, id="one window spans a suspend and a resume that nobody saw"),
        pytest.param(2257, id="a slow resume is stamped after the midnight at which its window was charged"),
        pytest.param(2350, id="a statement runs on through a resume that was only inferred"),
        pytest.param(2685, id="a dead worker's window opens just before two resumes"),
        pytest.param(3190, id="one resume is inferred twice"),
        pytest.param(3961, id="a graph that nobody watches resumes the warehouse again"),
        pytest.param(4759, id="a dead worker's container had opened during a resume"),
    ],
)
def test_a_rare_schedule_is_charged_what_was_metered(seed):
    assert simulate([seed])[0] == {}
