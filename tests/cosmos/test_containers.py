"""KUBERNETES and DOCKER: the command and environment that the operator builds, run in an image."""

import json
import time
from unittest.mock import Mock

import pytest
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from kubernetes.client import ApiException

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate import window as open_window
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.cosmos import DexSnowflakeProfileMapping
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.container import on_worker
from airflow_dex.executions.container.messages import ContainerOutcome, ContainerReservation
from airflow_dex.integration.cosmos.rules import prepare
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.gate_context import GateContext
from tests.cosmos.test_local import outcome
from tests.cosmos.test_tpch_in_each_mode import build
from tests.support.dbt_project import IMPORTS, dbt_dag, mapped, model, write_project
from tests.support.deployment import TPCH, XL, XS
from tests.support.programs import until

WAITS = "select system$wait(60) as a"


def pod(dex, image, files, mapping="", arguments=""):
    return f"""{IMPORTS}
from cosmos.operators.kubernetes import DbtRunKubernetesOperator
DbtRunKubernetesOperator(
    task_id="pod", image="dbt", project_dir={image.holding(write_project(dex.folder, files))!r},
    profile_config={mapped(mapping)}, {arguments}
)
"""


def reserve(try_number):
    gate_context = GateContext(TaskKey("dag", "run", "pod", try_number=try_number))
    rules, _ = prepare(gate_context, DexSnowflakeProfileMapping(budget=10))
    return gate_context, on_worker.ContainerRun(gate_context.gate, rules, None, stop=list)


def window(env):
    return ContainerReservation.decoded(env["AIRFLOW_DEX_RESERVATION"]).reservation.windows[0]


def test_a_group_keeps_each_nodes_budget_and_warehouse(dex, image, checked_in):
    files = {
        "models/runaway.sql": model(WAITS, meta={"dex": {"budget": 2}}),
        "models/large.sql": model(snowflake_warehouse=XL),
    }
    body = dbt_dag(
        dex,
        files,
        "ExecutionMode.DOCKER",
        operator_args={"image": "dbt"},
        manifest=True,
        profile=checked_in(),
    )
    image.holding(dex.folder / "project")
    tasks = dex.run(body, retries=1)["tasks"]
    assert outcome(tasks["dbt.runaway_run"]) == ("failed", 1, "killed_at_budget")
    assert [(s.timeout, s.error_code) for s in dex.sent("system$wait")] == [(2, 630)]
    assert (tasks["dbt.large_run"]["state"], tasks["dbt.large_run"]["dex_ledger"]["warehouse"]) == (
        "success",
        XL,
    )
    assert [spec["environment"]["AIRFLOW_DEX_LOGIN"] for spec in image.specs] == ["-", "-"]
    dex.assert_ledger_equals_meter()


def test_one_container_spends_on_several_warehouses_and_keeps_each_nodes_budget(dex, image):
    files = {
        "models/small.sql": model(),
        "models/large.sql": model(snowflake_warehouse=XL),
        "models/runaway.sql": model(WAITS, meta={"dex": {"budget": 2}}),
        "dbt_project.yml": "query-comment: mine",
    }
    task = dex.run(pod(dex, image, files, f"container_warehouses={XL!r}"))["tasks"]["pod"]
    assert (task["dex_ledger"]["code"], set(task["dex_ledger"]["warehouses"])) == (
        "killed_at_budget",
        {XS, XL},
    )
    assert [row[1] for row in dex.admin("show tables in schema analytics.public")] == ["LARGE", "SMALL"]
    assert [(s.timeout, s.error_code) for s in dex.sent("system$wait")] == [(2, 630)]
    dex.assert_ledger_equals_meter()


def test_a_worker_that_may_not_make_the_secret_starts_no_pod_and_is_charged_nothing(dex, image):
    KubernetesPodOperator.client.create_namespaced_secret = Mock(side_effect=ApiException(403))
    task = dex.run(pod(dex, image, {"models/m.sql": model()}), retries=1)["tasks"]["pod"]
    assert (outcome(task), image.runs, dex.billed()) == (("failed", 1, "credentials"), [], 0)
    assert "create, patch and delete on secrets" in task["dex_ledger"]["message"]


