"""The switch lifts the budgets and the ledger's refusals, and nothing else."""

import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from airflow_dex.core.gate import window
from airflow_dex.core.policy import switch
from airflow_dex.core.policy.model import SwitchSection
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.deployment import switching
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.integration.task.logins import parameters_of
from airflow_dex.integration.task.options import WRITE
from tests.support.dbt_project import dbt_dag, model
from tests.support.deployment import XL, XS
from tests.support.diary import notifier, told
from tests.support.manual import examples, text
from tests.support.postgres import Postgres
from tests.support.programs import until

OFF = ("mode", "observe", "--for", "2h", "--why", "It must run")
API = "from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator as Api\n"


def codes(run):
    return {name: task["dex_ledger"]["code"] for name, task in run["tasks"].items()}


def cursor_of(dex, task):
    return task.connect("snowflake_default", parameters_of(dex.hook()), WRITE).cursor()


def test_it_lifts_the_budgets_of_its_dags_and_keeps_the_rules(dex, airflow_variables, command):
    dex.policy({"other_warehouses": [], "default_access": "write"}, {"ceiling": 1, "session_ceiling": 0})
    dex.connection(warehouse=XL)
    assert "switched the budgets off for the DAGs in_*" in command(*OFF, "--dags", "in_*")[1]
    body = f"""{API}
Sql(task_id="long", sql="select system$wait(2)")
Api(task_id="api", sql="select system$wait(2)", poll_interval=0.2)
Api(task_id="deferred", sql="select system$wait(2)", poll_interval=0.2, deferrable=True)
Sql(task_id="writes", sql="create table t (a int)", access="read")
Sql(task_id="unlisted", sql="select system$wait(1)", hook_params={{"warehouse": "{XL}"}})
"""
    run = dex.run(body, dag_id="in_scope")
    assert codes(run) == dict.fromkeys(["long", "api", "deferred"]) | {
        "writes": "not_read_only",
        "unlisted": "warehouse_not_listed",
    }
    assert "The budgets were switched off by" in run["tasks"]["long"]["dex_summary"]
    assert {(each.warehouse, each.error_code) for each in dex.sent("wait(2)")} == {(XS, None)}
    dex.assert_ledger_equals_meter()
    assert codes(dex.run('Sql(task_id="t", sql="select system$wait(1)")')) == {"t": "budget_spent"}
    command("mode", "enforce")
    assert codes(dex.run('Sql(task_id="t", sql="select system$wait(1)")', dag_id="in_time")) == {
        "t": "budget_spent"
    }


def test_with_the_ledger_down_each_kind_of_work_runs_and_is_charged_later(dex, airflow_variables, command):
    dex.policy({"default_access": "write", "reuse_unchanged": True})
    dex.grant("task_graph")
    dex.admin(f"create task root warehouse = {XS} as select system$wait(0.1)")
    body = f"""{API}
from airflow_dex.operators.inside import DexExecuteTaskOperator
@task(retries=1)
def retried(ti):
    DexSnowflakeHook().run("select system$wait(0.1)")
    assert ti.try_number == 2
retried()
Api(task_id="api", sql="select system$wait(0.5)", poll_interval=0.2, deferrable=True)
DexExecuteTaskOperator(task_id="graph", root_task="root", poll_interval=0.3)
{dbt_dag(dex, {"models/m.sql": model()}, manifest=True)}
"""
    with Postgres() as server:
        dex.use_ledger(server.new_database())
        server.stop()
        assert command(*OFF)[0] == 0
        run = dex.run(body)
        assert {
            name: task["dex_summary"] for name, task in run["tasks"].items() if task["state"] != "success"
        } == {}
        server.start()
        command("mode", "enforce")
        assert codes(dex.run('Sql(task_id="t", sql="select system$wait(0.1)")')) == {"t": None}
        assert [(each["code"], each["detail"]["why"]) for each in dex.entries(kind="switch")] == [
            ("off", "It must run"),
            ("on", "It must run"),
        ]
        assert {each["task_id"] for each in dex.entries(kind="settlement", status="success")} >= run[
            "tasks"
        ].keys()
        dex.assert_ledger_equals_meter()


def test_a_task_that_is_under_way_reads_it_before_a_refusal_and_then_finishes_under_it(
    dex, published, command
):
    dex.policy(budget={"ceiling": 2})
    published.publish()
    cursor = cursor_of(dex, published.task())
    with pytest.raises(DexRefusal, match="killed_at_budget"):
        cursor.execute("select system$wait(3)")
    command(*OFF)
    cursor.execute("select system$wait(2.5)")
    command("mode", "enforce")
    cursor.execute("select system$wait(0.1)")
    assert [
        each.error_code for each in dex.sent("system$wait") if "2.5" in each.sql or "0.1" in each.sql
    ] == [None, None]


@pytest.mark.parametrize("airflow", ["says_off", "says_nothing", "is_silent"])
def test_the_watchdog_reads_it_before_a_cancel_and_never_waits_long(
    dex, published, command, monkeypatch, airflow
):
    monkeypatch.setattr(window, "RENEW_EVERY", 1)
    published.publish(), published.round()
    cursor, ended = cursor_of(dex, task := published.task()), threading.Event()

    def lower():
        until(lambda: dex.sent("wait(8)"))
        if airflow == "is_silent":
            monkeypatch.setattr(task.live, "switch_for", lambda *_: ended.wait(60))
        elif airflow == "says_off":
            switching.turn_off(LivePolicy().in_force(), "1h", "why", "who", [])
        dex.policy(budget={"session_ceiling": 1})
        published.publish(), published.round()

    (lowering := threading.Thread(target=lower)).start()
    try:
        cursor.execute("select system$wait(8)")
    except DexRefusal as refusal:
        assert refusal.code == "killed_at_budget"
    ended.set(), lowering.join()
    assert [each.error_code for each in dex.sent("wait(8)")] == [None if airflow == "says_off" else 604]


