"""Several Airflows on one ledger."""

import time
from dataclasses import replace

import pytest

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger import publishers
from airflow_dex.core.ledger.publishers import Publisher
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.deployment import publisher
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.integration.task.logins import parameters_of
from airflow_dex.integration.task.options import WRITE
from airflow_dex.integration.task.processes import KnownProcesses
from airflow_dex.tools.demo import history
from tests.support.programs import until
from tests.ui.support import page


def spend(deployment, seconds, days_ago=0):
    key = TaskKey("d", "r", "t", deployment=deployment)
    history.run(
        settings.ledger(),
        [history.Task(time.time() - 86400 * days_ago, seconds - 60, key)],
        f"W{deployment}{days_ago}",
    )


def run(context, dex, sql, **how):
    cursor = context.connect("snowflake_default", parameters_of(dex.hook()), WRITE).cursor()
    return cursor.execute_async(sql) if how else cursor.execute(sql)


def test_each_counts_its_own_spend_and_that_from_before_the_upgrade(dex_on_each_ledger, published, command):
    dex = dex_on_each_ledger
    dex.setenv(AIRFLOW__DEX__DEPLOYMENT="prod")
    published.publish(), published.round()
    for days_ago in (0, 3):
        for deployment, seconds in (("prod", 100), ("dev", 1000), ("", 10_000)):
            spend(deployment, seconds, days_ago)

    def reported(*more):
        return {
            row["name"]: round(row["billed_seconds"]) for row in command("report", "--json", *more)[1]["rows"]
        }

    assert [round(each["charged"]) for each in command("status", "--json")[1]["budgets"]] == [10_100]
    assert (reported(), reported("--deployment", "all")) == ({"d": 20_200}, {"d": 22_200})
    assert reported("--by", "deployment") == {"(no deployment)": 20_000, "dev": 2000, "prod": 200}
    assert reported("--by", "model") == {"d.t": 20_200}
    for shown in (page(), page(dag_id="d"), page(dag_id="d", task_id="t")):
        assert round(shown.total["billed_seconds"]) == 20_200
    assert round(page(dag_id="d", run_id="r").run.total.seconds) == 20_200
    listed = command("ledger", "list", "--dag", "d", "--json")[1]
    assert {(each["deployment"], each["dag_id"]) for each in listed} == {("prod", "d"), ("", "d")}
    assert command("report", "--deployment", "typo", "--json")[1]["message"].endswith(
        "This ledger has: prod."
    )


def test_anothers_holds_and_top_ups_do_not_count(dex, published, command):
    dex.setenv(AIRFLOW__DEX__DEPLOYMENT="prod")
    dex.policy(budget={"session_ceiling": 100})
    published.publish(), published.round()
    command("top-up", "budget.session_ceiling", "90", "--why", "prod's")
    run(prods := published.task(), dex, "select system$wait(0.1)")
    [ours] = prods.gate.statuses(next(iter(prods.gate.accounts.values())))
    [devs] = settings.ledger().statuses([replace(page().shared[0], deployment="dev")], time.time())
    assert (ours.budget.limit.value, ours.held.seconds >= 60) == (190, True)
    assert (devs.budget.limit.value, devs.left) == (100, 100)


@pytest.mark.parametrize(
    ("deployment", "home", "is_ended"), [("prod", None, True), ("dev", None, False), ("prod", "copy", False)]
)
def test_a_retry_ends_only_its_own_airflows_earlier_try(dex, published, deployment, home, is_ended):
    dex.setenv(AIRFLOW__DEX__DEPLOYMENT="prod")
    published.publish()
    first, retry = published.task(), published.task(try_number=2)
    retry.gate.task_key = replace(retry.gate.task_key, deployment=deployment)
    first.gate.tries.processes = KnownProcesses(object(), "original")
    retry.gate.tries.processes = KnownProcesses(object(), home or "original")
    run(first, dex, "select system$wait(50)", is_async=True)
    until(lambda: dex.sent("wait(50)"))
    run(retry, dex, "select system$wait(0.1)")
    assert bool(dex.sent("wait(50)")[0].ended) == is_ended
    first.gate.stop()


