"""The SQL API operator under `dag.test()`, which runs a trigger in line."""

import json
from contextlib import suppress

import pytest

from airflow_dex.exceptions import DexRefusal
from tests.support.deployment import TPCH, XL, XS

IMPORTS = """
from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator as Api
"""

both_ways = pytest.mark.parametrize("deferrable", [True, False], ids=["deferred", "on_the_worker"])


def run(dex, arguments, **more):
    with suppress(DexRefusal):
        dex.entries()  # On a busy machine, creating the ledger would take seconds out of the first window.
    return dex.run(f"{IMPORTS}Api(task_id='t', {arguments})", **more)["tasks"]["t"]


@both_ways
def test_a_statement_runs_on_the_pin_with_the_budget_as_its_timeout(dex, deferrable):
    dex.connection(warehouse=XL)
    task = run(dex, f"sql='select system$wait(1)', budget=20, access='write', deferrable={deferrable}")

    [statement] = dex.sent("system$wait(1)")
    ledger = task["dex_ledger"]
    assert (task["state"], ledger["status"], statement.warehouse) == ("success", "success", XS)
    assert 18 <= statement.timeout <= 20
    assert json.loads(statement.query_tag)["task_id"] == "t"
    assert task["query_ids"] == ledger["query_ids"] == [statement.query_id]
    assert ledger["statement_seconds"] == pytest.approx(statement.ended - statement.started, abs=1)
    [entry] = dex.entries()
    assert ledger["billed_seconds"] == pytest.approx(entry["billed_seconds"], abs=0.01)
    assert "approximate" not in ledger
    dex.assert_ledger_equals_meter()


def test_a_batch_shares_one_deadline(dex):
    batch = (
        "create table t as select 1 a; select system$wait(2); select system$wait(2); insert into t values (2)"
    )
    task = run(dex, f"sql={batch!r}, budget=3, access='write'", retries=1)

    ledger = task["dex_ledger"]
    assert (task["state"], task["tries"], ledger["code"]) == ("failed", 1, "killed_at_budget")
    assert "earlier statements stand" in ledger["message"]
    assert dex.peek("select a from t") == [(1,)]
    assert [entry["status"] for entry in dex.entries(kind="settlement")] == ["killed"]
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("change", ["set {} = 0", "set {} = 9999", "unset {}"])
def test_a_batch_cannot_raise_its_own_timeout(dex, change):
    batch = f"alter session {change.format('statement_timeout_in_seconds')}; select system$wait(0)"
    task = run(dex, f"sql={batch!r}, budget=20, access='write'")

    assert task["state"] == "success"
    assert 0 < dex.sent("system$wait(0)")[-1].timeout <= 20


def test_the_server_stops_a_single_statement_at_the_budget(dex):
    task = run(dex, "sql='select system$wait(60)', budget=2, access='write', deferrable=True")

    assert task["dex_ledger"]["code"] == "killed_at_budget"
    assert [s.error_code for s in dex.sent("system$wait(60)")] == [630]
    dex.assert_ledger_equals_meter()


def test_the_trigger_ends_a_request_at_execution_timeout(dex):
    task = run(
        dex,
        "sql='select 1; select system$wait(60)', access='write', deferrable=True, "
        "execution_timeout=timedelta(seconds=4)",
    )

    assert (task["state"], task["dex_ledger"]["status"]) == ("failed", "stopped")
    assert all(s.ended and s.ended - s.started < 8 for s in dex.sent("system$wait(60)"))
    dex.assert_ledger_equals_meter()


