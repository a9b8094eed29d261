"""The SQL operator, the hook in a task, and the run report, run by Airflow."""

import json
import time

import pytest

from airflow_dex.integration.task import settings
from airflow_dex.operators.sql import DexSQLExecuteQueryOperator
from tests.support.deployment import TPCH, XS
from tests.support.programs import until

QUERY = f"select count(*) from {TPCH}.nation where n_regionkey = 1"
KEYS = {
    *("status", "warehouse", "estimated_seconds", "estimate_quality", "reserved_seconds"),
    *("statement_seconds", "billed_seconds", "credits", "query_ids", "budgets"),
}


def outcomes(run):
    gated = {name: task for name, task in run["tasks"].items() if "dex_ledger" in task}
    assert all(
        task["dex_ledger"].keys() >= KEYS and "\n" not in task["dex_summary"] for task in gated.values()
    )
    return {
        name: (task["state"], task["tries"], task["dex_ledger"]["status"]) for name, task in gated.items()
    }


def test_it_returns_what_the_stock_operator_does(dex):
    arguments = f"sql='select n_name from {TPCH}.nation where n_nationkey = %(k)s -- {{{{ dag.dag_id }}}}', parameters={{'k': 7}}"
    run = dex.run(f"""
        from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
        Sql(task_id="gated", budget="{{{{ params.b }}}}", params={{"b": "2m"}}, {arguments})
        SQLExecuteQueryOperator(task_id="stock", conn_id="snowflake_default", {arguments})
    """, dag_id="like_stock")  # fmt: skip
    gated = run["tasks"]["gated"]
    assert gated["return_value"] == run["tasks"]["stock"]["return_value"]
    assert "GERMANY" in str(gated["return_value"])
    assert len({statement.sql for statement in dex.sent("n_name")}) == 1
    [statement] = [s for s in dex.sent("n_name") if s.query_tag]
    assert json.loads(statement.query_tag) == {
        "app": "dex",
        "dag_id": "like_stock",
        "task_id": "gated",
        "run_id": run["run_id"],
    }
    assert (statement.timeout, gated["dex_ledger"]["query_ids"]) == (120, [statement.query_id])
    assert [budget["name"] for budget in gated["dex_ledger"]["budgets"]] == ["task", "budget.session_ceiling"]


def test_every_outcome_has_its_xcoms_and_the_report_hides_no_failure(dex):
    dex.policy({"credit_price_usd": 2}, {"run_ceiling": "0.1 credits"})
    run = dex.run(f"""
        large = {{"warehouse": "transforming_xl"}}
        [
            Sql(task_id="fine", sql="{QUERY}"),
            Sql(task_id="broken", sql="select * from nowhere"),
            Sql(task_id="writes", sql="drop table t", on_refusal="skip"),
            Sql(task_id="runaway", sql="select system$wait(60)", access="write", budget=1),
            Sql(task_id="expensive", sql="{QUERY}", hook_params=large),
            Sql(task_id="optional", sql="{QUERY}", hook_params=large, on_refusal="skip"),
        ] >> DexRunReportOperator(task_id="report")
    """, retries=1)  # fmt: skip
    assert outcomes(run) == {
        "fine": ("success", 1, "success"),
        "broken": ("failed", 2, "failed"),
        "writes": ("failed", 1, "refused"),
        "runaway": ("failed", 1, "killed"),
        "expensive": ("failed", 1, "refused"),
        "optional": ("skipped", 1, "refused"),
    }
    report = run["tasks"].pop("report")
    assert (report["state"], run["run_state"]) == ("success", "failed")
    totals = report["return_value"]
    assert totals["billed_seconds"] == pytest.approx(dex.sandbox.billed_seconds(XS), abs=2)
    assert totals["dollars"] == pytest.approx(totals["credits"] * 2, abs=1e-5)
    assert {refusal["task_id"] for refusal in totals["refusals"]} == {
        "writes",
        "runaway",
        "expensive",
        "optional",
    }


def test_hooks_in_one_task_share_its_budget(dex):
    dex.policy(budget={"ceiling": 3})
    run = dex.run(f"""
        @task
        def many():
            for _ in range(5):
                DexSnowflakeHook(access="write").run("select system$wait(1.1)")

        @task
        def unclosed():
            return DexSnowflakeHook().get_cursor().execute("{QUERY}").fetchone()[0]

        @task(retries=0)
        def fails_later():
            DexSnowflakeHook().run("{QUERY}")
            raise ValueError

        many(), unclosed(), fails_later()
    """, retries=1)  # fmt: skip
    states = outcomes(run)
    assert states.pop("many")[:2] == ("failed", 1)
    assert states == {"unclosed": ("success", 1, "success"), "fails_later": ("failed", 1, "failed")}
    assert 2 < run["tasks"]["many"]["dex_ledger"]["statement_seconds"] < 3.6
    billed = sum(task["dex_ledger"]["billed_seconds"] for task in run["tasks"].values())
    assert billed == pytest.approx(dex.sandbox.billed_seconds(XS), abs=2)


def test_an_async_query_left_running_is_held_until_its_end_is_proved(dex):
    run = dex.run("""
        @task
        def fire():
            connection = DexSnowflakeHook(access="write", budget=4).get_conn()
            connection.cursor().execute_async("select system$wait(60)")
            connection.close()
        fire()
    """)
    assert run["tasks"]["fire"]["dex_ledger"]["incomplete"] == ["left_running"]
    assert (dex.billed(), len(settings.ledger().open_windows())) == (0, 1)
    until(lambda: settings.ledger().open_windows()[0].has_lapsed(time.time()) and dex.sent("wait(")[-1].ended)
    dex.hook(warehouse="transforming_xl").run("select system$wait(0.1)")
    assert [entry["code"] for entry in dex.entries(kind="expiry")] == ["seen_ended"]
    dex.assert_ledger_equals_meter()