def test_a_policy_can_forbid_or_shorten_it(dex, published, airflow_variables, command):
    dex.policy_file.write_text(examples("docs/how-to/emergency.md", "yaml")[0])
    published.publish()
    assert (
        "lasts from a minute to 4 h"
        in command("mode", "observe", "--for", "5h", "--why", "w", "--json")[1]["message"]
    )
    assert (
        "The policy keeps the budgets on for [dags: backfill_*]."
        in command(*OFF, "--dags", "sales,backfill_1")[1]
    )
    assert [published.task(name).is_switched_off() for name in ("sales", "backfill_1")] == [True, False]
    dex.policy(overrides=[{"tags": "x", "switch": {"longest": "1h"}}])
    published.publish()
    assert "For [tags: x], the policy ends it after 1 h." in command("mode")[1]
    dex.policy(switch={"allowed": False}, overrides=[{"dags": "sales", "switch": {"allowed": True}}])
    published.publish()
    assert (command(*OFF, "--json")[1]["code"], published.task("sales").is_switched_off()) == (
        "not_allowed",
        False,
    )


def test_one_that_is_typed_by_hand_is_dated_announced_and_recorded_once(
    dex, published, airflow_variables, monkeypatch
):
    diary = dex.folder / "diary"
    dex.policy(alerts={"notify": [notifier(diary)]})
    in_force = published.publish()
    typed = text("docs/how-to/emergency.md").partition("with the value `")[2].partition("`")[0]
    airflow_variables.change("dex_switch", "", lambda _: typed)
    assert "is not on until a DAG processor dates it" in switching.described(in_force)[0]
    switching.date(in_force)
    assert published.task().is_switched_off()
    published.round(), published.round()
    later = time.time() + 7201
    monkeypatch.setattr(time, "time", lambda: later)
    assert not published.task().is_switched_off()
    published.round(), published.round()
    on, off = (each["message"] for each in told(diary, "switch"))
    assert (on.startswith("your name switched the budgets off for every DAG"), off[:24]) == (
        True,
        "The budgets are on again",
    )
    assert ([each["code"] for each in dex.entries(kind="switch")], airflow_variables.read("dex_switch")) == (
        ["off", "on"],
        None,
    )


def test_one_that_cannot_be_read_is_told_as_that_and_stops_no_gauge(dex, published, airflow_variables):
    dex.policy(alerts={"notify": [notifier(diary := dex.folder / "diary")]})
    published.publish()
    airflow_variables.change("dex_switch", "", lambda _: "observe")
    assert list(published.round()) == ["dex.budget_used_percent.session_ceiling"]
    assert [each["event"] for each in told(diary)] == ["policy"]


def test_its_end_names_who_ended_it(dex, airflow_variables, command):
    dex.policy(alerts={"notify": [notifier(diary := dex.folder / "diary")]})
    in_force = LivePolicy().in_force()
    switching.turn_off(in_force, "1h", "why", "first", []), switching.turn_on([], "second")
    switching.catch_up_alone(in_force)
    assert "since second ended the switch" in told(diary)[-1]["message"]
    listed = command("ledger", "list", "--kind", "switch")[1]
    assert ("budgets off for *, by first" in listed, "budgets on for *, by second" in listed) == (True, True)

    for dags in (["orders"], []):
        switching.turn_off(in_force, "1h", "why", "first", dags)
    switching.turn_on(["*"], "second"), switching.catch_up_alone(in_force)
    assert (
        "not every one is. first switched the budgets off for the DAGs orders" in told(diary)[-1]["message"]
    )


@pytest.mark.parametrize(
    ("typed", "outcome"),
    [
        ("until: SOON\r\nwhy: outage\r\n", True),
        ('\ufeff{"until": "SOON", "why": "x", "dags": "d"}', True),
        ('[{"until": "SOON+00:00", "why": "x"}]', True),
        ('{"until": "2099-01-01", "why": "never ends"}', False),
        ('{"until": "2020-01-01T00:00", "why": "x"}', False),
        ('{"until": "SOON", "why": "\\ud83d\\udd25"}', True),
        ('{"for": "1d", "why": "x"}', "not a time. Write one number and its unit"),
        ("", False),
        ("observe", "Write it as"),
        ('{"why": "x"}', "needs `for`"),
        ('{"for": "2h"}', "why: Field required"),
        ('{"for": "2h", "why": "x", "dag": "d"}', "dag: Extra"),
        ("{\u201cfor\u201d: \u201c2h\u201d, \u201cwhy\u201d: \u201cx\u201d}", "Write it as"),
        ("[" * 100_000, "Write it as"),
    ],
)
def test_what_people_type(typed, outcome):
    typed = typed.replace("SOON", f"{datetime.now(UTC) + timedelta(hours=1):%Y-%m-%dT%H:%M}")
    if isinstance(outcome, str):
        with pytest.raises(DexRefusal, match=outcome):
            switch.read(typed)
    else:
        assert any(each.is_on(time.time(), SwitchSection()) for each in switch.read(typed)) is outcome


def test_a_stop_still_cancels_a_statement_that_has_no_budget(dex, published, command):
    published.publish()
    command(*OFF)
    cursor = cursor_of(dex, task := published.task())
    threading.Thread(target=lambda: until(lambda: dex.sent("wait(90)")) and task.gate.stop()).start()
    with pytest.raises(DexRefusal, match="stopped"):
        cursor.execute("select system$wait(90)")
    assert ([each.error_code for each in dex.sent("wait(90)")], settings.ledger().open_windows()) == (
        [604],
        [],
    )