def test_the_guard_runs_in_the_container_and_the_credential_shows_nowhere(dex, image, capfd, caplog):
    files = {
        "models/fine.sql": model(query_tag="mine"),
        "models/nosy.sql": model("select * from analytics.public.secret"),
        "models/untimed.sql": model(pre_hook="alter session set statement_timeout_in_seconds = 0"),
        "models/large.sql": model(snowflake_warehouse=XL),
        "models/resized.sql": model(pre_hook=f"alter warehouse {XS} set warehouse_size = large"),
        "models/prying.sql": model("select '{{ env_var('AIRFLOW_DEX_LOGIN', 'unset') }}' as login"),
    }
    dex.policy({"databases": [TPCH]})
    run = dex.run(pod(dex, image, files, arguments="cmds=['dbt']"), retries=1)
    assert outcome(run["tasks"]["pod"])[:2] == ("failed", 1)
    [started] = image.runs
    assert started.command[:4] == ["python", "-m", "airflow_dex.container", "run"]
    log = b"".join(started.log).decode()
    assert all(f"[{code}]" in log for code in ("source_not_allowed", "warehouse_not_listed"))
    assert 0 < dex.sent("table ANALYTICS.PUBLIC.untimed")[0].timeout <= 60
    assert "cannot resume or alter" in log and "container_warehouses" in log
    assert [row[1] for row in dex.admin("show tables in schema analytics.public")] == [
        "FINE",
        "PRYING",
        "UNTIMED",
    ]
    assert dex.peek("select login from prying") == [("unset",)]
    assert dex.sent("table ANALYTICS.PUBLIC.fine")[0].query_tag == "mine"
    assert json.loads(dex.sent("table ANALYTICS.PUBLIC.prying")[0].query_tag)["run_id"] == run["run_id"]
    shown = "".join(capfd.readouterr()) + caplog.text + repr(run) + repr(dex.entries()) + repr(image.specs)
    assert "Running command" in shown and started.env["AIRFLOW_DEX_LOGIN"][-80:] not in shown
    [secret] = image.deleted_secrets
    assert (image.secrets, secret["metadata"]["ownerReferences"][0]["kind"]) == ({}, "Pod")
    dex.assert_ledger_equals_meter()


def test_a_pod_that_starts_after_its_deadline_spends_nothing(dex, image, monkeypatch):
    monkeypatch.setattr(on_worker, "START_UP", 0)
    image.before_start = lambda env: time.sleep(max(0, window(env).deadline - time.time()))
    task = dex.run(pod(dex, image, {"models/m.sql": model()}, "budget=1"))["tasks"]["pod"]
    assert (task["dex_ledger"]["code"], task["dex_ledger"]["billed_seconds"]) == ("stopped", 0)
    assert dex.sandbox.billed_seconds(XS) == 0


