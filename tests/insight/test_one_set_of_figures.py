"""The pages, `report`, `status`, `advise` and a run's bill agree, whatever happened and whenever they are asked."""

import time
from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.spans import length
from airflow_dex.core.figures import days
from airflow_dex.core.figures.bill import Bill
from airflow_dex.core.ledger import schema
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.demo.history import Task, run
from airflow_dex.tools.reports.pruning import prune
from airflow_dex.ui import download
from tests.ui.support import csv_rows, page, words

DAY = 86400
TODAY = time.time() // DAY * DAY
FIRST = time.strftime("%Y-%m-%d", time.gmtime(TODAY - 29 * DAY))

TASKS = st.lists(
    st.builds(
        lambda day, at, seconds, dag, run_id, task: Task(
            TODAY - day * DAY + at, seconds, TaskKey(dag, run_id, task, try_number=1), "m" * (task == "t2")
        ),
        st.sampled_from([0, 1, 2, 7, 8, 13]),
        st.integers(-700, 700),
        st.sampled_from([0.2, 2, 45, 200, 900]),
        *map(st.sampled_from, (["a", "b", "c"], ["r1", "r2"], ["t1", "t2"])),
    ),
    min_size=1,
    max_size=8,
)


def correct(ledger, window_id, seconds):
    with ledger.transaction(time.time()) as transaction:
        transaction.correct({window_id: Spend.of(seconds, 1)}, "late_suspend")


def by_name(rows):
    return {row["name"]: pytest.approx(float(row["credits"]), abs=1e-9) for row in rows}


