"""A resize around a task group."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from sqlalchemy import select

from airflow_dex.core.ledger.schema import resizes
from airflow_dex.core.warehouses.resizing import Resizer
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import account_of
from airflow_dex.operators.warehouse import DexResizeWarehouseOperator
from tests.support.deployment import TPCH, XS
from tests.warehouse.examples import run_example, states

HEAD = """
from airflow.sdk import TaskGroup
from airflow_dex.operators.warehouse import resized
with TaskGroup("g") as group:
"""


@pytest.fixture(autouse=True)
def may_resize(dex):
    dex.grant("resize", XS)


def size(dex):
    return next(row[3] for row in dex.admin("show warehouses") if row[0] == XS)


def stored_claims():
    with settings.ledger().database.reading() as connection:
        return connection.execute(select(resizes)).all()


@contextmanager
def resizer():
    gate_context = GateContext()
    try:
        yield Resizer(gate_context.gate, account_of(gate_context, "snowflake_default"), XS)
    finally:
        gate_context.close()


def test_the_example_is_charged_at_each_size_and_leaves_no_tail(dex):
    dex.sandbox.reset(auto_suspend=600)
    run = run_example(dex, "heavy_rebuild")

    assert set(states(run).values()) == {"success"}
    assert run["tasks"]["rebuild.resize"]["return_value"] == {
        "warehouse": XS,
        "size": "MEDIUM",
        "original": "XSMALL",
    }
    assert (size(dex), dex.state(), stored_claims()) == ("X-Small", "SUSPENDED", [])
    assert dex.sandbox.credits(XS) == pytest.approx(4 * 60 / 3600, rel=0.25)
    dex.assert_ledger_equals_meter()


def test_the_size_is_restored_when_the_group_fails_and_the_run_still_fails(dex):
    run = dex.run(
        f"""{HEAD}
    Sql(task_id="fine", sql="select count(*) from {TPCH}.nation") >> Sql(task_id="broken", sql="select * from nothing")
Sql(task_id="before", sql="select count(*) from {TPCH}.nation") >> group
resized(group, "large") >> Sql(task_id="after", sql="select 1")
"""
    )

    assert list(states(run))[:4] == ["before", "g.resize", "g.fine", "g.broken"]
    assert (states(run)["g.restore_size"], states(run)["after"]) == ("success", "upstream_failed")
    assert (run["run_state"], size(dex)) == ("failed", "X-Small")
    assert dex.sandbox.credits(XS) > 8 * 60 / 3600
    in_xcoms = sum(task["dex_ledger"]["credits"] for task in run["tasks"].values() if "dex_ledger" in task)
    assert in_xcoms == pytest.approx(dex.sandbox.credits(XS), rel=0.02)
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(
    ("code", "words"),
    [("budget_too_small", "budget.run_ceiling"), ("not_allowed", "GRANT MODIFY ON WAREHOUSE")],
)
def test_a_resize_that_is_refused_leaves_nothing_behind(dex, code, words):
    if code == "not_allowed":
        dex.admin(f"revoke modify on warehouse {XS} from role transformer")
    else:
        dex.policy(budget={"run_ceiling": "0.1 credits"})
    run = dex.run(f"{HEAD}    Sql(task_id='work', sql='select 1')\nresized(group, 'XLARGE')")

    refusal = run["tasks"]["g.resize"]["dex_ledger"]
    assert (refusal["code"], words in refusal["message"]) == (code, True)
    assert (states(run)["g.work"], size(dex), stored_claims()) == ("upstream_failed", "X-Small", [])


def test_the_claim_of_a_run_that_ended_without_its_teardown_is_dropped(dex):
    with resizer() as lost:
        lost.claim('["gone", "run", "g.resize", -1]', 16, [], dex.hook().run)
    run = dex.run(f"{HEAD}    Sql(task_id='work', sql='select 1')\nresized(group, 'SMALL')")

    assert run["tasks"]["g.resize"]["return_value"] == {
        "warehouse": XS,
        "size": "SMALL",
        "original": "XSMALL",
    }
    assert (size(dex), stored_claims()) == ("X-Small", [])


def test_the_next_gated_task_restores_the_size_that_an_ended_run_left(dex):
    ended = dex.run("Sql(task_id='t', sql='show tables')", dag_id="timed_out")["run_id"]
    with resizer() as lost:
        lost.claim(json.dumps(["timed_out", ended, "g.resize", -1]), 16, [], dex.hook().run)
        lost.claim('["in_another_airflow", "run", "g.resize", -1]', 2, [], dex.hook().run)
    run = dex.run(f"Sql(task_id='work', sql='select count(*) from {TPCH}.nation')")

    assert (run["run_state"], size(dex), len(stored_claims())) == ("success", "Small", 1)
    assert dex.entries(task_id="work")[0]["detail"]["rate"] == 2


def test_the_size_is_restored_while_the_ledger_is_down(dex):
    dex.setenv(AIRFLOW__DEX__LEDGER_CONN_ID="")
    run = dex.run(
        f"""{HEAD}
    @task
    def outage():
        import os
        os.environ["AIRFLOW__DEX__LEDGER_CONN_ID"] = "missing"
    outage()
resized(group, "LARGE").children["g.restore_size"].retries = 0
"""
    )

    assert run["tasks"]["g.restore_size"]["dex_ledger"]["code"] == "ledger_unreachable"
    assert size(dex) == "X-Small"


def test_overlapping_runs_get_the_larger_size_and_the_last_restores(dex):
    sizes = []
    with resizer() as one, resizer() as other:
        for step in (
            lambda: one.claim("a", 8, [], dex.hook().run),
            lambda: other.claim("b", 4, [], dex.hook().run),
            lambda: one.claim("a", 8, [], dex.hook().run),
            lambda: one.release(["a"]),
            lambda: one.release(["a"]),
            lambda: other.release(["b"]),
        ):
            step()
            sizes.append(size(dex))

    assert sizes == ["Large", "Large", "Large", "Medium", "Medium", "X-Small"]


def test_racing_runs_always_end_at_the_original_size(dex_on_each_ledger):
    dex = dex_on_each_ledger

    def group(number):
        with resizer() as mine:
            mine.claim(str(number), random.Random(number).choice([2, 4, 8]), [], dex.hook().run)
            return mine.release([str(number)])

    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(group, range(6)))) == 6

    assert (size(dex), stored_claims()) == ("X-Small", [])


def test_a_size_that_does_not_exist_fails_the_import():
    with pytest.raises(ValueError, match="from XSMALL to X6LARGE"):
        DexResizeWarehouseOperator(task_id="resize", size="huge")
