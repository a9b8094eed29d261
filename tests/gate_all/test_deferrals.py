"""Stock tasks that query Snowflake from the triggerer."""

import textwrap

import pytest

from tests.dbt_tools.support import IS_FULL
from tests.gate_all.conftest import STOCK
from tests.support.cluster import Cluster
from tests.support.deployment import TPCH
from tests.support.programs import until

SENSOR = "SqlSensor(task_id='t', sql={!r}, deferrable=True, poke_interval=0.1, timeout=200)"
TRANSFER = f"""
from airflow.providers.common.sql.operators.generic_transfer import GenericTransfer
GenericTransfer(task_id="t", sql="select r_regionkey from {TPCH}.region order by 1", destination_table="copied", page_size=2,
    source_conn_id="snowflake_default", destination_conn_id="snowflake_default", deferrable=%s)
"""


def capped_and_tagged(dex, text):
    return [(each.timeout <= 60, '"task_id":"t"' in each.query_tag) for each in dex.sent(text)]


def test_a_deferred_sensor_has_one_budget_for_all_its_pokes(dex, stock):
    dex.policy(budget={"ceiling": 4})
    task = stock(SENSOR.format("select system$wait(1.2) is null"), retries=1)["tasks"]["t"]
    report = task["dex_ledger"]
    assert (task["state"], task["tries"], report["code"] in ("killed_at_budget", "budget_spent")) == (
        "failed",
        1,
        True,
    )
    assert (3 <= len(dex.sent("system$wait")) <= 4, dex.ran("system$wait") < 5.2) == (True, True)
    assert report["billed_seconds"] == pytest.approx(dex.billed(), abs=0.5)
    assert len(dex.entries(kind="refusal")) == 1
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("mode", ["observe", "enforce"])
@pytest.mark.parametrize("deferrable", [True, False])
def test_a_paged_transfer_is_gated_and_not_named(dex, stock, caplog, mode, deferrable):
    dex.admin("create table copied (n int)")
    dex.policy({"refuse_ungated": True}, {"mode": mode})
    task = stock(TRANSFER % deferrable)["tasks"]["t"]
    assert (task["state"], "cannot reach" in caplog.text) == ("success", False)
    assert set(capped_and_tagged(dex, "r_regionkey")) == {(mode == "enforce", True)}
    assert task["dex_ledger"]["billed_seconds"] == pytest.approx(dex.billed(), abs=0.5)
    dex.assert_ledger_equals_meter()
    assert dex.peek("select n from copied order by 1") == [(n,) for n in range(5)]


def test_a_deferred_transfer_is_refused_before_it_spends(dex, stock):
    dex.policy(budget={"run_ceiling": 1})
    task = stock(TRANSFER % True, retries=1)["tasks"]["t"]
    assert (task["state"], task["tries"], task["dex_ledger"]["code"]) == ("failed", 1, "budget_too_small")
    assert dex.sent("r_regionkey") == []


def test_a_trigger_of_the_users_own_that_logs_in_is_named(dex, stock):
    dex.policy({"refuse_ungated": True})
    task = stock("""
        from airflow.sdk import BaseOperator
        from airflow.triggers.base import BaseTrigger

        class Mine(BaseTrigger):
            def serialize(self): ...
            async def run(self):
                yield SnowflakeHook().get_first("select 1")

        class Defers(BaseOperator):
            def execute(self, context):
                self.defer(trigger=Mine(), method_name="execute")

        Defers(task_id="t")
    """)["tasks"]["t"]
    assert (task["state"], "its trigger Mine uses Snowflake" in task["dex_ledger"]["message"]) == (
        "failed",
        True,
    )


@pytest.mark.skipif(not IS_FULL, reason="It starts Celery and a triggerer. Set DEX_FULL=1.")
@pytest.mark.timeout(900)
def test_both_under_celery_and_a_real_triggerer(dex, postgres, stock):
    dex.use_ledger(postgres.new_database())
    dex.admin("create table copied (n int)", "create table flag (n int)")
    budgets = {
        "observed": {"mode": "observe"},
        "enforced": {},
        "refused": {"run_ceiling": 1},
        "stopped": {"ceiling": 3},
    }
    dex.policy(
        {"refuse_ungated": True}, overrides=[{"dags": name, "budget": keys} for name, keys in budgets.items()]
    )
    dags = {}
    for name in budgets:
        wait = 2 if name == "stopped" else 0.1
        sensor = SENSOR.format(
            f"select count(*) from flag where system$wait({wait}) is not null"
            if wait < 1
            else "select system$wait(2) is null"
        )
        transfer = (TRANSFER % True).replace(
            " order by 1", f" where system$wait({wait}) is not null order by 1"
        )
        body = f"{sensor.replace('0.1, timeout', '2, timeout')}\n{transfer}".replace(
            'task_id="t"', 'task_id="transfer"'
        )
        dags[f"{name}.py"] = STOCK.format(name=name, retries=1) + textwrap.indent(body, "    ")
    components = ("api-server", "scheduler", "worker", "triggerer")
    with Cluster(dex.folder, postgres.new_database(), dags, dex.env, components) as cluster:
        runs = {name: cluster.trigger(name) for name in budgets}
        for name in ("observed", "enforced"):
            until(lambda: runs[name].task("t")["state"] == "deferred", 300, every=0.5)  # noqa: B023
        dex.peek("insert into analytics.public.flag values (1)")
        ended = {name: run.ended(400) for name, run in runs.items()}
        found = {
            name: {(run.task(each)["try_number"], run.xcom(each)["code"]) for each in ("t", "transfer")}
            for name, run in runs.items()
        }
    assert ended == {"observed": "success", "enforced": "success", "refused": "failed", "stopped": "failed"}
    assert found.pop("stopped") <= {(1, "killed_at_budget"), (1, "budget_spent")}
    assert found == {"observed": {(1, None)}, "enforced": {(1, None)}, "refused": {(1, "budget_too_small")}}
    assert not any('"refused"' in each.query_tag for each in dex.sent("system$wait"))
    dex.assert_ledger_equals_meter()
    assert dex.peek("select count(*) from analytics.public.copied where n = 4") == [(2,)]
