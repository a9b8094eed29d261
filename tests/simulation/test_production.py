"""Work that fits is never stopped, and work that does not fit uses the budget without passing it."""

import pytest

from airflow_dex.core.billing.windows import GRACE, RENEW_EVERY
from airflow_dex.core.ledger import stored_json
from benchmarks.restless import admissions
from tests.simulation import production
from tests.simulation.production import BUDGET, MIDNIGHT, days
from tests.simulation.tasks import DeferredTask, DriverTask

ON_WORKERS = [DriverTask]
BEFORE_MIDNIGHT = {"ends": MIDNIGHT - 6 * 3600}


def test_with_a_bill_of_90_percent_no_task_is_stopped_refused_or_kept_waiting():
    for day in days(range(6), 0.9):
        assert day.wrongs() == {}
        assert 0.75 < day.planned_bill / BUDGET <= 0.9
        assert day.ledger.open_windows() == []
        assert day.most_at_once == production.SLOTS


def test_containers_and_graphs_that_fit_are_not_stopped_and_leave_room_for_the_rest():
    for day in days([17, 40, 99], 0.9, production.WITH_DELEGATED):
        assert (day.wrongs(), day.wrongs(delegated=True)) == ({}, {})
        assert any(task.is_delegated for task in day.tasks)


def test_with_twice_the_demand_the_budget_is_used_and_not_passed():
    for day in days(range(4), 2.0, **BEFORE_MIDNIGHT):
        assert day.wrongs()
        assert 0.9 * BUDGET <= day.bill <= BUDGET + day.uncapped


def when_busy(day, fault):
    """As soon as a statement with ten more minutes to go is running."""

    def long_ones():
        queries = (q for task in day.tasks for q in task.queries if q.used and q.end is None)
        return [q for q in queries if q.start + q.needs > day.world.now + 660]

    def wait():
        while not long_ones() and day.world.now < day.ends:
            day.world.sleep(30)
        day.struck = long_ones()
        fault(day)

    day.world.spawn(wait)


def ledger_outage(day):
    day.outage = (day.world.now, day.world.now + 600)


def paused_workers(day):
    for worker in day.workers:
        worker.freeze(120)


def triggerer_restart(day):
    for task in day.triggerers:
        task.triggerer_away = 180
        task.triggerer.kill()


@pytest.mark.parametrize(
    ("fault", "kinds", "codes"),
    [
        (ledger_outage, production.WATCHED, {"ledger_unreachable"}),
        (paused_workers, production.WATCHED, {"waited"}),
        (triggerer_restart, [DeferredTask], set()),
    ],
)
def test_a_passing_fault_stops_no_healthy_statement(fault, kinds, codes):
    for day in days(range(3), 0.9, kinds, prepare=lambda day: when_busy(day, fault)):
        assert day.struck
        assert day.stopped_statements() == []
        assert set(day.wrongs()) <= codes  # No new window opens while the ledger is away.


def ledger_gone(day):
    day.outage = (day.world.now, float("inf"))


def workers_killed(day):
    day.planned_until = day.world.now
    for worker in day.workers:
        worker.kill()


@pytest.mark.parametrize(("fault", "bound"), [(ledger_gone, RENEW_EVERY + GRACE), (workers_killed, 300)])
def test_after_a_lasting_fault_statements_end_within_the_stated_bound(fault, bound):
    def strike(day):
        day.struck_at = day.world.now
        fault(day)

    for day in days(range(3), 2.0, ON_WORKERS, prepare=lambda day: when_busy(day, strike), **BEFORE_MIDNIGHT):
        ends = [query.end for task in day.tasks for query in task.queries if query.used]
        assert day.struck_at + min(bound, 660) - 20 < max(ends) <= day.struck_at + bound + 2


def test_the_ledgers_state_stays_flat_on_a_warehouse_that_never_rests():
    """What an admission reads and prices is the timeline, so its size stands for the time."""
    sizes = []
    for ledger, _ in admissions(1200, every=300):
        with ledger.transaction(0) as transaction:
            sizes.append(len(stored_json.encode(transaction.timeline("A/W"))))
    assert max(sizes) < 1.5 * sizes[0]
    assert len(ledger.entries(kind="correction")) < 1200
