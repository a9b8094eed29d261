"""Where an estimate comes from."""

import pytest

from airflow_dex.core.estimator import KILL_COUNTS_FOR, Sample, Statement, estimate
from tests.gate.test_budgets import wait
from tests.support.deployment import TPCH
from tests.support.timing import between, seconds_of

GB = 10**9


def run_of(seconds, exact="e", size=1, scanned=GB, at=0, killed=False):
    return Sample(Statement("f", exact, size, scanned), seconds, at, killed)


@pytest.mark.parametrize(
    ("size", "scanned", "seconds"), [(1, GB, 10), (1, 3 * GB, 30), (16, GB, 10 / 16**0.6), (1, None, 10)]
)
def test_history_is_adjusted_for_bytes_and_size(size, scanned, seconds):
    found = estimate(Statement("f", "e", size, scanned), [run_of(9), run_of(10), run_of(50)], now=0)
    assert (found.quality, found.seconds) == ("history", pytest.approx(seconds))
    assert found.low < seconds < found.high


def test_unknown_is_unknown():
    found = estimate(Statement("f", "e", 1), [], now=0)
    assert (found.quality, found.seconds, found.low) == ("unknown", None, 0)


@pytest.mark.parametrize(
    ("statement", "now", "counts"),
    [
        (Statement("f", "e", 1, GB), 60, True),
        (Statement("f", "e", 1, GB), KILL_COUNTS_FOR + 1, False),
        (Statement("f", "other literals", 1, GB), 60, False),
        (Statement("f", "e", 2, GB), 60, False),
        (Statement("f", "e", 1, GB // 10), 60, False),
    ],
)
def test_a_kill_counts_for_that_sql_and_size_for_a_time(statement, now, counts):
    assert (estimate(statement, [run_of(900, killed=True)], now).low >= 900) == counts


def test_one_slow_run_does_not_refuse_a_statement_for_ever():
    statement, slow = Statement("f", "e", 1, GB), [run_of(3000)]
    assert estimate(statement, slow, now=60).low > 900 > 60 > estimate(statement, slow, now=4 * 86400).low


def estimates(dex):
    return [(entry["estimate_quality"], entry["estimated_seconds"]) for entry in dex.entries()]


def test_the_same_statement_with_other_literals_counts(dex):
    took, _ = (seconds_of(dex.hook().run, wait(seconds)) for seconds in (0.8, 0.9))
    assert estimates(dex) == [("unknown", None), ("history", between(dex.ran(wait(0.8)), took))]


def test_table_sizes_serve_through_views_where_there_is_no_plan(dex):
    """The gate's own session cannot explain a statement that uses the task's session variable."""
    dex.admin(
        f"create view inner_v as select * from {TPCH}.lineitem", "create view v as select * from inner_v"
    )
    dex.hook().run(["set least = 5", "select count(*) from v where l_quantity > $least"])
    stored = next(row for row in dex.admin(f"show tables in schema {TPCH}") if row[1] == "LINEITEM")[8]
    assert estimates(dex) == [("heuristic", pytest.approx(0.5 + stored / 100e6))]
    assert dex.sent("show views")
