"""One policy is in force, and everything that reads it agrees."""

import base64
import json
import time

import pytest
from airflow.api_fastapi.core_api.datamodels.variables import VariableResponse
from airflow.models.dagbundle import DagBundleModel
from airflow.utils.session import create_session
from hypothesis import HealthCheck, Phase, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger import reading, schema, top_ups
from airflow_dex.core.policy.in_force import STOPPED_AFTER
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.core.task_report import describe
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.deployment.publisher import Publisher
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.integration.task.notifications import gauges
from airflow_dex.tools.demo import history
from airflow_dex.ui import html, in_force_page
from airflow_dex.ui.remedies import Remedies
from tests.support.deployment import TPCH, XL, XS
from tests.support.diary import notifier, told
from tests.ui.support import User, page, words

TEAMS = {"snowflake": {"warehouse": XL}, "budget": {"mode": "observe", "ceiling": 5, "run_ceiling": 500}}


def limits(policy, dag_id="d"):
    return {each.name: each.limit.value for each in shared_budgets(policy, TaskKey(dag_id, "r"), 0)}


def findings(command, check, *more):
    checks = command("doctor", "--json", *more)[1]["checks"]
    return [
        (each["level"], each["message"])
        for each in checks
        if each["check"] == check and each["level"] != "ok"
    ]


def test_another_bundle_keeps_its_own_keys_and_cannot_lift_the_deployments_budgets(dex, published, command):
    dex.policy(
        budget={"session_ceiling": 900},
        budgets={"all": {"limit": 800, "per": "week"}},
        approvals={"limit": 5},
    )
    published.publish()
    assert published.policy(bundle="team").snowflake.warehouse == XS

    more = {"all": {"limit": 700, "per": "week"}, "own": {"limit": 60, "per": "day"}}
    budget = TEAMS["budget"] | {"session_ceiling": 9000}
    published.teams_file.write_text(
        json.dumps(TEAMS | {"budget": budget, "budgets": more, "approvals": {"limit": "9h"}})
    )
    published.publish()
    theirs = published.policy(bundle="team")
    assert (theirs.snowflake.warehouse, theirs.enforced, theirs.budget.ceiling.value) == (XL, False, 5)
    assert theirs.approvals.limit.value == 5
    assert limits(theirs) == {
        "budget.run_ceiling": 500,
        "budget.session_ceiling": 900,
        "budgets.all": 800,
        "budgets.all[bundle: team]": 700,
        "budgets.own[bundle: team]": 60,
    }
    assert limits(published.policy()) == {"budget.session_ceiling": 900, "budgets.all": 800}
    assert "budget.session_ceiling cannot raise the deployment's limit" in str(findings(command, "policy"))

    published.teams_file.unlink()
    assert (published.publish().version, published.policy(bundle="team").snowflake.warehouse) == (3, XS)


@pytest.mark.parametrize(
    ("written", "extra"),
    [
        (100, {"budget.session_ceiling[dags: d]": 100}),
        ("1 credit", {"budget.session_ceiling[dags: d]": 1}),
        (900, {}),
        (5000, {}),
        (None, {}),
    ],
)
def test_an_override_can_only_stop_its_tasks_sooner(dex, written, extra):
    dex.policy(
        budget={"session_ceiling": 900}, overrides=[{"dags": "d", "budget": {"session_ceiling": written}}]
    )
    in_force = LivePolicy().in_force()
    assert limits(in_force.policy("d")) == {"budget.session_ceiling": 900, **extra}
    assert [each.name for each in in_force.budgets(0)] == ["budget.session_ceiling", *extra]
    assert len(list(in_force.without_effect())) == (written in (5000, None))


def test_a_refusal_at_an_overrides_limit_names_that_override(dex):
    dex.policy(
        budget={"session_ceiling": 900}, overrides=[{"dags": "low", "budget": {"session_ceiling": 10}}]
    )
    run = dex.run("Sql(task_id='t', sql='select system$wait(0.1)', access='write')", dag_id="low")
    assert "raise overrides[0].budget.session_ceiling to" in run["tasks"]["t"]["dex_summary"]
    shown = Remedies(page(User(tasks={"t": "failed"}), dag_id="low", run_id=run["run_id"]))
    assert [budget.name for budget, _ in shown.offer(shown.cards[0]).top_ups] == [
        "budget.session_ceiling[dags: low]"
    ]


