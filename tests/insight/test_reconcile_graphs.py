"""Serverless tasks and accelerated task graphs against the sandbox's metering."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.ledger import reach as stored_reach
from airflow_dex.hooks.snowflake import DexSnowflakeHook
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import parameters_of
from airflow_dex.operators.inside import DexExecuteTaskOperator
from airflow_dex.sandbox import history as views
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.demo import history
from airflow_dex.tools.reports.metering import Reconciliation
from airflow_dex.tools.reports.ours import ChargedWindow
from airflow_dex.tools.reports.task_graphs import GraphHistory
from tests.sql_api.by_hand import Tries
from tests.support.deployment import XS

HOUR = 3600
OLD = (time.time() // HOUR - 12) * HOUR
NAME = "SERVERLESS:ANALYTICS.PUBLIC.ROOT"
APPLY = ("reconcile", "--confirm", "--budget", 300, "--apply")
MEDIUM = 4 * 0.9
"""What the sandbox's serverless tasks cost an hour by default. The gate charges 32."""


@pytest.fixture
def account(dex):
    """The role has only the one grant that the manual asks for `reconcile`."""
    for feature in ("reconcile", "task_graph", "serverless"):
        dex.grant(feature)
    dex.policy(budget={"ceiling": 900})
    [(region, name)] = dex.admin("select current_region(), current_account()")
    return f"{region}.{name}"


@pytest.fixture
def past(dex, account):
    dex.admin(
        "create task root as select 1",
        "create task child after root as select 2",
        f"create task last warehouse = {XS} after child as select 3",
    )

    def add(start, seconds, scheduled_from="EXECUTE TASK", *, charged_at=32):
        """Add a graph run. With `charged_at` 0, the ledger knows nothing of it."""
        dex.sandbox.add_task_history("root", start + 1, seconds, scheduled_from)
        if charged_at:
            task = history.Task(start, sum(seconds.values()))
            history.run(settings.ledger(), [task], NAME, 0, charged_at, account)

    return add


def charges(dex):
    """Each serverless window's charge, in X-Small seconds."""
    found = {}
    for entry in dex.entries(warehouse=NAME):
        found[entry["window_id"]] = found.get(entry["window_id"], 0) + entry["credits"] * HOUR
    return pytest.approx(list(found.values()), abs=0.1)


def reconcile(**changes):
    gate_context, hook = GateContext(), DexSnowflakeHook(access="read")
    try:
        plan = Reconciliation.plan(ToolContext(gate_context, "snowflake_default", parameters_of(hook)), 7)
        return replace(plan, **changes).run(hook.get_conn, 0.02, apply=True)["warehouses"]
    finally:
        gate_context.close()


def test_serverless_tasks_are_corrected_to_their_metering_once(dex, past, command):
    past(OLD + 100, {"ROOT": 60, "CHILD": 40, "LAST": 500})
    past(OLD + 3500, {"ROOT": 300})  # In the same hour, and across its end.
    past(OLD + 3 * HOUR, {"ROOT": 900}, "SCHEDULE", charged_at=0)
    past(OLD + 4 * HOUR + 100, {"ROOT": 900}, charged_at=0)
    past(time.time() - 3.2 * HOUR, {"ROOT": 1800})  # The view has only its first part.

    status, result = command(*APPLY[:-1], "--json")
    found = result["warehouses"][NAME]
    assert (status, found["metered"] * HOUR, found["ledger"] * HOUR) == pytest.approx(
        (0, 400 * MEDIUM, 900 * 32)
    )
    assert dex.entries(kind="correction", code="reconciled") == []

    for _ in range(2):
        assert command(*APPLY)[0] == 0
    assert charges(dex) == [100 * MEDIUM, 300 * MEDIUM, 1800 * 32]
    assert [entry["dag_id"] for entry in dex.entries(warehouse=NAME, code="reconciled")] == ["dag", "dag"]
    assert NAME not in reconcile(since=int(OLD + HOUR))


def test_other_peoples_runs_never_raise_a_charge_and_prove_only_an_upper_bound(dex, past):
    for hour, theirs, how in ((0, 3000, "SCHEDULE"), (1, 3000, "EXECUTE TASK"), (2, 50, "TRIGGER")):
        past(OLD + hour * HOUR + 100, {"ROOT": 100})
        past(OLD + hour * HOUR + 500, {"ROOT": theirs}, how, charged_at=0)
    found = reconcile()[NAME]
    assert charges(dex) == [3200, 3200, 150 * MEDIUM]
    assert (found["ok"], found["others"] * HOUR) == (True, pytest.approx(2 * (3100 * MEDIUM - 3200)))


def test_too_low_a_charge_fails_until_it_is_booked(dex, past, command):
    past(OLD + 100, {"ROOT": 100}, charged_at=1)
    status, result = command(*APPLY[:-1], "--json")
    assert (status, result["warehouses"][NAME]["error"] * HOUR) == pytest.approx((1, 100 * MEDIUM - 100))
    assert (command(*APPLY)[0], charges(dex)) == (0, [100 * MEDIUM])


