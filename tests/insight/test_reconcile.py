"""The ledger against the sandbox's metering of old hours."""

import itertools
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window, WindowUsage
from airflow_dex.core.figures.uses import Use
from airflow_dex.core.ledger.records import Settlement
from airflow_dex.core.snowflake.tags import query_tag
from airflow_dex.hooks.snowflake import DexSnowflakeHook
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import parameters_of
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.demo import history
from airflow_dex.tools.reports.metering import Reconciliation
from airflow_dex.tools.reports.pruning import prune
from airflow_dex.tools.reports.reconcile import Queries, compare
from tests.support.deployment import XL, XS
from tests.support.windows import day
from tests.ui.support import page, words

HOUR = 3600
OLD = (time.time() // HOUR - 12) * HOUR
PAID = ("reconcile", "--confirm", "--budget", 300)


@pytest.fixture
def past(dex):
    dex.grant("reconcile")
    dex.grant("reconcile_shared")
    dex.policy(budget={"ceiling": 900})
    [(region, name)] = dex.admin("select current_region(), current_account()")

    sessions = itertools.count(100)

    def add(start, seconds, *, tagged=True, charged=None, tail=60, warehouse=XS, acceleration=None):
        """`charged` is how long the ledger takes it to have run. With 0, it is some other ledger's."""
        tag, session = query_tag(TaskKey("d")) if tagged else "", next(sessions)
        dex.sandbox.add_history(
            warehouse, start, seconds, query_tag=tag, acceleration=acceleration, session_id=session
        )
        if tagged and charged != 0:
            task = history.Task(start, charged or seconds, sessions=(session,))
            history.run(settings.ledger(), [task], warehouse, tail, 16 if warehouse == XL else 1, add.account)

    add.account = f"{region}.{name}"
    return add


def reconcile(**options):
    gate_context = GateContext()
    hook = DexSnowflakeHook(access="read")
    try:
        context = ToolContext(gate_context, "snowflake_default", parameters_of(hook))
        return Reconciliation.plan(context, 7).run(hook.get_conn, 0.02, **options)
    finally:
        gate_context.close()


def seconds(result):
    return [round(result["warehouses"][XS][key] * HOUR) for key in ("metered", "ledger", "others", "error")]


def test_other_peoples_use_is_not_our_error_and_the_query_is_gated(dex, past, command):
    dex.grant("reconcile_clients")
    past(OLD + 3550, 100)  # Across an hour's end.
    past(OLD + HOUR + 900, 200, tagged=False)
    past(OLD + 4 * HOUR, 20, tagged=False)
    past(time.time() - 2.5 * HOUR, 500)  # Too recent to be complete.
    assert command("reconcile", "--json")[1]["code"] == "confirmation_needed"
    assert dex.sent("account_usage") == []

    status, result = command(*PAID, "--json")
    assert (status, seconds(result)) == (0, [500, 160, 340, 0])
    assert [round(hour["ledger"] * HOUR) for hour in result["warehouses"][XS]["hours"]] == [50, 110, 0]
    assert {s.query_id for s in dex.sent("account_usage")} == set(dex.entries()[-1]["detail"]["query_ids"])
    assert all(0 < s.timeout <= 300 for s in dex.sent("account_usage"))
    assert "Other people" in command(*PAID)[1]


@pytest.mark.parametrize(("charged", "figures"), [(100, [560, 160, 0, 400]), (900, [560, 960, 0, -400])])
def test_a_wrong_ledger_fails(past, command, charged, figures):
    past(OLD, 500, charged=charged)
    status, result = command(*PAID, "--json")
    assert (status, seconds(result)) == (1, figures)


def booked(dex, code="reconciled"):
    return dex.entries(kind="correction", code=code)


def test_another_ledgers_work_is_not_booked(dex, past):
    past(OLD, 40)
    past(OLD + 50, 300, charged=0)  # In our tail.
    past(OLD + HOUR, 40)
    past(OLD + HOUR + 900, 1, charged=0)  # As short as a free statement.
    past(OLD + 3 * HOUR, 500, charged=0, acceleration=2)
    past(OLD + 5 * HOUR, 1, charged=0)
    result = reconcile(apply=True)
    assert (result["ok"], seconds(result)) == (True, [1192, 200, 992, 0])
    assert booked(dex) + booked(dex, "query_acceleration") == []


@pytest.mark.parametrize("tag", ["", query_tag(TaskKey("d"))], ids=["untagged", "tagged"])
def test_free_statements_explain_no_uptime_and_share_no_hour(dex, past, tag):
    """The gate's own session sends some before and after each window, and no entry lists that session."""
    for start in range(int(OLD) + 100, int(OLD) + 3000, 600):
        past(start, 210, charged=140)
        for offset, seconds_taken in ((-2, 0.1), (100, 6), (205, 0.1)):
            dex.sandbox.add_history(
                XS, start + offset, seconds_taken, query_tag=tag, session_id=start, free=True
            )
    result = reconcile()
    assert (result["ok"], seconds(result)) == (False, [1350, 1000, 0, 350])
    assert seconds(reconcile(apply=True)) == [1350, 1350, 0, 0]


def test_a_short_query_of_another_ledger_shares_the_hour(dex, past):
    past(OLD, 200, charged=40)
    past(OLD + 900, 1, charged=0)
    reconcile(apply=True)
    assert booked(dex) == []


OURS = [(100, 140)]


@pytest.mark.parametrize(
    ("metered", "queries", "others", "proven"),
    [
        pytest.param(1000, Queries(OURS, [(2000, 2010)]), 100, 0, id="a visitor explains only a part"),
        pytest.param(120, None, 0, 20, id="unseen, and a late suspend explains it"),
        pytest.param(200, None, 0, 0, id="unseen, and a late suspend does not"),
        pytest.param(70, None, 0, -30, id="unseen, and overcharged"),
        pytest.param(120, Queries(OURS), 0, 20, id="alone, with a late suspend"),
        pytest.param(500, Queries(OURS), 0, 400, id="alone, with a wrong rate"),
    ],
)
def test_what_is_proved_ours_in_an_hour_that_was_charged_100_s(metered, queries, others, proven):
    use = Use(
        100, "w", "A", "W", "d", "r", "t", "", busy=OURS, tail=60, gate_seconds=100, gate_credits=100 / HOUR
    )
    [hour] = compare([use], {0: metered / HOUR}, queries, (0, HOUR)).values()
    assert (hour.others * HOUR, hour.proven_error * HOUR) == pytest.approx((others, proven))


def test_uptime_that_no_query_explains_is_not_ours():
    [hour] = compare([], {0: 1.0}, Queries(), (0, HOUR)).values()
    assert (hour.others, hour.proven_error) == (1, 0)


@pytest.mark.parametrize("charged", [100, 900])
def test_apply_books_our_error_once(dex_on_each_ledger, past, command, charged):
    dex = dex_on_each_ledger
    past(OLD + 3520, 500, charged=charged)  # Across an hour's end.
    past(OLD + 3 * HOUR, 200, tagged=False)
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: reconcile(apply=True), range(3)))
    assert sum(result["warehouses"][XS]["booked"] for result in results) * HOUR == pytest.approx(
        500 - charged, abs=0.1
    )
    once = booked(dex)

    status, result = command(*PAID, "--apply", "--json")
    assert (status, seconds(result), result["warehouses"][XS]["booked"]) == (0, [820, 560, 260, 0], 0)
    assert booked(dex) == once
    assert {entry["dag_id"] for entry in once} == {"dag"}
    assert sum(entry["billed_seconds"] for entry in dex.entries(dag_id="dag")) == pytest.approx(560, abs=0.1)
    [status] = settings.ledger().statuses([day(1e6, OLD)], time.time())
    same_day = [e for e in dex.entries() if e["opened_at"] // 86400 == OLD // 86400]
    assert status.charged.seconds == pytest.approx(sum(entry["billed_seconds"] for entry in same_day))
    assert seconds(command(*PAID, "--json")[1]) == [820, 560, 260, 0]


def test_the_ledger_converges_on_the_suspend_checks_that_nobody_saw(dex, past, command):
    dex.sandbox.reset(auto_suspend=600, suspend_check=30)
    for run in range(24):
        past(OLD + run * 907, 2, tail=600)
    before = command(*PAID[:-1], 900, "--json")[1]["warehouses"][XS]
    assert before["error"] * HOUR > 24 * 5
    after = command(*PAID[:-1], 900, "--apply", "--json")[1]["warehouses"][XS]
    assert [hour["error"] for hour in after["hours"]] == pytest.approx([0] * len(after["hours"]), abs=2e-6)
    assert sum(entry["credits"] for entry in dex.entries(dag_id="dag")) == pytest.approx(
        after["metered"], abs=1e-4
    )


def test_an_hour_past_a_querys_window_is_booked_to_no_dag_and_reports_still_sum_up(dex, past, command):
    past(OLD + HOUR - 200, 700, charged=40)
    assert command(*PAID, "--apply")[0] == 0
    assert [(entry["dag_id"], round(entry["billed_seconds"])) for entry in booked(dex)] == [
        ("dag", 100),
        ("", 560),
    ]
    assert seconds(command(*PAID, "--apply", "--json")[1]) == [760, 760, 0, 0]
    rows = command("report", "--json")[1]["rows"]
    assert sum(row["credits"] for row in rows) == pytest.approx(sum(e["credits"] for e in dex.entries()))


def test_an_hour_with_an_open_window_or_pruned_entries_is_not_booked(dex, past, command, ledger):
    long_ago = OLD - 70 * 86400
    for start in (long_ago, long_ago + 86400, OLD):
        past(start, 500, warehouse=XL if start == long_ago else XS)
    prune(ledger.database, OLD - 60 * 86400, time.time(), really=True)
    past(OLD + HOUR, 500, charged=100)
    window = Window("open", TaskKey("dag"), past.account, XS, OLD + HOUR, time.time() + HOUR, Pricing(1, 60))
    ledger.reserve(
        WindowRequest(window, window.opened), WarehouseSnapshot(window.opened, window.pricing, up=False)
    )
    command(*PAID, "--apply", "--days", 90)
    assert booked(dex) == []


def test_our_query_acceleration_is_booked_once_as_credits(dex, past, command):
    past(OLD, 40, acceleration=1.5)
    past(OLD + 2 * HOUR, 40, acceleration=9, tagged=False)
    assert command(*PAID, "--json")[1]["warehouses"][XS]["acceleration"] == 1.5
    assert booked(dex, "query_acceleration") == []
    for _ in range(2):
        status, result = command(*PAID, "--apply", "--json")
    assert (status, seconds(result)) == (0, [200, 100, 100, 0])
    assert [(e["dag_id"], e["billed_seconds"], e["credits"]) for e in booked(dex, "query_acceleration")] == [
        ("dag", 0, 1.5)
    ]


def test_with_no_complete_hour_nothing_is_spent(dex, command):
    assert "No hour" in command("reconcile")[1]
    assert dex.state() == "SUSPENDED"


def test_the_operator_fails_on_an_error_and_keeps_its_figures(dex, past):
    past(OLD, 500, charged=400)
    tasks = dex.run("""
        from airflow_dex.operators.reconcile import DexReconcileOperator
        before = [DexReconcileOperator(task_id="strict"), DexReconcileOperator(task_id="lax", tolerance=0.5)]
        before >> DexReconcileOperator(task_id="mend", apply=True, trigger_rule="all_done")
        DexReconcileOperator(task_id="poor", budget=0)
    """)["tasks"]
    assert {name: (task["state"], task["dex_ledger"]["code"]) for name, task in tasks.items()} == {
        "strict": ("failed", "verify_failed"),
        "lax": ("success", None),
        "mend": ("success", None),
        "poor": ("failed", "budget_too_small"),
    }
    assert (
        seconds(tasks["strict"]["return_value"])
        == seconds(tasks["lax"]["return_value"])
        == [560, 460, 0, 100]
    )
    assert seconds(tasks["mend"]["return_value"]) == [560, 560, 0, 0]


@pytest.mark.parametrize("argument", [{"apply": "false"}, {"days": "7"}, {"tolerance": None}])
def test_an_argument_of_the_wrong_type_fails_the_dags_import(argument):
    from airflow_dex.operators.reconcile import DexReconcileOperator

    with pytest.raises(ValueError, match=f"{next(iter(argument))} is "):
        DexReconcileOperator(task_id="t", **argument)


@pytest.mark.parametrize("is_batch", [False, True])
def test_our_work_is_found_by_session_and_query_id_whatever_its_tag(dex, past, is_batch):
    ledger, add = settings.ledger(), dex.sandbox.add_history
    for at, ours in ((OLD, {"sessions": (11,)}), (OLD + HOUR, {})):
        window = Window(str(at), TaskKey("d"), past.account, XS, at, at + 200, Pricing(1, 60), **ours)
        window = ledger.reserve(
            WindowRequest(window, at), WarehouseSnapshot(at, window.pricing, up=False)
        ).window
        after = WarehouseSnapshot(at + 100, window.pricing, up=True, resumed_on=at)
        usage = WindowUsage(((at, at + 100),), after=after)
        ledger.settle(Settlement(window, usage, detail={"query_ids": [] if ours else ["handle"]}), at + 100)
    add(XS, OLD, 300, query_tag="finance_daily", session_id=11)
    add(XS, OLD + HOUR, 0, session_id=12, free=True)
    if is_batch:  # The ledger knows only the batch's id, and the batch itself uses no warehouse.
        add(XS, OLD + HOUR, 300, session_id=12, query_id="handle", free=True)
    ids = {"root_query_id" if is_batch else "query_id": "handle"}
    add(XS, OLD + HOUR, 10, query_tag='{"app":"dbt"}', session_id=12, acceleration=0.5, **ids)
    add(XS, OLD + HOUR + 10, 290, query_tag='{"app":"dbt"}', session_id=12)
    add(XS, OLD + 2 * HOUR, 40, query_tag="finance_daily", session_id=13, acceleration=7)

    result = reconcile()
    assert seconds(result) == [820, 320, 100, 400]
    assert result["warehouses"][XS]["acceleration"] == 0.5


def test_it_says_what_went_through_the_gate_and_lists_the_rest(dex, past, command):
    past(OLD, 300)
    add = partial(dex.sandbox.add_history, XL, driver="JDBC 3.20.0")
    add(OLD + HOUR, 60, session_id=1, query_tag="<b>mine</b>")
    add(OLD + 2 * HOUR, 40, session_id=2, query_tag="<b>mine</b>")
    add(OLD + 2 * HOUR, 999, session_id=2, free=True)
    add(OLD + 3 * HOUR, 100, session_id=3, user="POD")

    def reach(*more):
        return command(*PAID, "--json", *more)[1]["reach"]

    found = reach()
    [rest] = found["ungated"]
    assert (found["gated_share"], found["saw_clients"], len(found["users"])) == (0.75, False, 1)
    assert list(rest.values())[1:] == ["", "<b>mine</b>", XL, 100, 2]
    assert re.search(r"Through the gate, of our users' statement time from .* 75%", words(page()))

    dex.grant("reconcile_clients")
    assert reach("--user", "pod")["gated_share"] == 0.6
    assert re.search(
        r"75% of 6 min 40 s .* went through the gate.*JDBC 3.20.0 +<b>mine</b>", command(*PAID)[1], re.DOTALL
    )
