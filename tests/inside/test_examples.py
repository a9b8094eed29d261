"""The example DAGs, with the example policy."""

from pathlib import Path

from airflow_dex.guard import split
from tests.support.deployment import XS

DAGS = Path(__file__).parents[2] / "dags"


def run(dex, dag_id):
    dex.policy_file.write_text((DAGS / "dex.yml").read_text())
    return dex.run_file((DAGS / f"{dag_id}.py").read_text(), dag_id)


def test_inside_snowflake(dex):
    dex.admin(*split((DAGS / "inside_snowflake.sql").read_text()))
    dex.sandbox.dbt_project("analytics.etl.core_models", XS, ["create table mart as select * from revenue"])
    tasks = run(dex, "inside_snowflake")["tasks"]

    assert [(task["state"], task["dex_ledger"]["approximate"]) for task in tasks.values()] == [
        ("success", True)
    ] * 3
    assert dex.peek("select count(*), (select count(*) from etl.loads) from etl.mart") == [(3, 1)]
    dex.assert_ledger_equals_meter()


def test_deferred_batch(dex):
    assert run(dex, "deferred_batch")["run_state"] == "success"
    assert dex.peek("select sum(orders) from orders_by_status") == [(15_000,)]
    dex.assert_ledger_equals_meter()