@settings(
    max_examples=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
@given(small=TASKS, large=TASKS, late=st.integers(-30, 30))
def test_all_of_them_agree(dex, ledger, command, small, large, late):
    with ledger.database.writing() as connection:
        for table in schema.metadata.sorted_tables:
            connection.execute(table.delete())
    teams, named = {"x": ["a", "b"]}, {"some": {"limit": "99 credits", "per": "day", "dags": ["a", "c"]}}
    dex.policy(budget={"run_ceiling": "99 credits"}, teams=teams, budgets=named)
    run(ledger, small, "S", tail=600)
    words(page())  # Past days are now kept, and what follows is booked in them.
    run(ledger, large, "L", size=8)
    correct(ledger, dex.entries()[0]["window_id"], late)
    entries, shown = dex.entries(), page()

    bill = pytest.approx(sum(entry["credits"] for entry in entries))
    assert [shown.total["credits"], sum(sum(day) for _, day in shown.charts["days"]["series"])] == [
        bill,
        bill,
    ]
    for by in ("dag", "team", "model", "warehouse"):
        report = command("report", "--by", by, "--since", FIRST, "--json")[1]
        assert report["total"]["credits"] == bill
        assert by_name(report["rows"]) == {row["name"]: row["credits"] for row in shown.rows(f"{by}s")}
        *lines, total = csv_rows(shown, f"{by}s")
        assert [float(line["credits"]) for line in lines] == pytest.approx(
            [row["credits"] for row in shown.rows(f"{by}s")], abs=1e-4
        )
        assert sum(Decimal(line["credits"]) for line in lines) == Decimal(total["credits"])
        assert command("report", "--by", by, "--since", FIRST, "--csv")[1] == download.as_csv(shown, f"{by}s")
    week = page(period="7d").comparison
    before, after = (
        sum(e["credits"] for e in entries if since <= e["opened_at"] < until) for since, until in week.spans
    )
    for level in (1, 2):
        lines = [line for line in week.lines() if line["level"] == level]
        assert sum(line["credits_change"] for line in lines) == pytest.approx(after - before, abs=1e-9)
    *lines, total = week.rounded(2, 1)
    assert sum(line["credits_change"] for line in lines if line["level"] == 1) == total["credits_change"]
    assert float(total["credits_change"]) == pytest.approx(after - before, abs=0.01)
    for row in shown.rows("dags"):
        assert page(dag_id=row["name"]).total["credits"] == pytest.approx(row["credits"])
    nothing_kept = Bill(ledger.database, now=0).shares(TODAY - 29 * DAY, None, ("dag_id",))
    assert by_name(shown.rows("dags")) == {row["dag_id"]: row["credits"] for row in nothing_kept}

    status = {budget["name"]: budget for budget in command("status", "--json")[1]["budgets"]}
    for used in shown.budgets:
        its = status[used.status.budget.name]
        assert dict(used.by) == pytest.approx(its["used_by"])
        assert sum(its["used_by"].values()) == pytest.approx(max(0, its["charged"]), abs=1e-5)

    advice = command("advise", "--since", FIRST, "--json")[1]
    assert [(one["change"], one["credits_saved"]) for one in advice] == [
        (one.change, pytest.approx(one.saving)) for one in shown.advice
    ]
    spent = {row["name"]: row["credits"] for row in shown.rows("warehouses")}
    assert all(
        0 < one.saving <= one.credits_now <= sum(map(spent.get, one.warehouses)) + 1e-9
        for one in shown.advice
    )

    charged, shares = Counter(), Counter()
    for entry in entries:
        charged[entry["dag_id"], entry["run_id"]] += entry["credits"]
    for (dag_id, run_id), credits in charged.items():
        its = page(dag_id=dag_id, run_id=run_id)
        [listed] = (row for row in page(dag_id=dag_id).rows("runs") if row["run_id"] == run_id)
        sums = [its.run.total.credits, sum(row["credits"] for row in its.rows("tries")), listed["credits"]]
        shares[dag_id] += sum(row["share"] for row in its.rows("tries"))
        assert sums == pytest.approx([credits] * 3)
        drawn = sum(
            length(getattr(lane, part)) for lane in its.run.lanes for part in ("statements", "idle", "tail")
        )
        assert drawn - its.run.paid_by_others == pytest.approx(
            (its.run.total - its.run.corrections).seconds, abs=1e-3
        )
    assert by_name(shown.rows("dags")) == shares


def test_a_check_that_wakes_a_large_does_not_rank_above_the_job_that_follows(ledger):
    start = TODAY - DAY + 3600
    run(
        ledger,
        [Task(start, 2, TaskKey("check", "r", "t")), Task(start + 5, 200, TaskKey("job", "r", "t"))],
        tail=600,
        size=8,
    )
    assert [(row["name"], round(row["billed_seconds"])) for row in page().rows("dags")] == [
        ("job", 797),
        ("check", 8),
    ]
    assert "Charged to budgets, where the first to run pays the tail 1.34 credits" in words(
        page(dag_id="check")
    )


def test_a_runs_page_and_its_report_show_the_same_parts_and_what_came_later(dex, ledger):
    dex.policy({"default_access": "write", "credit_price_usd": 3600})
    tasks = dex.run(
        """
        first, second = (Sql(task_id=name, sql="select system$wait(0.5)") for name in "ab")
        first >> second >> DexRunReportOperator(task_id="report")
        """,
        dag_id="d",
    )["tasks"]
    last = dex.entries(kind="settlement")[-1]
    correct(ledger, last["window_id"], 20)
    shown, report = page(dag_id="d", run_id=last["run_id"]), tasks["report"]["return_value"]
    assert {name: part["billed_seconds"] for name, part in report["parts"].items()} == pytest.approx(
        {
            "statements": shown.run.statements.seconds,
            "idle": shown.run.idle.seconds,
            "tail": 60,
            "corrections": 0,
        },
        abs=0.3,
    )
    in_xcoms = sum(tasks[name]["dex_ledger"]["dollars"] for name in "ab")
    assert shown.run.total.seconds - 20 == pytest.approx(in_xcoms, abs=0.01) == report["dollars"]
    assert "+ Later corrections $20.00" in words(shown)
    assert "These came after them: 0.0056 credits $20.00" in words(shown)


def test_days_are_kept_and_summed_again_and_outlast_a_prune(ledger_url):
    ledger, old = Ledger(ledger_url), TODAY - 70 * DAY
    run(ledger, [Task(old + n * DAY + 99, 40, TaskKey("d", f"r{n}", "t")) for n in (0, 2, 60)])

    def seconds():
        return sum(
            row["billed_seconds"] for row in Bill(ledger.database, time.time()).shares(0, None, ("task_id",))
        )

    assert seconds() == 300
    assert len(days.up_to_date(ledger.database, range(int(TODAY // DAY)), most=0)) == 3
    correct(ledger, ledger.entries()[0]["window_id"], 7)
    assert len(days.up_to_date(ledger.database, range(int(TODAY // DAY)), most=0)) == 2
    assert prune(ledger.database, old + 9 * DAY, time.time(), really=True).entries == 3
    assert seconds() == 307


def test_a_reader_that_may_not_write_gets_the_same_figures(ledger, monkeypatch):
    run(ledger, [Task(TODAY - n * DAY, 40) for n in (1, 2)])

    def refuse():
        raise DexRefusal("ledger_unreachable", "permission denied")

    monkeypatch.setattr(ledger.database, "transaction", refuse)
    assert page().total["billed_seconds"] == 200


def test_the_first_task_of_a_day_sums_the_day_before(dex, ledger):
    run(ledger, [Task(TODAY - DAY + 99, 40)])
    dex.run('Sql(task_id="t", sql="select system$wait(0.1)", access="write")')
    assert days.up_to_date(ledger.database, range(int(TODAY // DAY)), most=0) == {TODAY // DAY - 1}