def test_a_name_changes_no_identity_unless_the_airflow_is_a_copy(dex, published, command):
    def twins():
        checks = command("doctor", "--json")[1]["checks"]
        return [each["level"] for each in checks if "same identity" in each["message"]]

    born, now, database = published.publish(), time.time(), settings.ledger().database
    dex.setenv(AIRFLOW__DEX__DEPLOYMENT="prod")
    assert (published.publish().deployment, published.publish().name) == (born.deployment, "prod")
    original = Publisher(f"{born.deployment}/elsewhere", "prod", 1, now - 9000, now - 550)
    for each in (original, Publisher(born.publisher, "prod", 1, now - 600, now)):
        publishers.note(database, each, 0, None)
    assert twins() == [], "it has moved, and the old one has stopped"

    publishers.note(database, original._replace(seen_at=now), 0, None)
    published.round()
    assert (twins(), LivePolicy().published.deployment) == (["error"], born.deployment)
    dex.setenv(AIRFLOW__DEX__DEPLOYMENT="staging")
    for _ in range(2):
        published.publish(), published.round()
    assert (twins(), LivePolicy().published.deployment) == ([], "staging")
    assert publishers.twins_of(original.key, publishers.read(database)) == []


def test_a_host_with_only_the_ledger_finds_the_deployment_and_its_limits(
    dex, published, airflow_variables, command
):
    dex.policy(budget={"session_ceiling": 777})
    deployment = published.publish().deployment
    published.round()
    airflow_variables.change("dex_policy", "", lambda _: None)
    dex.policy_file.unlink()
    assert (
        command("top-up", "budget.session_ceiling", "3", "--why", "w", "--json")[1]["budgets"][0]["limit"]
        == 780
    )
    assert [each["deployment"] for each in dex.entries()] == [deployment]

    copy = Publisher(f"{deployment}/copy", "", 9, time.time(), time.time())
    publishers.note(settings.ledger().database, copy, time.time(), '{"version": 9}')
    assert [each["version"] for each in command("policy", "--json")[1]["history"]] == [1]

    publishers.note(settings.ledger().database, Publisher("dev/home", "dev", 1, 0, 0), 0, None)
    assert "Name one deployment with --deployment" in command("status", "--json")[1]["message"]
    assert command("status", "--deployment", deployment, "--json")[1]["budgets"][0]["limit"] == 780


@pytest.mark.parametrize("name", ["all", "a/b", "my prod"])
def test_a_name_that_cannot_be_one_is_refused(dex, name):
    dex.setenv(AIRFLOW__DEX__DEPLOYMENT=name)
    with pytest.raises(DexRefusal, match=r"\[dex\] deployment is"):
        dex.hook().run("select system$wait(0.1)")


@pytest.mark.parametrize("later_name", ["", "prod"])
def test_the_spend_outlasts_the_policys_variable(dex, published, airflow_variables, command, later_name):
    born = published.publish().deployment
    dex.setenv(AIRFLOW__DEX__DEPLOYMENT=later_name)
    published.publish(), published.round(), spend(born, 100), spend("other", 1000)
    airflow_variables.change("dex_policy", "", lambda _: None)
    assert LivePolicy().published.deployment == born

    published.publisher = publisher.Publisher()
    assert published.publish().deployment == born
    assert [round(each["charged"]) for each in command("status", "--json")[1]["budgets"]] == [100]


def test_an_identity_that_was_imported_from_another_airflow_is_not_taken(published, airflow_variables):
    airflow_variables.change("dex_identity", "", lambda _: "prod/elsewhere")
    assert published.publish().deployment != "prod"
    assert LivePolicy().published.publisher == airflow_variables.read("dex_identity")