def test_a_card_goes_by_its_own_tasks_budgets_after_another_task_has_run(dex):
    own = {"dags": "d", "tasks": "a", "budgets": {"tiny": {"limit": 1, "per": "day"}}}
    dex.policy({"default_access": "write"}, overrides=[own])
    body = "Sql(task_id='a', sql='select system$wait(0.1)') >> Sql(task_id='b', sql='select system$wait(0.1)', trigger_rule='all_done')"
    run = dex.run(body, dag_id="d")
    shown = words(page(User(tasks={"a": "failed", "b": "success"}), dag_id="d", run_id=run["run_id"]))
    assert ("Top up and clear" in shown, "have room" in shown, "Daily budget tiny" in shown) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize("harm", ["typo", "empty", "missing", "unreadable"])
def test_a_broken_file_leaves_the_last_good_one_in_force_and_is_told_once(dex, published, command, harm):
    diary = dex.folder / "diary"
    alerts = {"notify": [notifier(diary), notifier(dex.folder / "other", dags="x")]}
    dex.policy(alerts=alerts)
    published.teams_file.write_text(json.dumps(TEAMS))
    good = dex.policy_file.read_bytes()
    published.publish()
    if harm == "typo":
        dex.policy(alerts=alerts, overrides=[{"dags": "unrelated", "budget": {"celing": 1}}])
    elif harm == "empty":
        dex.policy_file.write_text("# Nothing\n")
    else:
        dex.policy_file.unlink()
        if harm == "unreadable":
            dex.policy_file.mkdir()
    for _ in range(2):
        assert published.publish().version == 1
        published.round()
    assert limits(published.policy(bundle="team"))["budget.session_ceiling"] == 100_000
    [(level, message)] = findings(command, "deployment")
    assert (level, message.endswith("Its last good version stays in force.")) == ("error", True)
    live = LivePolicy()
    assert in_force_page.notices(live, live.in_force(), time.time()) == [message]
    assert ([message in each["message"] for each in told(diary)], told(dex.folder / "other")) == ([True], [])

    if harm == "unreadable":
        dex.policy_file.rmdir()
    dex.policy_file.write_bytes(good)
    assert (published.publish().version, bool(published.round()), findings(command, "deployment")) == (
        1,
        True,
        [],
    )
    assert told(diary)[1]["message"].startswith("The policy is sound again.")


def test_a_broken_file_that_says_observe_observes(dex, published):
    published.publish()
    dex.policy(budget={"mode": "observe", "celing": 1})
    published.publish()
    assert (published.policy().enforced, published.policy().budget.ceiling.value) == (False, 60)


def test_a_variable_that_only_the_workers_have_still_works(dex, published):
    dex.policy(budget={"ceiling": "${ON_WORKERS}"})
    assert "ON_WORKERS" in published.publish().problems()[0]
    dex.setenv(ON_WORKERS="7m")
    assert published.policy().budget.ceiling.value == 420


def test_a_host_that_lacks_a_variable_reads_the_ledgers_copy_which_has_no_token(dex, published, monkeypatch):
    dex.setenv(DAY="2h", TOKEN="hunter2")
    dex.policy(
        budget={"session_ceiling": "${DAY}"}, alerts={"notify": [notifier("p", "${TOKEN} written-out")]}
    )
    published.publish(), published.round()
    monkeypatch.delenv("DAY")
    assert [each.limit.value for each in page().shared] == [7200]
    with settings.ledger().database.reading() as connection:
        stored = str([connection.execute(table.select()).all() for table in schema.metadata.sorted_tables])
    assert ("hunter2" in stored + LivePolicy().text, "written-out" in stored) == (False, False)


def test_a_half_written_file_is_not_published(dex, published):
    published.publish()
    whole = dex.policy_file.read_bytes()
    for content in (b"budget: {ceiling: 5}", whole):
        dex.policy_file.write_bytes(content)
        assert published.publisher.publish(published.bundles, {}, time.time()).version == 1


def test_a_processor_that_lags_reverts_nothing(dex, published):
    ahead, behind = published.publisher, Publisher()
    published.publish(ahead), published.publish(behind)
    old = dex.policy_file.read_bytes()
    dex.policy(budget={"ceiling": 5})
    published.publish(ahead)
    dex.policy_file.write_bytes(old)  # As the other's copy of the folder still is.
    assert published.publish(behind).policy().budget.ceiling.value == 5

    with create_session() as session:
        session.query(DagBundleModel).filter_by(name="main").update({"version": "new"})
    assert published.publish(Publisher(), commits={"main": "old"}).version == 2
    assert published.publish(Publisher(), commits={"main": "new"}).main.commit == "new"


