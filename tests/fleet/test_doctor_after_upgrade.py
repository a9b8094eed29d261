"""What `doctor` says of the upgrade steps that no refusal would reveal."""

import json

from tests.support.deployment import XS, dag_source
from tests.support.diary import notifier


def said(command, check, *more):
    checks = command("doctor", "--json", *more)[1]["checks"]
    return [(each["level"], each["message"]) for each in checks if each["check"] == check and each["message"]]


def test_it_says_which_bundles_file_holds_the_deployments_budgets(dex, published, command):
    published.publish()
    [(level, message)] = said(command, "policy")
    assert (level, message.rpartition(": ")[2]) == ("note", "team.")

    theirs = {"snowflake": {"warehouse": XS}, "budget": {"ceiling": 60, "session_ceiling": 900}}
    dex.policy(budget={"session_ceiling": None})
    published.teams_file.write_text(json.dumps(theirs))
    published.publish()
    [(level, message)] = said(command, "policy")
    assert (level, "those of bundle main" in message, "none covers the whole" in message) == (
        "warning",
        True,
        True,
    )

    published.configure("team", "main")
    published.bundles.reverse()
    published.publish()
    [(level, message)] = said(command, "policy")
    assert (level, "those of bundle team" in message, "bundle main count only" in message) == (
        "note",
        True,
        True,
    )


def test_it_names_a_notifier_that_gets_every_kind_of_alert(dex, command):
    dex.policy(alerts={"notify": [notifier(dex.folder / "diary")]})
    [(level, message)] = said(command, "policy")
    assert (level, "no `events` for tests.support.diary.Diary" in message) == ("note", True)
    dex.policy(alerts={"notify": [notifier(dex.folder / "diary", events="threshold")]})
    assert said(command, "policy") == []


TASKS = """
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.providers.standard.operators.bash import BashOperator

def logs_in():
    import snowflake.connector
    snowflake.connector.connect()

task(logs_in, task_id="own")()
task(logs_in, task_id="t")()
task(lambda: None, task_id="harmless")()
BashOperator(task_id="child", bash_command="python -c 'import snowflake.connector'")
BashOperator(task_id="out_of_reach", bash_command="snowsql")
SqlSensor(task_id="sensor", conn_id="snowflake_default", sql="select 1")
SqlSensor(task_id="elsewhere", conn_id="no_such", sql="select 1")
"""


def test_it_counts_the_enforced_tasks_with_own_logins_that_the_ledger_has_not_seen(dex, command):
    def unseen():
        found = said(command, "reach", "--dags-folder", path)
        return [(level, message.split(" that ")[0]) for level, message in found if "never seen" in message]

    (path := dex.folder / "stock.py").write_text(dag_source("stock", TASKS))
    dex.setenv(AIRFLOW__DEX__GATE_ALL="True")
    assert unseen() == []

    dex.run('task(lambda: DexSnowflakeHook().run("select system$wait(0)"), task_id="t")()', dag_id="stock")
    assert unseen() == [("warning", "The ledger has never seen 3 task(s)")]

    dex.policy(overrides=[{"tasks": ["own", "child"], "budget": {"mode": "observe"}}])
    assert unseen() == [("warning", "The ledger has never seen 1 task(s)")]
    dex.setenv(AIRFLOW__DEX__GATE_ALL="False")
    assert unseen() == []