def test_each_resume_is_charged_its_minute_within_the_budget(dex, image):
    """The models run one after another, and the warehouse suspends while dbt sleeps between them."""
    dex.admin(f"alter warehouse {XS} set auto_suspend = 1")
    dex.policy(budget={"session_ceiling": 175})
    pause = "{% if execute %}{% set t = modules.datetime.datetime %}{% set began = t.now() %}{% for _ in range(99999) %}{% if (t.now() - began).total_seconds() < 2 %}{% do run_query('show warehouses') %}{% endif %}{% endfor %}{% endif %}"
    files = {f"models/m{n}.sql": pause + model(f"select {n} as n, * from {TPCH}.region") for n in range(3)}
    task = dex.run(pod(dex, image, files, "profile_args={'threads': 1}"))["tasks"]["pod"]
    assert task["dex_ledger"]["code"] == "stopped"
    assert dex.sandbox.billed_seconds(XS) == pytest.approx(120, abs=1)
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("mode", ["Kubernetes", "Docker"])
def test_an_image_without_our_module_fails_and_is_charged_nothing(dex, image, checked_in, monkeypatch, mode):
    monkeypatch.setattr(on_worker, "CACHED_WITHIN", 0)
    del image.env["PYTHONPATH"]
    project = image.holding(write_project(dex.folder, {"models/m.sql": model()}))
    task = dex.run(build(mode, "image='dbt'", project, checked_in()))["tasks"]["build"]
    assert b"No module named 'airflow_dex'" in b"".join(image.runs[0].log)
    assert not any(login.application == "dbt" for login in dex.sandbox.logins())
    assert (task["state"], dex.billed()) == ("failed", 0)
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(
    ("has_exited", "runs_on", "auto_suspend", "fate"),
    [
        (True, False, 60, "proved"),
        (False, False, 60, "held"),
        (True, True, 60, "held"),
        (True, False, 50, "in full"),
    ],
)
def test_a_container_with_no_outcome_is_charged_until_it_is_proved_over(
    dex, monkeypatch, has_exited, runs_on, auto_suspend, fate
):
    monkeypatch.setattr(on_worker, "CACHED_WITHIN", 0)
    dex.sandbox.reset(auto_suspend)
    gate_context, run = reserve(1)
    with dex.sandbox.connect() as container:
        container.cursor().execute(f"use warehouse {XS}").execute("select system$wait(0.1)")
        if runs_on:
            container.cursor().execute_async(WAITS)
            until(lambda: any(statement.warehouse for statement in dex.sent(WAITS)), 60)
        run.settle([], has_exited=has_exited)
    gate_context.close()
    ledger, in_full = settings.ledger(), fate != "proved"
    assert len(ledger.open_windows()) == (fate == "held")
    if fate == "held":  # Two days later, the next admission finds it.
        with ledger.transaction(time.time() + 2 * 86400) as transaction:
            transaction.expire_overdue()
    until_deadline = run.reservation.windows[0].deadline - run.reservation.started
    seconds = until_deadline if in_full else time.time() - run.reservation.started
    assert dex.sandbox.billed_seconds(XS) - 1 <= dex.billed() <= seconds + auto_suspend + 1
    assert (dex.billed() > on_worker.START_UP) == in_full


def test_a_pod_that_is_told_to_stop_cancels_its_statement(dex, image):
    image.meanwhile = lambda process: until(lambda: dex.sent("system$wait"), 200) and process.terminate()
    task = dex.run(pod(dex, image, {"models/m.sql": model(WAITS)}))["tasks"]["pod"]
    assert (task["state"], task["dex_ledger"]["code"]) == ("failed", "stopped")
    assert [statement.error_code for statement in dex.sent("system$wait")] == [604]
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("mode", ["Kubernetes", "Docker"])
def test_a_lowered_limit_stops_a_container_and_its_outcome_is_kept(dex, image, checked_in, monkeypatch, mode):
    monkeypatch.setattr(open_window, "RENEW_EVERY", 1.0)
    image.meanwhile = lambda _: (
        until(lambda: dex.sent("system$wait"), 200) and dex.policy(budget={"session_ceiling": 70})
    )
    project = image.holding(write_project(dex.folder, {"models/m.sql": model(WAITS)}))
    task = dex.run(build(mode, "image='dbt'", project, checked_in()))["tasks"]["build"]
    assert (task["state"], task["dex_ledger"]["code"]) == ("failed", "killed_at_budget")
    assert "raise budget.session_ceiling to" in task["dex_ledger"]["message"]
    assert [statement.error_code for statement in dex.sent("system$wait")] == [604]
    dex.assert_ledger_equals_meter()