@pytest.mark.parametrize("value", [None, "by mistake", "{}", "an old copy"])
def test_the_publisher_repairs_its_variable(dex, published, airflow_variables, value):
    published.publish()
    old = LivePolicy().text
    dex.policy(budget={"ceiling": 5})
    before = published.publish()
    airflow_variables.change("dex_policy", "", lambda _: old if value == "an old copy" else value)
    if value == "by mistake":
        with pytest.raises(DexRefusal, match="policy_unreachable"):
            published.policy()
    published.publish()
    assert LivePolicy().published == before


def test_the_file_can_move_to_another_bundle_only_by_the_order_of_the_bundles(dex, published):
    published.teams_file.write_text(json.dumps(TEAMS))
    published.publish()
    dex.policy_file.unlink()
    assert list(published.publish().sources) == ["main", "team"]
    published.configure("team", "main")
    in_force = published.publish()
    assert (list(in_force.sources), in_force.problems()) == (["team"], [])


def test_a_stopped_publisher_is_noticed_and_only_dag_test_then_takes_the_file(
    dex, airflow_variables, command
):
    Publisher().publish([], {}, time.time() - STOPPED_AFTER - 120)
    dex.policy(budget={"ceiling": 7})
    [(level, message)] = findings(command, "deployment")
    assert (level, "for 12 minutes, so edits to it are not in force" in message) == ("error", True)
    assert LivePolicy().in_force().policy().budget.ceiling.value == 60
    figures = dex.run("Sql(task_id='t', sql='select system$wait(0.1)', access='write')")["tasks"]["t"][
        "dex_ledger"
    ]
    assert (figures["budgets"][0]["limit"], figures["policy"][:5]) == (7, "file ")


def test_the_command_and_the_page_say_what_changed_and_what_applies(dex, published, command):
    overrides = [
        {"dags": "b", "tasks": "t", "budget": {"ceiling": "2h"}, "snowflake": {"connection_name": "<i>"}}
    ]
    for keys in ({}, {"overrides": overrides}, {}):
        dex.policy(**keys)
        published.publish(), published.round()
        if keys:
            applies = command("policy", "--dag", "b", "--task", "t", "--json")[1]["applies"]
    assert {
        "key": "budget.ceiling",
        "value": "2 h",
        "from": "overrides[0].budget.ceiling in dex.yml of the bundle main",
    } in applies
    status, report = command("policy", "--json")
    assert (status, report["version"], [each["version"] for each in report["history"]]) == (0, "3", [3, 2, 1])
    assert "overrides[0].budget.ceiling: 2h -> (unset)" in report["history"][0]["changes"]
    assert "overrides[0].budget.ceiling: (unset) -> 2h" in command("policy")[1]
    assert "&lt;i&gt;" in html.render("history.html", in_force_page.history(LivePolicy().in_force()))


def test_a_lowered_limit_reaches_work_that_is_under_way_through_the_ledger(dex, published):
    published.publish(), published.round()
    task = published.task()
    dex.policy(budget={"session_ceiling": 5})
    published.publish(), published.round()
    with task.ledger().transaction(time.time()):  # As a renewal makes.
        pass
    assert limits(task.latest_policy("snowflake_default")) == {"budget.session_ceiling": 5}


LIMIT = st.sampled_from([200, 900, "0.1 credits", "$9"])
NAMED = st.fixed_dictionaries(
    {"limit": LIMIT, "per": st.sampled_from(["day", "month"]), "dags": st.sampled_from(["*", "a"])}
)
BUDGETS = st.dictionaries(st.sampled_from("xy"), NAMED, max_size=2)
OVERRIDE = st.fixed_dictionaries(
    {"dags": st.sampled_from("ab")},
    optional={"budget": st.fixed_dictionaries({"session_ceiling": LIMIT | st.none()}), "budgets": BUDGETS},
)
FILE = st.fixed_dictionaries(
    {
        "snowflake": st.just({"credit_price_usd": 3}),
        "budgets": BUDGETS,
        "overrides": st.lists(OVERRIDE, max_size=2),
    },
    optional={"budget": st.fixed_dictionaries({"session_ceiling": LIMIT})},
)
STEP = st.one_of(
    st.tuples(st.sampled_from(["main", "team"]), FILE | st.sampled_from([None, {"budget": {"celing": 1}}])),
    st.tuples(st.just("spend"), st.tuples(st.sampled_from("ab"), st.sampled_from(["ours", "other", ""]))),
    st.tuples(st.just("top up"), st.integers(0, 9)),
)


