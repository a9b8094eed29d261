"""WATCHER: one dbt build, in which each node is admitted, charged and shown by itself."""

import time

import pytest
from cosmos.operators._watcher.base import BaseConsumerSensor

import airflow_dex.cosmos  # noqa: F401  (It wraps the methods that a test goes on to patch.)
from tests.cosmos.test_local import SUBPROCESS, outcome
from tests.sharing.test_waiting import once_waiting
from tests.support.dbt_project import dbt_dag, model
from tests.support.deployment import XL, XS

# dag.test() runs one task at a time, so a consumer that started first would wait for ever.
PRODUCER_FIRST = """
producer = dbt.children["dbt.dbt_producer_watcher"]
for consumer in dbt.iter_tasks():
    if consumer is not producer and not consumer.upstream_task_ids:
        consumer.trigger_rule = "all_done"
        producer >> consumer
"""

FILES = {
    "models/runaway.sql": model("select system$wait(60) as a", meta={"dex": {"budget": 2}}),
    "models/after_runaway.sql": model("select * from {{ ref('runaway') }}"),
    "models/misspelt.sql": model(meta={"dex": {"budgte": 2}}),
    "models/small.sql": model(),
    "models/large.sql": model("select * from {{ ref('small') }}", snowflake_warehouse=XL),
    "models/tests.yml": "models: [{name: large, columns: [{name: r_name, data_tests: [unique, not_null]}]}]",
}


@pytest.mark.parametrize("deferred", [False, True])
def test_a_node_over_its_budget_fails_only_its_own_branch(dex, monkeypatch, deferred):
    resumed, complete = [], BaseConsumerSensor.execute_complete
    if deferred:  # Each consumer's first look comes too early, so it hands over to its trigger.
        monkeypatch.setattr(BaseConsumerSensor, "_get_node_status", lambda *_: None)
        monkeypatch.setattr(BaseConsumerSensor, "_get_producer_task_status", lambda *_: "running")

    def execute_complete(task, *args, **kwargs):  # A task resumes by this name.
        resumed.append(task)
        return complete(task, *args, **kwargs)

    monkeypatch.setattr(BaseConsumerSensor, "execute_complete", execute_complete)
    execution = "ExecutionMode.WATCHER" + ("" if deferred else f", {SUBPROCESS}")
    body = dbt_dag(dex, FILES, execution, operator_args={"deferrable": deferred}, manifest=True)
    tasks = dex.run(body + PRODUCER_FIRST + "producer.retries = 0", retries=1)["tasks"]
    ledgers = {name: task["dex_ledger"] for name, task in tasks.items() if "dex_ledger" in task}
    assert {name: outcome(tasks[name]) for name in ledgers} == {
        "dbt.dbt_producer_watcher": ("failed", 1, None),
        "dbt.runaway_run": ("failed", 1, "killed_at_budget"),
        "dbt.misspelt_run": ("failed", 1, "policy_invalid"),
        "dbt.small_run": ("success", 1, None),
        "dbt.large.run": ("success", 1, None),
        "dbt.large.test": ("success", 1, None),
    }
    assert (tasks["dbt.after_runaway_run"]["state"], len(resumed)) == ("upstream_failed", 5 * deferred)
    assert (ledgers["dbt.large.run"]["warehouse"], ledgers["dbt.large.test"]["warehouse"]) == (XL, XS)
    assert ledgers["dbt.runaway_run"]["statement_seconds"] == pytest.approx(dex.ran("system$wait"), abs=1)
    assert {s.query_id for s in dex.sent("dbt_internal_test")} <= set(ledgers["dbt.large.test"]["query_ids"])
    assert {"model.small.runaway", "model.small.large"} <= {entry["node"] for entry in dex.entries()}
    assert sum(ledger["billed_seconds"] for ledger in ledgers.values()) == pytest.approx(
        dex.billed(XS) + dex.billed(XL), abs=0.1
    )
    dex.assert_ledger_equals_meter()


def test_a_consumers_retry_runs_dbt_through_the_gate(dex):
    """The model is broken in the producer's build, and runs away when its consumer builds it."""
    select = "select {{ 'nonsense' if flags.WHICH == 'build' else 'system$wait(60)' }} as a"
    body = dbt_dag(dex, {"models/m.sql": model(select)}, "ExecutionMode.WATCHER", "budget=2", manifest=True)
    tasks = dex.run(body + PRODUCER_FIRST, retries=2)["tasks"]
    assert outcome(tasks["dbt.m_run"]) == ("failed", 2, "killed_at_budget")
    assert [(s.timeout, s.error_code) for s in dex.sent("system$wait")] == [(2, 630)]
    assert [entry["try_number"] for entry in dex.entries(task_id="dbt.m_run", kind="settlement")] == [2]
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(
    ("dbt", "comment"),
    [
        ("dbt_2", None),
        ("dbt_2", "{comment: 'for {{ target.name }}', append: true}"),
        ("dbt_1_10", "{comment: \"{{ return('for prod') }}\", append: false}"),
        (None, "null"),
    ],
)
def test_each_dbt_has_each_nodes_budget_whatever_its_query_comment(dex, request, dbt, comment):
    files = {name: FILES[name] for name in ("models/runaway.sql", "models/small.sql", "models/large.sql")}
    files |= {"seeds/s.csv": "id\n1\n", "dbt_project.yml": f"query-comment: {comment}" if comment else ""}
    program = dbt and f", {SUBPROCESS}, dbt_executable_path={str(request.getfixturevalue(dbt) / 'bin/dbt')!r}"
    body = dbt_dag(dex, files, f"ExecutionMode.WATCHER{program or ''}", manifest=True)
    tasks = dex.run(body + PRODUCER_FIRST + "producer.retries = 0")["tasks"]
    ledgers = {
        name: tasks[f"dbt.{name}"]["dex_ledger"]
        for name in ("runaway_run", "small_run", "large_run", "s_seed")
    }
    assert {name: (each["code"], each["warehouse"]) for name, each in ledgers.items()} == {
        "runaway_run": ("killed_at_budget", XS),
        "small_run": (None, XS),
        "large_run": (None, XL),
        "s_seed": (None, XS),
    }
    [runaway] = dex.sent("system$wait")
    assert (runaway.timeout, dex.sent("airflow-dex")) == (2, [])
    assert ("/* for prod */" in runaway.sql, "/*" in runaway.sql) == (
        "for" in str(comment),
        comment != "null",
    )
    dex.assert_ledger_equals_meter()


def test_consumers_wait_for_a_producer_that_waits_for_budget(dex):
    """With no edge between them, a consumer that did not wait would hold `dag.test()`'s only worker for ever."""
    dex.policy(budget={"session_ceiling": 10}, waiting={"every": "1s"})
    files, poking = {"models/m.sql": model()}, {"deferrable": False}
    body = dbt_dag(
        dex, files, "ExecutionMode.WATCHER", "on_refusal='wait'", operator_args=poking, manifest=True
    )
    with once_waiting(1, lambda: time.sleep(3) or dex.policy(waiting={"every": "1s"}) or "raised") as raised:
        tasks = dex.run(body)["tasks"]
    assert raised.result() == "raised"
    assert [outcome(tasks[f"dbt.{name}"]) for name in ("dbt_producer_watcher", "m_run")] == [
        ("success", 1, None)
    ] * 2