def test_a_retry_leaves_a_dead_workers_window_held_and_takes_no_outcome_of_it(dex):
    (dead, first), (retry, second) = reserve(1), reserve(2)
    assert (dex.billed(), len(settings.ledger().open_windows())) == (0, 2)
    line, ours = ContainerOutcome(reservation_id=first.reservation.id).line(), second.reservation.id
    assert ContainerOutcome.found([line, ContainerOutcome(reservation_id=ours).line()[:-8]], ours) is None
    assert ContainerOutcome.found([f"2027-01-01T00:00:00Z {line}"], first.reservation.id)
    for gate_context, run in ((dead, first), (retry, second)):
        run.settle([])
        gate_context.close()


def test_no_container_starts_when_the_budget_is_spent(dex, image):
    dex.policy(budget={"session_ceiling": 0})
    task = dex.run(pod(dex, image, {"models/m.sql": model()}), retries=1)["tasks"]["pod"]
    assert (outcome(task), image.runs) == (("failed", 1, "budget_spent"), [])


def test_a_pod_with_its_own_secret_is_passed_no_credential_and_observe_mode_refuses_nothing(dex, image):
    connection = json.loads(dex.env["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"])["extra"]
    login = {key: connection[key] for key in ("account", "host", "port")} | {
        "user": "POD",
        "password": "secret",
    }
    passed = []

    def mount_secret(env):
        passed.append(env["AIRFLOW_DEX_LOGIN"])
        env["AIRFLOW_DEX_LOGIN"] = json.dumps(login)

    image.before_start = mount_secret
    dex.policy({"databases": ["ELSEWHERE"]}, {"mode": "observe"})
    secret = "__import__('airflow.providers.cncf.kubernetes.secret', fromlist=['']).Secret"
    arguments = f"secrets=[{secret}('env', 'AIRFLOW_DEX_LOGIN', 'snowflake', 'login')]"
    arguments += ", extra_context={'dbt_node_config': {'config': {'meta': {'dex': {'budgte': 2}}}}}"
    task = dex.run(pod(dex, image, {"models/m.sql": model()}, arguments=arguments))["tasks"]["pod"]
    assert (task["state"], sorted(task["dex_ledger"]["would_refuse"]), passed) == (
        "success",
        ["policy_invalid", "source_not_allowed"],
        [None],
    )
    assert {login.user for login in dex.sandbox.logins() if login.application == "dbt"} == {"POD"}
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("ledger", ["up", "down"])
def test_observe_mode_charges_a_containers_work_on_a_warehouse_that_was_not_reserved(
    dex, image, monkeypatch, ledger
):
    def down(*_):
        raise DexRefusal("ledger_unreachable", "The ledger is down.")

    dex.policy(budget={"mode": "observe"})
    if ledger == "down":
        monkeypatch.setattr(Ledger, "reserve", down)
    files = {"models/small.sql": model(), "models/large.sql": model(snowflake_warehouse=XL)}
    task = dex.run(pod(dex, image, files))["tasks"]["pod"]
    assert (task["state"], set(task["dex_ledger"]["warehouses"])) == ("success", {XS, XL})
    assert dex.billed(XL) > 59
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(
    ("module", "name", "mode"),
    [
        ("watcher_kubernetes", "DbtProducerWatcherKubernetesOperator", "WATCHER_KUBERNETES"),
        ("watcher_kubernetes", "DbtRunWatcherKubernetesOperator", "WATCHER_KUBERNETES"),
        ("airflow_async", "DbtSeedAirflowAsyncOperator", "AIRFLOW_ASYNC"),
    ],
)
def test_any_other_mode_is_refused_by_name(dex, image, module, name, mode):
    node = "extra_context={'dbt_node_config': {'unique_id': 'model.small.m'}}"
    body = f"""{IMPORTS}
from cosmos.operators.{module} import {name}
{name}(task_id="other", image="dbt", project_dir="/project", profile_config={mapped()}, {node})
"""
    task = dex.run(body, retries=1)["tasks"]["other"]
    assert outcome(task) == ("failed", 1, "not_gated")
    assert mode in task["dex_ledger"]["message"]
    assert (image.runs, dex.sandbox.logins()) == ([], [])
