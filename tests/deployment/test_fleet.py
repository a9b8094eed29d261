"""One live policy under Celery: two workers, two bundles of which one is in git, and a second Airflow on the ledger.

One test for each Airflow, so that one cluster serves all its parts.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.dbt_tools.support import IS_FULL
from tests.support import ROOT, virtualenvs
from tests.support.cluster import Cluster
from tests.support.deployment import XL, XS, dag_source
from tests.support.diary import notifier, told
from tests.support.manual import examples
from tests.support.postgres import Postgres
from tests.support.programs import until

SQL = """
Sql(task_id="t", sql="{{ dag_run.conf.sql if ti.try_number == 1 else dag_run.conf.get('again', dag_run.conf.sql) }}",
    access="write", queue=QUEUE, hook_params={"warehouse": "{{ dag_run.conf.get('warehouse', 'transforming_xs') }}"})
"""
IN_GIT = """
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
SQLExecuteQueryOperator(task_id="t", conn_id="snowflake_default", sql="{{ dag_run.conf.sql }}", queue="worker-b")
"""
UNREACHED = """
from airflow.providers.standard.operators.bash import BashOperator
BashOperator(task_id="t", bash_command="snowsql -f load.sql")
"""
QUICK = "select system$wait(0.1)"
SETTINGS = {
    "AIRFLOW__DEX__CONFIG_FILE": "dex.yml",
    "AIRFLOW__DEX__GATE_ALL": "True",
    "AIRFLOW__CELERY__WORKER_CONCURRENCY": "2",
    "AIRFLOW__DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "1",
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
    "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
    "AIRFLOW__DATABASE__SQL_ALCHEMY_POOL_SIZE": "2",
    "PYTHONPATH": "",
}


class Fleet:
    def __init__(self, dex, postgres, programs, stack):
        self.dex, self.diary, self.repository = dex, dex.folder / "diary", dex.folder / "repository"
        self.ledger = stack.enter_context(Postgres())
        dex.use_ledger(self.ledger.new_database())
        self._env = dex.env | SETTINGS | {"PATH": os.pathsep.join([str(programs), os.defpath])}
        (support := dex.folder / "path/tests/support").mkdir(parents=True)
        (support / "diary.py").symlink_to(ROOT / "tests/support/diary.py")
        self._env["PYTHONPATH"] = str(dex.folder / "path")
        self._postgres, self._stack, self._programs = postgres, stack, programs

        self.repository.mkdir()
        self.git("init", "--initial-branch=main")
        self.commit(**{"in_git.py": dag_source("in_git", IN_GIT), "shell.py": dag_source("shell", UNREACHED)})
        in_git = {"repo_url": str(self.repository), "tracking_ref": "main", "refresh_interval": 1}
        bundles = [
            {
                "name": "dags-folder",
                "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle",
                "kwargs": {},
            },
            {"name": "git", "classpath": "airflow.providers.git.bundles.git.GitDagBundle", "kwargs": in_git},
        ]
        dags = {
            name: dag_source(name, SQL.replace("QUEUE", "'worker-a'"), retries=name == "shared")
            for name in ("shared", "backfill", "critical")
        }
        dags["plain"] = dag_source("plain", "task(lambda: None, task_id='t')()")
        dags["critical"] = dags["critical"].replace("default_args", "tags=['critical'], default_args")
        dags["history"] = dag_source(
            "history", IN_GIT.replace("{{ dag_run.conf.sql }}", f"{QUICK}, '{{{{ ds }}}}'")
        )
        dags["history"] = dags["history"].replace("default_args", "schedule='0 0 29 2 *', default_args")
        [dags["admin"]] = examples("docs/how-to/emergency.md", "python")
        self._dags = {f"{name}.py": text for name, text in dags.items()}
        dex.policy_file = dex.folder / "prod/dags/dex.yml"
        dex.policy_file.parent.mkdir(parents=True)
        self.write()
        more = {
            "AIRFLOW__DEX__DEPLOYMENT": "prod",
            "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(bundles),
        }
        self.prod = stack.enter_context(self._cluster("prod", self._dags, more, "worker-a", "worker-b"))
        self.version = 0
        self.published()

    def second_airflow(self):
        (self.dex.folder / "dev/dags").mkdir(parents=True)
        policy = {"snowflake": {"warehouse": XS}, "budget": {"ceiling": 60, "session_ceiling": "0.2 credits"}}
        dags = {"shared.py": self._dags["shared.py"], "dex.yml": json.dumps(policy)}
        return self._cluster("dev", dags, {"AIRFLOW__CELERY__WORKER_CONCURRENCY": "1"}, "worker-a")

    def _cluster(self, name, dags, more, *workers):
        home, components = self.dex.folder / name, ("api-server", "scheduler", *workers)
        env = self._env | more | {"AIRFLOW_HOME": str(home)}
        return Publishing(home, self._postgres.new_database(), dags, env, components)

    def git(self, *words):
        who = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *who, *words], cwd=self.repository, text=True).strip()

    def commit(self, **files):
        for name, text in files.items():
            (self.repository / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--message=edit")

    def write(self, day="100 credits", **more):
        alerts = {"at": [100], "notify": [notifier(self.diary)]}
        self.dex.policy(budget={"ceiling": 300, "session_ceiling": day}, alerts=alerts, **more)

    def published(self):
        """Waits for the next version."""
        self.version = until(lambda: (found := self.prod.version()) > self.version and found, 120, every=0.5)

    def command(self, *words):
        done = subprocess.run(
            [self._programs / "airflow-dex", *words], env=self.prod.env, capture_output=True, text=True
        )
        return done.returncode, done.stdout if done.stdout else done.stderr

    def admin(self, command, **form):
        run = self.prod.trigger("dex_admin", command=command, **form)
        return run.ended(), run.xcom("command", "output")

    def page(self, path="", **ids):
        return " ".join(
            re.sub("<[^>]*>", " ", self.prod._client.get(f"/dex/{path}", params=ids).text).split()
        )

    def alert(self, event, words):
        return until(
            lambda: [each for each in told(self.diary, event) if words in each["message"]], 120, every=0.5
        )

    def reads(self):
        """How often tasks have asked Airflow for our Variables."""
        return (self.prod.home / "api-server.log").read_text().count("/execution/variables/dex_")


class Publishing(Cluster):
    def __enter__(self):
        super().__enter__()
        self.start("dag-processor")  # After `dags reserialize`, which would race it for the bundles.
        return self

    def version(self):
        answer = self._client.get("/api/v2/variables/dex_policy")
        return json.loads(answer.json()["value"])["version"] if answer.is_success else 0


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("airflow", ["latest", "3.2.1", *(["3.3.1"] if IS_FULL else [])])
def test_one_policy_is_in_force(dex, postgres, wheel, airflow):
    """Without DEX_FULL, the oldest Airflow takes only the steps that rest on its own names, and 3.3.1 none."""
    if airflow != "latest" and not virtualenvs.CONSTRAINTS.exists():
        pytest.skip("MWAA's constraints are not in ../shared/data")
    programs = (
        Path(sys.executable).parent
        if airflow == "latest"
        else virtualenvs.build(f"mwaa-{airflow}", wheel) / "bin"
    )
    with ExitStack() as stack:
        fleet = Fleet(dex, postgres, programs, stack)
        a_bundle_with_no_file_follows_the_deployments(fleet)
        a_commit_reaches_a_cleared_task_and_a_revert_is_a_version(fleet)
        if IS_FULL or airflow == "latest":
            a_mistake_leaves_the_last_good_version_in_force(fleet)
            another_airflow_has_its_own_tries_and_its_own_day(fleet)
            no_bundle_passes_the_day_and_each_refused_run_is_told(fleet)
            with_the_ledger_stopped_the_switch_lets_a_refused_dag_run(fleet)
        a_backfill_waits_the_critical_dag_runs_and_a_top_up_ends_the_wait(fleet)


def a_bundle_with_no_file_follows_the_deployments(fleet):
    assert (fleet.prod.trigger("plain").ended(), fleet.reads()) == ("success", 0)
    run = fleet.prod.trigger("in_git", sql=QUICK)
    assert (run.ended(), run.xcom("t")["policy"], fleet.reads()) == ("success", "1", 2)
    [entry] = fleet.dex.entries(kind="settlement")
    assert (entry["deployment"], entry["dag_id"], entry["detail"]["policy"]) == ("prod", "in_git", "1")
    assert [each["dag_id"] for each in json.loads(fleet.command("ungated", "--json")[1])["tasks"]] == [
        "shell"
    ]


def a_commit_reaches_a_cleared_task_and_a_revert_is_a_version(fleet):
    def own(ceiling):
        return json.dumps(
            {"snowflake": {"warehouse": XS}, "budget": {"ceiling": ceiling, "session_ceiling": "900 credits"}}
        )

    fleet.commit(**{"dex.yml": own(2)})
    fleet.published()
    run = fleet.prod.trigger("in_git", sql="select system$wait(4)")
    assert (run.ended(), run.xcom("t")["code"]) == ("failed", "killed_at_budget")
    assert "(in dex.yml of the bundle git)" in run.xcom("t")["message"]
    [stop] = fleet.alert("stop", run.id)
    assert (stop["text"], stop["url"].startswith(f"{fleet.prod.url}/dex/?dag_id=in_git&run_id=")) == (
        "t",
        True,
    )

    fleet.commit(**{"dex.yml": own(30)})
    fleet.published()
    run.clear()
    assert (run.ended(), run.xcom("t")["policy"]) == ("success", str(fleet.version))

    fleet.git("revert", "--no-edit", "HEAD")
    fleet.published()
    assert fleet.git("rev-parse", "--short=12", "HEAD") in fleet.page("in-force")
    until(lambda: "budget.ceiling of the bundle git: 30 -&gt; 2" in fleet.page("history"), 60, every=1)
    state, printed = fleet.admin("policy", dag="in_git", task="t")
    assert (
        state,
        bool(re.search(r"budget.ceiling +2 s +budget.ceiling in dex.yml of the bundle git", printed)),
    ) == ("success", True), printed


def a_mistake_leaves_the_last_good_version_in_force(fleet):
    fleet.write(overrides=[{"dags": "unrelated", "budget": {"celing": 5}}])
    fleet.alert("policy", "Did you mean `ceiling`?")
    run = fleet.prod.trigger("critical", sql=QUICK)
    assert (run.ended(), run.xcom("t")["policy"]) == ("success", str(fleet.version))
    [log] = (fleet.prod.home / "logs/dag_id=critical").rglob("*.log")
    for said in (log.read_text(), fleet.page(dag_id="critical")):
        assert "Its last good version stays in force" in said
    state, printed = fleet.admin("doctor")
    assert (state, bool(re.search("deployment +error .*celing", printed))) == ("failed", True), printed
    fleet.write(budgets={"new": {"limit": "7 credits", "per": "month"}})
    fleet.published()
    fleet.alert("policy", "The policy is sound again")
    assert "Monthly budget new" in fleet.page()


def another_airflow_has_its_own_tries_and_its_own_day(fleet):
    dex, prods = fleet.dex, "select system$wait(280), 'prod'"
    with fleet.second_airflow() as dev:
        until(dev.version, 120, every=0.5)
        spent = fleet.prod.trigger("backfill", sql=QUICK, warehouse=XL)
        running = fleet.prod.trigger("shared", "same", sql=prods, again=QUICK)
        assert (spent.ended(), dex.sandbox.credits(XL) > 0) == ("success", True)
        until(lambda: dex.sent(prods), 120)
        retried = dev.trigger("shared", "same", sql="select * from nowhere", again=QUICK)
        assert (retried.ended(), retried.task("t")["try_number"]) == ("success", 2)
        [day] = [each for each in retried.xcom("t")["budgets"] if each["resets"]]
        assert (day["limit"], day["charged"] < 0.1) == (0.2, True)
    assert [statement.ended for statement in dex.sent(prods)] == [None]

    # A lowered limit reaches the running statement.
    fleet.write(day="0.25 credits")
    fleet.published()
    assert (running.ended(), running.xcom("t")["code"]) == ("failed", "killed_at_budget")
    rows = json.loads(fleet.command("report", "--by", "deployment", "--json")[1])["rows"]
    assert (len(rows), rows[0]["name"]) == (2, "prod")


def no_bundle_passes_the_day_and_each_refused_run_is_told(fleet):
    before = fleet.reads()
    runs = [fleet.prod.trigger(name, sql=QUICK) for name in ("backfill", "critical", "in_git")]
    assert [(run.ended(), run.xcom("t")["code"]) for run in runs] == [("failed", "budget_spent")] * 3
    assert (
        6 <= fleet.reads() - before <= 9
    )  # A switch that was read within the last second is not read again.
    assert {each["dag_id"] for each in told(fleet.diary, "refusal")} == {"backfill", "critical", "in_git"}
    shown = fleet.page()
    assert (re.findall(r"(\w+) budget[^,]*, \d+% used of ([\d.]+) credits", shown)) == [("Daily", "0.25")]

    assert (
        fleet.admin("top-up", budget="budget.session_ceiling", amount="0.2 credits", why="--late")[0]
        == "success"
    )
    state, printed = fleet.admin("withdraw", budget="budget.session_ceiling", why="Not needed")
    assert (state, "budget.session_ceiling" in printed) == ("success", True), printed
    assert [entry["detail"]["why"] for entry in fleet.dex.entries(kind="top_up")] == ["--late", "Not needed"]


def with_the_ledger_stopped_the_switch_lets_a_refused_dag_run(fleet):
    fleet.ledger.stop()
    run = fleet.prod.trigger("critical", sql="select system$wait(0.1), 'unrecorded'")
    assert (run.ended(), run.xcom("t")["code"]) == ("failed", "ledger_unreachable")
    fleet.alert("ledger", "switch the budgets off")

    assert (
        fleet.command("mode", "observe", "--for", "2h", "--why", "The ledger is down", "--dags", "crit*")[0]
        == 0
    )
    run.clear()
    other = fleet.prod.trigger("backfill", sql=QUICK)
    assert (run.ended(), other.ended()) == ("success", "failed")
    fleet.alert("switch", "The ledger is down")
    assert "switched the budgets off for the DAGs crit*" in fleet.page("in-force")

    fleet.ledger.start()
    fleet.prod._client.post(
        "/dex/switch", json={"mode": "enforce"}, headers={"X-Requested-With": "test"}
    ).raise_for_status()
    fleet.alert("switch", "The budgets are on again")
    until(lambda: [entry["code"] for entry in fleet.dex.entries(kind="switch")] == ["off", "on"], 90, every=1)
    assert fleet.prod.trigger("critical", sql=QUICK).ended() == "failed"
    assert [entry["status"] for entry in fleet.dex.entries(run_id=run.id, kind="settlement")] == ["success"]


def a_backfill_waits_the_critical_dag_runs_and_a_top_up_ends_the_wait(fleet):
    def status():
        return json.loads(fleet.command("status", "--json")[1])

    def tasks():
        path = "/dags/history/dagRuns/~/taskInstances"
        found = fleet.prod.api("GET", path)["task_instances"]
        return [
            (each["state"], each["try_number"]) for each in found if each["dag_run_id"].startswith("backfill")
        ]

    fleet.dex.policy(  # The common part is nothing, and so is overspent.
        budget={"session_ceiling": "1 credit", "set_aside": [{"tags": "critical", "amount": "100%"}]},
        overrides=[{"run_types": "backfill", "budget": {"on_refusal": "wait"}}],
        waiting={"every": "5s"},
    )
    fleet.published()
    fleet.prod.api(
        "POST", "/backfills", dag_id="history", from_date="2020-01-01T00:00Z", to_date="2025-01-01T00:00Z"
    )
    until(lambda: tasks() == [("up_for_reschedule", 1)] * 2, 180, every=0.5)
    assert fleet.prod.trigger("critical", sql=QUICK).ended() == "success"
    waiting = [each["for"] for each in status()["waiting"]]
    assert (len(waiting), "is set aside for [tags: critical]" in waiting[0], fleet.dex.sent("-02-29")) == (
        2,
        True,
        [],
    )

    assert fleet.command("top-up", "session_ceiling", "1 credit", "--why", "Finish the backfill")[0] == 0
    until(lambda: tasks() == [("success", 1)] * 2, 180, every=0.5)
    assert [len(fleet.dex.sent(f"{year}-02-29")) for year in (2020, 2024)] == [1, 1]