@hypothesis_settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
@given(first=FILE, steps=st.lists(STEP, min_size=3, max_size=8))
def test_tasks_pages_status_and_gauges_agree_after_any_edits(
    dex, published, airflow_variables, command, first, steps
):
    dex.setenv(AIRFLOW__DEX__DEPLOYMENT="ours")
    airflow_variables.change("dex_policy", "", lambda _: None)
    ledger, published.publisher, spent = settings.ledger(), Publisher(), 0
    with ledger.database.writing() as connection:
        for table in schema.metadata.sorted_tables:
            connection.execute(table.delete())
    for number, (what, value) in enumerate([("team", None), ("main", first), *steps]):
        if what == "spend":
            key, spent = TaskKey(value[0], "r", "t", deployment=value[1]), spent + 61 * (value[1] != "other")
            history.run(ledger, [history.Task(time.time(), 1, key)], f"W{number}")
        elif what == "top up":
            for budget in (shown := page()).shared[value % 3 :][:1]:
                amount = 50 if budget.limit.unit == "seconds" else "0.01 credits"
                top_ups.top_up(
                    ledger,
                    [top_ups.Raise.of(budget, amount, 3)],
                    top_ups.Signature("u", str(number), time.time(), shown.key),
                )
        elif value is None:
            (dex.folder / what / "dex.yml").unlink(missing_ok=True)
        else:
            (dex.folder / what / "dex.yml").write_text(json.dumps(value))
        if not number:
            continue
        published.publish()
        gauged, statuses = published.round(), [used.status for used in page().budgets]
        on_page = {each.budget.name: describe(each) for each in statuses}
        in_status = {each["name"]: each for each in command("status", "--json")[1]["budgets"]}
        assert on_page == {
            name: {key: each[key] for key in on_page[name]} for name, each in in_status.items()
        }
        assert len(on_page) == len(statuses) == len(gauged)
        assert gauged == gauges(statuses)
        never_sound = [name for name, each in LivePolicy().in_force().sources.items() if each.content is None]
        bundles = [name for name in ("main", "team") if name not in never_sound]
        for task in (published.task(dag_id, bundle) for dag_id in "ab" for bundle in bundles):
            budgets = shared_budgets(task.policy("snowflake_default"), task.gate.task_key, time.time())
            for status in ledger.statuses(budgets, time.time()):
                assert describe(status) == on_page[status.budget.name]
                if "*" in status.budget.dags:
                    assert status.charged.seconds == pytest.approx(spent)
            in_main = {
                each.name
                for each in LivePolicy().in_force().main.read().budgets_at_top
                if each.covers(task.dag_id)
            }
            assert in_main <= {each.name for each in budgets}
    assert {each["deployment"] for each in reading.find(ledger.database, kind="top_up")} <= {"ours"}


def test_airflows_api_shows_nothing_of_the_published_file(dex, published):
    dex.policy(alerts={"notify": [{"notifier": "a.B", "arguments": {"token": "xoxb-literal"}}]})
    published.publish()
    stored = {"key": "dex_policy", "description": "", "is_encrypted": True, "team_name": None}
    shown = VariableResponse(value=LivePolicy().text, **stored).val
    assert base64.b64encode(dex.policy_file.read_bytes()).decode() not in shown
    assert ("xoxb" in shown, json.loads(shown)["version"]) == (False, 1)


@pytest.mark.parametrize("own_file", [None, "budget: {ceiling: 5}"])
def test_a_last_task_with_no_snowflake_suspends_by_the_policy_in_force(dex, airflow_variables, own_file):
    """The task's own bundle has no policy file, or an earlier one."""
    dex.sandbox.reset(auto_suspend=600)
    dex.grant("suspend", XS)
    dex.policy(snowflake={"suspend_when_done": True})
    Publisher().publish([], {}, time.time())
    dex.policy_file.write_text(own_file) if own_file else dex.policy_file.unlink()
    work = f'Sql(task_id="a", sql="select count(*) from {TPCH}.nation")'
    run = dex.run(f'{work} >> task(task_id="last")(lambda: 1)()')
    assert (run["run_state"], dex.state()) == ("success", "SUSPENDED")
    assert run["tasks"]["last"]["dex_ledger"]["suspended"] == [XS]