def test_an_expired_window_is_lowered_only_if_its_run_is_found(dex, past, account, command):
    ledger, pricing = settings.ledger(), Pricing(32, 0)
    for at in (OLD + 100, OLD + 2 * HOUR):
        window = Window(str(at), TaskKey("dag"), account, NAME, at, at + 1000, pricing)
        ledger.reserve(WindowRequest(window, at), WarehouseSnapshot(at, pricing, up=True, resumed_on=OLD))
        ledger.expire({window.id: window.deadline}, window.deadline, "deadline_passed")
    past(OLD + 100, {"ROOT": 100}, charged_at=0)
    past(OLD + 2 * HOUR, {"ROOT": 100}, "SCHEDULE", charged_at=0)
    assert f"{NAME}: 1 window(s) have no metering" in command(*APPLY)[1]
    assert charges(dex) == [100 * MEDIUM, 32000]


def test_a_window_before_the_compared_hours_still_has_its_part_of_a_period(dex, past):
    past(OLD + HOUR - 100, {"ROOT": 300})
    past(OLD + HOUR + 900, {"ROOT": 100})
    reconcile(since=int(OLD + HOUR))
    assert charges(dex) == [300 * 32, 100 * MEDIUM]


def test_the_operators_run_is_found_with_its_acceleration_once_the_views_have_it(dex, account, monkeypatch):
    dex.admin(
        f"alter warehouse {XS} set enable_query_acceleration = true",
        "create task root user_task_timeout_ms = 20000 as select system$wait(0.2)",
        f"create task child warehouse = {XS} after root as select 'ours'",
        "alter task child resume",
        f"create task alone warehouse = {XS} user_task_timeout_ms = 20000 as select 'ours too'",
        f"create task theirs warehouse = {XS} as select 'theirs'",
        "execute task theirs",
    )
    for root in ("root", "alone"):
        Tries(DexExecuteTaskOperator, root_task=root, poll_interval=0.3).execute()
    for sql, credits in (("select 'ours'", 1), ("select 'ours too'", 2), ("select 'theirs'", 4)):
        [run] = [each for each in dex.sandbox.statements() if each.sql == sql]
        dex.sandbox.add_history(XS, run.started, 0, acceleration=credits, query_id=run.query_id)
    [charged], later = dex.entries(warehouse=NAME), int(time.time() // HOUR + 2) * HOUR
    hours = {"since": later - 4 * HOUR, "until": later}
    assert (reconcile(**hours)[NAME]["unproved"], dex.entries(warehouse=NAME)) == (1, [charged])

    for view, (header, rows, _) in views._VIEWS.items():  # The hours pass.
        monkeypatch.setitem(views._VIEWS, view, (header, rows, 0))
    assert reconcile(**hours)[XS]["acceleration"] == 1
    assert charges(dex) == [dex.sandbox.serverless_credits() * HOUR]
    assert 0 < dex.sandbox.serverless_credits() < charged["credits"] / 8
    dex.grant("reconcile_shared")
    assert reconcile(**hours)[XS]["acceleration"] == 3
    [reached] = stored_reach.read(settings.ledger().database)
    assert reached.gated_seconds == reached.seconds


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def run(start, end, how="EXECUTE_TASK", *, group="a", task="ROOT", first=100):
    return ("ANALYTICS", "PUBLIC", task, group, how, first * 1000, moment(start), moment(end), "id")


def row(start, end, credits, task="ROOT", schema="PUBLIC"):
    return ("ANALYTICS", schema, task, moment(start), moment(end), str(credits))


OURS, THEIRS = run(101, 150), run(901, 950, "SCHEDULE", group="b", first=900)


@pytest.mark.parametrize(
    ("runs", "rows", "cost"),
    [
        pytest.param([OURS, THEIRS], [row(0, 3600, 3)], (0, 3), id="a row for each hour"),
        pytest.param([OURS, THEIRS], [row(101, 150, 1), row(901, 950, 2)], (1, 1), id="a row for each run"),
        pytest.param([OURS], [row(60, 120, 1), row(120, 180, 2)], (3, 3), id="a row for each minute"),
        pytest.param([OURS], [row(0, 3600, 1), row(0, 3600, 2, schema="B")], (1, 1), id="a namesake"),
        pytest.param([OURS], [row(0, 7200, 1)], None, id="a period that is not complete"),
        pytest.param(None, [row(0, 3600, 1)], None, id="no access to the runs"),
        pytest.param([OURS], None, None, id="no access to the metering"),
        pytest.param(
            [OURS, run(150, 190, task="CHILD")],
            [row(0, 3600, 1), row(-3600, 0, 1, "CHILD")],
            None,
            id="a serverless child's row is late",
        ),
        pytest.param([OURS, run(150, 3700, task="CHILD")], [row(0, 3600, 1)], None, id="a child ran on"),
        pytest.param(
            [
                OURS,
                run(160, 190, "AUTOMATIC RETRY"),
                run(900, 950, "MANUAL RETRY"),
                run(960, 990, "AUTOMATIC RETRY"),
            ],
            [row(101, 150, 1), row(160, 190, 2), row(900, 950, 4), row(960, 990, 8)],
            (3, 3),
            id="retries",
        ),
        pytest.param(
            [OURS, run(151, 190, group="b", first=101)],
            [row(0, 3600, 3)],
            (0, 3),
            id="either run may be ours",
        ),
    ],
)
def test_what_the_views_prove_of_a_window_from_100_s_to_200_s(runs, rows, cost):
    graphs = GraphHistory.of({"task_runs": runs, "serverless": rows}, {"w": ChargedWindow(NAME, 100, 200)})
    assert graphs.costs(["w"], complete_until=3600).get("w") == (cost and pytest.approx(cost))
