"""What changed against the period before, and the likely cause of a change, a jump or a stop."""

import csv
import io
import time
from dataclasses import replace
from decimal import Decimal

import pytest

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey, start_of
from airflow_dex.core.figures import periods
from airflow_dex.core.ledger.records import Entry
from airflow_dex.tools.demo.history import Task, run
from tests.support import planted
from tests.ui.support import User, csv_rows, markup, page, words

DAY = 86400
TODAY = time.time() // DAY * DAY
MONDAY = start_of("week", TODAY)


def daily(start, days, seconds=100, dag_id="d", **more):
    return [
        Task(at, seconds, TaskKey(dag_id, f"r{at:.0f}", "t", try_number=1), "model.p.m", **more)
        for at in (start + n * DAY + 3600 for n in range(days))
    ]


@pytest.mark.parametrize("cause", [*planted.CAUSES, *planted.NO_CAUSES])
def test_the_overview_names_a_planted_cause_first_and_no_other(ledger, cause):
    planted.plant(ledger, 0, cause)
    assert planted.is_right(cause, planted.named(ledger, 0))


def test_report_and_the_page_compare_last_week_with_the_one_before(dex, ledger, command):
    dex.policy({"credit_price_usd": 3})
    run(ledger, daily(MONDAY - 14 * DAY, 7) + daily(MONDAY - 7 * DAY, 7, 460, fingerprint="g"))
    run(ledger, daily(MONDAY - 14 * DAY, 14, dag_id="steady"), "OTHER")
    shown = page(period=periods.relative("last-week", time.time()))
    status, found = command("report", "--period", "last-week", "--compare", "--json")[:2]

    why = "Changed SQL: a try of model.p.m took 7 min 40 s, against 100 s."
    assert (status, found["summary"] in words(shown, "changes.html")) == (0, True)
    assert found["summary"].startswith("0.7 credits (112%) more was billed from ")
    assert [(row["name"], round(row["dollars_change"], 2), row["why"]) for row in found["rows"]] == [
        ("d", 2.1, why),
        ("model.p.m", 2.1, why),
        ("steady", 0, ""),
        ("model.p.m", 0, ""),
    ]
    assert why in command("report", "--period", "last-week", "--compare")[1]
    written = command("report", "--period", "last-week", "--compare", "--csv")[1]
    *lines, total = csv.DictReader(io.StringIO(written.removeprefix("\ufeff")))
    assert [*lines, total] == csv_rows(shown, "changes")
    assert (
        sum(Decimal(line["credits_change"]) for line in lines)
        == Decimal(total["credits_change"])
        == Decimal("0.7")
    )


def test_a_new_price_is_named(ledger):
    tasks = daily(MONDAY - 14 * DAY, 14)
    run(
        ledger,
        [
            replace(task, task_key=replace(task.task_key, price=3 if n < 7 else 6))
            for n, task in enumerate(tasks)
        ],
    )
    summary = page(period=periods.relative("last-week", time.time())).comparison.summary
    assert summary.endswith("The mean price of a credit went from $3.00 to $6.00.")


def test_a_period_before_the_ledger_began_is_no_measure(ledger):
    run(ledger, daily(MONDAY - 9 * DAY, 9))
    last, before = (page(period=periods.relative("last-week", time.time() - ago * DAY)) for ago in (0, 7))
    assert "The ledger begins only on" in last.comparison.summary
    assert before.comparison.summary.endswith("so there is nothing to compare with.")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (("--period", "2027-W54"), "a week, such as 2027-W02"),
        (("--period", "7d", "--since", "3d"), "not both"),
        (("--compare", "--by", "warehouse"), "Leave --by out"),
    ],
)
def test_report_refuses_what_it_cannot_compare(ledger, command, arguments, says):
    status, found = command("report", *arguments, "--json")[:2]
    assert (status, says in found["message"]) == (1, True)


def test_a_spike_stays_on_the_list_with_its_cause_after_usual_runs(ledger):
    run(ledger, daily(TODAY - 9 * DAY, 5, 10, bytes=10**9) + daily(TODAY - 4 * DAY, 1, 240, bytes=3 * 10**10))
    [lasting] = page().rows("jumps")
    run(ledger, daily(TODAY - 3 * DAY, 2, 10, bytes=10**9))
    [over] = page().rows("jumps")
    assert (lasting["is_over"], over["is_over"], over["run_id"]) == (False, True, lasting["run_id"])
    assert "24.0" in words(page(only="jumps"))
    assert "More bytes read: a try of model.p.m read 30 GB, against 1 GB." in words(page(), "jumps.html")
    assert page(period="2d").rows("jumps") == []