def test_refusals_come_before_any_request(dex):
    dex.policy({"databases": ["ANALYTICS"]}, {"session_ceiling": 30})
    tasks = dex.run(
        f"""{IMPORTS}
Api(task_id="write", sql="delete from refused")
Api(task_id="source", sql="select * from {TPCH}.nation refused")
Api(task_id="unlisted", sql="select * from refused", warehouse="other")
Api(task_id="spent", sql="select * from refused", on_refusal="skip")
"""
    )["tasks"]

    assert {name: (task["state"], task["dex_ledger"]["code"]) for name, task in tasks.items()} == {
        "write": ("failed", "not_read_only"),
        "source": ("failed", "source_not_allowed"),
        "unlisted": ("failed", "warehouse_not_listed"),
        "spent": ("skipped", "budget_too_small"),
    }
    assert not [s for s in dex.sent("refused") if not s.sql.startswith("show")]
    assert dex.sandbox.billed_seconds(XS) == 0


def test_the_stock_arguments_keep_their_meaning(dex):
    dex.admin("create schema raw", "create table raw.t (a int)")
    tasks = dex.run(
        f"""{IMPORTS}
Api(task_id="bound", sql="insert into t values (?)", bindings={{"1": {{"type": "FIXED", "value": "7"}}}},
    schema="RAW", warehouse="{XL}", statement_count=1, access="write", budget="{{{{ 10 * 3 }}}}")
Api(task_id="timeout", sql="select system$wait(60)", timeout=1, access="write")
Api(task_id="wrong", sql="select secret_column from {TPCH}.nation")
Api(task_id="free", sql="show tables", deferrable=True)
"""
    )["tasks"]

    assert dex.peek("select a from raw.t") == [(7,)]
    assert [s.warehouse for s in dex.sent("insert into t")] == [XL]
    assert {name: (task["state"], task["dex_ledger"]["code"]) for name, task in tasks.items()} == {
        "bound": ("success", None),
        "timeout": ("failed", None),
        "wrong": ("failed", None),
        "free": ("success", None),
    }
    assert tasks["free"]["dex_ledger"]["billed_seconds"] == 0
    assert "secret_column" not in json.dumps([tasks, dex.entries()], default=str).lower()


ADOPTED = """
from airflow.providers.snowflake.operators.snowflake import SnowflakeSqlApiOperator
from airflow_dex.integration.requests.adoption import adopt
SnowflakeSqlApiOperator(task_id="t", pre_execute=lambda context: adopt(context["ti"].task), {})
"""


@both_ways
def test_an_adopted_operator_stays_on_its_own_warehouse(dex, deferrable):
    dex.connection(warehouse=XL)
    sql = "create table t as select system$wait(1) a"
    task = dex.run(ADOPTED.format(f"sql={sql!r}, deferrable={deferrable}"))["tasks"]["t"]

    [statement] = dex.sent(sql)
    assert (task["state"], task["dex_ledger"]["warehouse"], statement.warehouse) == ("success", XL, XL)
    assert statement.timeout <= 60
    dex.assert_ledger_equals_meter()


def test_observe_mode_sets_no_pin_and_no_timeout(dex):
    dex.policy({"other_warehouses": []}, {"mode": "observe", "ceiling": 1})
    dex.connection(warehouse=XL)
    task = dex.run(ADOPTED.format("sql='select system$wait(2)', deferrable=True"))["tasks"]["t"]

    [statement] = dex.sent("system$wait(2)")
    assert (task["state"], statement.warehouse, statement.timeout) == ("success", XL, 172_800)
    assert task["dex_ledger"]["would_refuse"] == ["budget_spent", "warehouse_not_listed"]
    dex.assert_ledger_equals_meter()


def test_with_the_ledger_down_only_observe_mode_runs(dex):
    dex.setenv(AIRFLOW__DEX__LEDGER_CONN_ID="missing")
    arguments = "sql='select system$wait(1)', access='write', deferrable=True"
    assert run(dex, arguments)["dex_ledger"]["code"] == "ledger_unreachable"
    assert not dex.sent("system$wait(1)")

    dex.policy(budget={"mode": "observe"})
    task = run(dex, arguments)
    assert (task["state"], task["dex_ledger"]["incomplete"]) == ("success", ["not_recorded"])