def test_mapped_tasks_and_later_runs_count_against_a_named_budget(dex):
    dex.sandbox.reset(auto_suspend=1)
    dex.policy(budgets={"finance": {"limit": 200, "per": "week", "dags": ["finance_*"]}})
    body = f"""
        import time
        Sql.partial(task_id="each", pre_execute=lambda _: time.sleep(1.2), budget=9).expand(sql=["{QUERY}"] * 2)
    """
    states = [
        [task["state"] for task in dex.run(body, dag_id=name)["tasks"].values()]
        for name in ("finance_a", "finance_b", "other")
    ]
    assert states == [["success", "success"], ["success", "failed"], ["success", "success"]]
    assert {entry["map_index"] for entry in dex.entries(dag_id="finance_a")} == {0, 1}


def test_the_servers_timeout_is_never_later_than_execution_timeout(dex):
    run = dex.run("""
        Sql(task_id="t", sql="select system$wait(60)", access="write", execution_timeout=timedelta(seconds=5))
    """, retries=1)  # fmt: skip
    assert outcomes(run) == {"t": ("failed", 2, "stopped")}
    assert [(s.timeout < 5, s.error_code) for s in dex.sent("system$wait")] == [(True, 630)] * 2
    [earlier] = run["tasks"]["t"]["dex_ledger"]["earlier_tries"]
    assert (earlier["try_number"], earlier["billed_seconds"] > 60) == (1, True)
    dex.assert_ledger_equals_meter()


def test_execution_timeout_cancels_a_batch(dex):
    run = dex.run("""
        Sql(task_id="t", sql="select system$wait(2);" * 9, split_statements=False, access="write",
            execution_timeout=timedelta(seconds=5))
    """)
    assert outcomes(run) == {"t": ("failed", 1, "stopped")}
    assert all(statement.ended for statement in dex.sent("system$wait"))
    assert len(dex.entries(kind="settlement")) == 1


def test_the_default_policy_file_is_at_the_root_of_the_bundle(dex, monkeypatch):
    from airflow import settings

    monkeypatch.delenv("AIRFLOW__DEX__CONFIG_FILE")
    body = f'Sql(task_id="t", sql="{QUERY}")'
    assert f"{settings.DAGS_FOLDER}/dex.yml" in dex.run(body)["tasks"]["t"]["dex_summary"]
    moved = dex.policy_file.rename(f"{settings.DAGS_FOLDER}/dex.yml")
    try:
        assert dex.run(body)["run_state"] == "success"
    finally:
        moved.unlink()


@pytest.mark.parametrize("mistake", [{"budget": "ten"}, {"access": "rw"}, {"on_refusal": "ignore"}])
def test_a_mistake_fails_the_import(mistake):
    with pytest.raises(ValueError, match=next(iter(mistake))):
        DexSQLExecuteQueryOperator(task_id="t", sql="select 1", **mistake)


def test_a_refusal_that_was_handled_does_not_take_the_place_of_a_later_error(dex):
    tasks = dex.run(
        """
class Careful(Sql):
    def get_db_hook(self):
        try:
            super().get_db_hook().run("delete from t")
        except Exception:
            pass
        raise OSError("unrelated")

@task
def bare():
    hook = DexSnowflakeHook()
    try:
        hook.run("delete from t")
    except Exception:
        hook.run("show tables")
    raise OSError("unrelated")

@task
def at_once():
    try:
        DexSnowflakeHook().run("delete from t")
    except Exception:
        pass
    raise OSError("unrelated")

Careful(task_id="operator", sql="select 1"), bare(), at_once()
""",
        retries=1,
    )["tasks"]
    outcomes = [
        (task["tries"], task["dex_ledger"]["status"], task["dex_ledger"]["code"]) for task in tasks.values()
    ]
    assert outcomes == [(2, "failed", None)] * 3


def test_a_generator_post_execute_runs(dex):
    dex.policy({"suspend_when_done": True})
    run = dex.run(f"""
def noting(name):
    def after(*_):
        yield from ()
        open({str(dex.folder)!r} + "/" + name, "w").close()
    return after

class Own(Sql):
    post_execute = noting("method")

Own(task_id="t", sql="select system$wait(0.1)", access="write", post_execute=noting("argument"))
""")
    assert run["run_state"] == "success"
    assert [(dex.folder / name).exists() for name in ("method", "argument")] == [True, True]
    assert dex.state() == "SUSPENDED"


def test_the_run_report_prices_each_task_by_its_own_connection(dex):
    dex.setenv(AIRFLOW_CONN_OTHER=dex.env["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"])
    dex.policy(
        {"credit_price_usd": 2}, overrides=[{"connections": "other", "snowflake": {"credit_price_usd": 4}}]
    )
    tasks = dex.run("""
both = {"sql": "select system$wait(0.1)", "access": "write"}
[Sql(task_id="a", **both), Sql(task_id="b", conn_id="other", hook_params={"warehouse": "transforming_xl"}, **both)] >> DexRunReportOperator(task_id="report")
""")["tasks"]
    dollars = sum(tasks[name]["dex_ledger"]["dollars"] for name in "ab")
    assert (
        tasks["report"]["return_value"]["dollars"]
        == pytest.approx(dollars, abs=1e-5)
        == pytest.approx(1.1, abs=0.02)
    )
