"""Who is released from the line of waiting tasks, and what the others are told."""

from dataclasses import replace

import pytest

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate.waiting import SOON, Look
from airflow_dex.core.ledger import top_ups, waiters
from tests.sharing.support import CRITICAL, DAY, MIDNIGHT
from tests.support.windows import NOON

USUAL = 100 * 1.05 + 10 + 60
"""What a task counts for whose tries took 100 s."""


class Line:
    def __init__(self, desk):
        self.desk, self.since = desk, {}

    def begin(self, text, *dags):
        """Each of these DAGs' tasks ran for 100 s last month."""
        self.desk.write("budget: {session_ceiling: 9h}")
        for number, dag_id in enumerate(dags or ["d"]):
            self.desk.spend(160, NOON - 40 * DAY + 1000 * number, warehouse="XS", dag_id=dag_id)
        self.desk.write(f"snowflake: {{warehouse: XS}}\n{text}")

    def look(self, run_id, at=NOON, dag_id="d", ceiling=3600, ended=(), **labels):
        """Tasks are as old as the order in which they first look."""
        since = self.since.setdefault(run_id, NOON - 100 + len(self.since))
        look = Look(self.desk.policy(dag_id, **labels), TaskKey(dag_id, run_id, "t"), since, Amount(ceiling))
        look = replace(look, has_ended=lambda key: key.run_id in ended)
        self.waiter, obstacle = look.take(
            self.desk.ledger, [each.at(at) for each in self.desk.policies.budgets], at
        )
        return obstacle.kind if obstacle else "go"

    def end(self, run_id, dag_id="d"):
        waiters.leave(self.desk.ledger.database, TaskKey(dag_id, run_id, "t"))


@pytest.fixture
def line(desk):
    return Line(desk)


def test_at_a_reset_only_those_go_that_fit_together_and_the_oldest_first(line):
    line.begin("budget: {session_ceiling: 400}")
    line.desk.spend(300, dag_id="other")
    assert [line.look(run) for run in "abcd"] == ["room"] * 4
    assert (round(line.waiter.cost.seconds), line.waiter.next_look) == (USUAL, NOON + 300)
    assert "It takes the reset at 2027-01-16 00:00 UTC, a top-up of 75s, or a higher" in line.waiter.waits_for
    eve, midnight = MIDNIGHT + DAY - 20, MIDNIGHT + DAY + 5
    assert ([line.look(run, eve) for run in "abcd"], line.waiter.next_look) == (["room"] * 4, midnight)
    assert [line.look(run, midnight) for run in "dcba"] == ["turn", "turn", "go", "go"]
    assert (line.look("c", midnight), line.waiter.next_look) == ("turn", midnight + SOON)
    line.end("a")
    assert [line.look(run, midnight) for run in "dc"] == ["turn", "go"]


def test_a_top_up_or_a_higher_limit_releases_it(line):
    line.begin("budget: {session_ceiling: 100}")
    assert (line.look("a"), "which no reset will leave it" in line.waiter.waits_for) == ("limit", True)
    more = top_ups.Raise.of(line.desk.statuses()["session_ceiling"].budget, 76, None)
    top_ups.top_up(line.desk.ledger, [more], top_ups.Signature("ann", "why", NOON))
    assert (line.look("a"), line.look("b")) == ("go", "turn")
    line.desk.write("budget: {session_ceiling: 300}")
    assert line.look("b") == "go"


def test_tasks_with_no_history_go_one_at_a_time_unless_their_worst_fits(line):
    line.begin("budget: {session_ceiling: 1000}")
    assert [line.look(run, dag_id="new") for run in "ab"] + [line.look("c")] == ["go", "alone", "go"]
    line.end("a", "new")
    assert line.look("b", dag_id="new") == "go"
    assert [line.look(run, dag_id="new", ceiling=200) for run in "def"] == ["go", "go", "alone"]


def test_a_task_holds_up_only_those_that_need_what_it_waits_for(line):
    line.begin(
        """
budget: {session_ceiling: 600, set_aside: [{tags: critical, amount: 200}]}
budgets: {small: {limit: 200, per: day, dags: a}, tiny: {limit: 1, per: day, dags: never}}
""",
        *("a", "b", "never"),
    )
    line.desk.spend(100, dag_id="a", task_id="other")
    assert [line.look("1", dag_id="never"), line.look("2", dag_id="a")] == ["limit", "room"]
    assert [line.look(run, dag_id="b") for run in "34"] == ["go", "turn"]
    assert line.look("5", dag_id="b", **CRITICAL) == "go"


def test_a_task_that_is_heard_of_no_more_loses_its_place(line):
    line.begin("budget: {session_ceiling: 200}")
    assert [line.look(run) for run in "abc"] == ["go", "turn", "turn"]
    assert [line.look("c", NOON + seconds) for seconds in (600, 900)] == ["turn", "go"]


def test_a_released_task_keeps_its_place_while_it_has_a_window_open(line):
    line.begin("budget: {session_ceiling: 9h}")
    assert [line.look(run, dag_id="new", ceiling=10**6) for run in "ab"] == ["go", "alone"]
    line.desk.reserve(2000, dag_id="new", run_id="a")
    assert line.look("b", NOON + 1900, dag_id="new", ceiling=10**6) == "alone"


def test_a_tail_that_is_paid_is_not_counted_again(line):
    line.begin("budget: {session_ceiling: 330}")
    line.desk.spend(160, warehouse="XS", dag_id="other")
    assert [line.look("a", NOON + seconds) for seconds in (101, 200)] == ["go", "room"]


def test_tasks_with_no_history_go_together_if_each_has_a_tight_budget_of_its_own(line):
    line.begin("""
budget: {session_ceiling: 9h}
budgets: {a: {limit: 130, per: day, dags: a}, b: {limit: 130, per: day, dags: b}}
""")
    assert [line.look("1", dag_id="a"), line.look("2", dag_id="b"), line.look("3", dag_id="c")] == ["go"] * 3


def test_a_task_with_no_history_starts_on_a_small_budget_that_could_fit_it(line):
    line.begin("budget: {session_ceiling: 100}")
    assert [line.look(run, dag_id="new") for run in "ab"] == ["go", "turn"]


def test_a_marked_task_loses_its_place_once_it_has_missed_a_look(line):
    line.begin("budget: {session_ceiling: 200}")
    assert [line.look(run) for run in "abc"] == ["go", "turn", "turn"]
    line.end("a")
    late = NOON + SOON + 31
    assert [line.look("c", NOON, ended="b"), line.look("c", late), line.look("c", late, ended="b")] == [
        "turn",
        "turn",
        "go",
    ]
