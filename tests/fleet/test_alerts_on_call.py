"""Who is told of a refusal, a stop and an outage, and how often."""

import time

import pytest

from airflow_dex.core.ledger import storms
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.deployment import rounds
from airflow_dex.integration.deployment.publisher import Publisher
from airflow_dex.integration.task import notifiers, settings
from airflow_dex.integration.task.alerts import Alerter
from airflow_dex.integration.task.live_policy import LivePolicy
from tests.support.diary import notifier, told
from tests.support.postgres import Postgres

QUICK = 'Sql(task_id="t", sql="select system$wait(0.1)", access="write")'


def test_each_run_and_cause_is_told_once_to_those_whom_it_concerns(dex, caplog):
    paths = {name: dex.folder / name for name in ("all", "money", "stops", "thresholds", "owner")}
    notify = [
        notifier(paths["all"]),
        notifier(paths["money"], teams="money"),
        notifier(paths["stops"], events="stop"),
        notifier(paths["thresholds"], events="threshold"),
        notifier(paths["owner"], owners="ann"),
    ]
    keys = {"teams": {"money": "fin_*"}, "alerts": {"at": [100], "notify": notify}}
    dex.policy(budget={"ceiling": 1}, **keys)
    dex.run(
        'Sql(task_id="runaway", sql="select system$wait(9)", access="write", owner="ann")', dag_id="sales"
    )
    dex.policy(budget={"session_ceiling": 1}, **keys)
    for dag_id in ("backfill", "fin_close"):
        dex.run(
            '[Sql(task_id=name, sql="select system$wait(0.1)", access="write") for name in "ab"]',
            dag_id=dag_id,
        )

    assert {
        name: [(each["event"], each["dag_id"]) for each in told(path)] for name, path in paths.items()
    } == {
        "all": [("stop", "sales"), ("refusal", "backfill"), ("refusal", "fin_close")],
        "money": [("refusal", "fin_close")],
        "stops": [("stop", "sales")],
        "thresholds": [("threshold", "backfill")],
        "owner": [("stop", "sales")],
    }
    [stop] = told(paths["stops"])
    assert (
        "raise budget.ceiling to" in stop["message"],
        stop["message"].endswith(stop["url"]),
        stop["text"],
    ) == (True, True, "runaway")
    assert f"To get this task running again: {stop['url']}" in caplog.text
    assert len({frozenset(each) for path in paths.values() for each in told(path)}) == 1


def test_a_storm_is_summed_up_and_hides_no_other_dag(dex, published):
    diary, now = dex.folder / "diary", time.time()
    dex.policy(alerts={"notify": [notifier(diary)]})
    published.publish()
    database = settings.ledger().database

    def refuse(dag_id, run_id):
        task = published.task(dag_id, run_id=run_id)
        (alerter := Alerter(task.gate.task_key, task.labels, {})).route(task.live.in_force(), ["c"])
        alerter.of_refusal(database, DexRefusal("budget_spent", "No room."), [], now, tells=True)

    for number in range(40):
        refuse("backfill", f"day {number}")
    for dag_id in ["critical", *(f"other_{number}" for number in range(9))]:
        refuse(dag_id, "r")
    assert [each["dag_id"] for each in told(diary)][:4] == ["backfill"] * 3 + ["critical"]
    assert len(told(diary)) == storms.MOST
    for at in (now + storms.SUMMED_AFTER - 1, now + storms.SUMMED_AFTER, now + 9000):
        notifiers.sum_up(LivePolicy().in_force(), database, at)
    [summary] = told(diary, "summary")
    lines = summary["message"].splitlines()
    assert (lines[0][:7], lines[1][:27], lines[-2]) == (
        "40 more",
        "- other_6: 1 budget_spent. ",
        "- backfill: 37 budget_spent. /dex/?dag_id=backfill&run_id=day+39",
    )


def test_a_refusal_whose_alert_failed_is_in_the_next_summary(dex):
    diary = dex.folder / "later" / "diary"
    dex.policy(budget={"session_ceiling": 0}, alerts={"notify": [notifier(diary)]})
    dex.run(QUICK, dag_id="unheard")
    diary.parent.mkdir()
    notifiers.sum_up(LivePolicy().in_force(), settings.ledger().database, time.time() + 400)
    assert ["- unheard: 1 budget_spent" in each["message"] for each in told(diary)] == [True]


@pytest.mark.parametrize("first", ["publisher", "task"])
def test_an_outage_is_told_without_the_ledger_and_not_by_every_task(dex, airflow_variables, first):
    diary = dex.folder / "diary"
    dex.policy(alerts={"notify": [notifier(diary)]})
    with Postgres() as server:
        dex.use_ledger(server.new_database())
        Publisher().publish([], {}, time.time())
        server.stop()
        for _ in range(2 * (first == "publisher")):
            rounds.make_round(print)
        dex.run(QUICK, retries=1), dex.run(QUICK)
        [alert] = told(diary)
        assert (alert["event"], alert["url"], alert["text"]) == (
            "ledger",
            "/dex/in-force",
            "t" * (first == "task"),
        )
        server.start()
        rounds.make_round(print)
        assert [each["message"][:25] for each in told(diary)[1:]] == ["The ledger answers again."] * (
            first == "publisher"
        )


def test_a_team_that_is_not_there_is_named(dex):
    dex.policy(alerts={"notify": [notifier("p", teams="mony")]}, teams={"money": "fin_*"})
    with pytest.raises(DexRefusal, match="'mony' is no team"):
        LivePolicy().in_force().policy()


def test_a_notifier_that_failed_hears_later_and_the_other_once(dex, published, command):
    sound, mended = dex.folder / "sound", dex.folder / "later" / "diary"
    alerts = {"notify": [notifier(sound), notifier(mended)]}
    dex.policy(alerts=alerts)
    published.publish()
    command("mode", "observe", "--for", "1h", "--why", "w")
    dex.setenv(TOKEN="hunter2-" * 9)
    dex.policy(alerts=alerts, budget={"ceiling": "${TOKEN}"})
    published.publish(), published.round(), published.round()
    mended.parent.mkdir()
    published.publish(), published.round(), published.round()
    assert [[each["event"] for each in told(path)] for path in (sound, mended)] == [["switch", "policy"]] * 2
    assert ("'${TOKEN}' is not" in told(sound)[1]["message"], "hunter2" in LivePolicy().text) == (True, False)