def test_a_watchers_model_has_its_history_and_links_on_its_consumers_page(dex, ledger):
    key = TaskKey("d", "r", "producer", try_number=1, node="model.p.m")
    shown = {"shown_by": "m_run"}
    with ledger.transaction(time.time()) as transaction:
        for n, seconds in enumerate((10, 10, 10, 10, 200)):
            at, detail = TODAY - (9 - n) * DAY, shown | {"busy": [(0, seconds)]}
            where = ("settlement", "success", replace(key, run_id=f"r{n}"), at, at, "A", "W", f"w{n}")
            transaction.append(
                Entry(*where, spend=Spend.of(seconds, 1), statement_seconds=seconds, detail=detail)
            )
        refused = replace(key, node="model.p.never")
        transaction.append(
            Entry("refusal", "refused", refused, at, at, code="x", detail={"shown_by": "never_run"})
        )
    consumer = page(dag_id="d", task_id="m_run")
    assert (len(consumer.rows("tries")), consumer.total["billed_seconds"]) == (5, pytest.approx(240))
    assert page(User(groups={"g": ["m_run"]}), dag_id="d", group="g").total == consumer.total
    assert len(page(dag_id="d", task_id="never_run").rows("refusals")) == 1
    assert "task_id=producer" not in "".join(
        markup(page(), f"{name}.html") for name in ("page", "jumps", "changes")
    )
    assert "task_id=m_run" in markup(page(), "jumps.html")


def test_a_run_that_has_spent_nothing_is_not_compared(dex, ledger):
    dex.policy(budget={"run_ceiling": 0})
    run(ledger, daily(TODAY - DAY, 1))
    key, detail = TaskKey("d", "r", "t", try_number=1), {"budget": "budget.run_ceiling"}
    ledger.record(Entry("refusal", "refused", key, TODAY, TODAY, code="budget_spent", detail=detail))
    assert "this run had spent nothing yet" in words(
        page(User(tasks={"t": "failed"}), dag_id="d", run_id="r")
    )


def test_a_card_names_what_grew(dex):
    def card_of(task_id, body):
        ran = dex.run(body, dag_id="d")
        return words(page(User(tasks={task_id: "failed"}), dag_id="d", run_id=ran["run_id"]))

    dex.policy({"default_access": "write"}, {"run_ceiling": "0.1 credits"})
    first = card_of(
        "new",
        'Sql(task_id="t", sql="select system$wait(0.2)") >> Sql(task_id="new", sql="select 1, system$wait(9)", budget=1)',
    )
    assert "No cause is known: it has no success in an earlier run to compare with." in first
    assert "Changed SQL: a try of t took" in card_of(
        "t", 'Sql(task_id="t", sql="select system$wait(9), 2 as b", budget=1)'
    )
    larger = card_of(
        "t", 'Sql(task_id="t", sql="select system$wait(0.2)", hook_params={"warehouse": "transforming_xl"})'
    )
    assert (
        "A larger warehouse: it was to run on TRANSFORMING_XL at 16 credits an hour, against 1 on" in larger
    )


@pytest.mark.parametrize(
    ("budget", "says"),
    [
        (
            "budget.run_ceiling",
            "This run's tasks have cost 200% more than in the run before. More retries: model.p.m was retried 2 times",
        ),
        (
            "budget.session_ceiling",
            "more than by the same point in the day before. More retries: d / model.p.m was retried 2 times",
        ),
    ],
)
def test_a_card_names_what_used_up_a_shared_budget(dex, ledger, budget, says):
    dex.policy(budget={"run_ceiling": 400, "session_ceiling": 400})
    key, at = TaskKey("d", "r", "t"), TODAY - DAY + 3600
    tries = [Task(at + 600 * n, 100, replace(key, try_number=n), "model.p.m") for n in (1, 2, 3)]
    run(ledger, daily(TODAY - 2 * DAY, 1) + tries)
    with ledger.transaction(time.time()) as transaction:
        refused = replace(key, task_id="next", try_number=1)
        transaction.append(
            Entry(
                "refusal",
                "refused",
                refused,
                at + 3000,
                at + 3000,
                code="budget_spent",
                detail={"budget": budget},
            )
        )
    assert says in words(page(User(tasks={"next": "failed"}), now=at + 3600, dag_id="d", run_id="r"))[:500]
