"""In observe mode, gate_all changes no task's outcome."""

import pytest
import snowflake.connector

from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy.mode import says_observe
from tests.support.deployment import TPCH, XL
from tests.warehouse.examples import states

OBSERVE = {"mode": "observe", "ceiling": 0.1}
TASKS = f"""
Sql(task_id="fine", sql="select count(*), max(system$wait(0.2)) from {TPCH}.region", hook_params={{"warehouse": "{XL}"}})
Sql(task_id="broken", sql="select * from no_such_table")
"""


def ledger_down(dex, monkeypatch):
    (dex.folder / "dex").write_text("A file, where the ledger's folder should be.")


def ledger_breaks_at_settlement(dex, monkeypatch):
    monkeypatch.setattr(Ledger, "settle", lambda *_: 1 / 0)


def open_key_file(dex, monkeypatch):
    dex.use_open_key_file()


def misspelt_policy(dex, monkeypatch):
    dex.policy(budget={**OBSERVE, "cieling": 5})


def gates_login_fails(dex, monkeypatch):
    connect = snowflake.connector.connect

    def refusing_the_gate(**arguments):
        if "network_timeout" in arguments:
            raise snowflake.connector.DatabaseError("Too many sessions.")
        return connect(**arguments)

    monkeypatch.setattr(snowflake.connector, "connect", refusing_the_gate)


@pytest.mark.parametrize(
    ("fault", "key", "noted"),
    [
        (ledger_down, "incomplete", "not_recorded"),
        (ledger_breaks_at_settlement, "incomplete", "not_recorded"),
        (open_key_file, "would_refuse", "credentials"),
        (misspelt_policy, "would_refuse", "policy_invalid"),
        (gates_login_fails, "incomplete", "not_recorded"),
    ],
)
def test_a_fault_of_the_gates_is_not_the_tasks(dex, stock, monkeypatch, fault, key, noted):
    dex.policy(budget=OBSERVE)
    fault(dex, monkeypatch)
    run = stock(TASKS)

    assert states(run) == {"fine": "success", "broken": "failed"}
    assert noted in run["tasks"]["fine"]["dex_ledger"][key]
    assert [run["tasks"][name]["dex_ledger"]["status"] for name in ("fine", "broken")] == [
        "success",
        "failed",
    ]
    [ran] = dex.sent("system$wait")
    assert (ran.warehouse, ran.error_code) == (XL, None)


def test_it_records_what_it_would_refuse_and_an_engine_keeps_its_pool(dex, stock):
    dex.policy(budget=OBSERVE, snowflake={"other_warehouses": []})
    dex.connection(warehouse=XL)
    run = stock(
        """
        @task
        def pooled():
            engine = SnowflakeHook().get_sqlalchemy_engine()
            with engine.begin() as connection:
                connection.exec_driver_sql("create temporary table kept as select 7 as n, system$wait(0.2) as w")
            with engine.connect() as connection:
                kept = int(connection.exec_driver_sql("select n from kept").scalar())
            engine.dispose()
            return kept

        pooled()
        """
    )

    assert run["tasks"]["pooled"]["return_value"] == 7
    assert "warehouse_not_listed" in run["tasks"]["pooled"]["dex_ledger"]["would_refuse"]
    dex.assert_ledger_equals_meter()


def test_a_broken_policy_that_does_not_say_observe_refuses(dex, stock):
    dex.policy(budget={"cieling": 5})
    run = stock(TASKS)

    assert run["tasks"]["fine"]["dex_ledger"]["code"] == "policy_invalid"
    assert not dex.sandbox.logins()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("budget: {mode: observe, cieling: 1}", True),
        ("budget: {cieling: 1}", False),
        ("budget: {mode: observe}\noverrides: [{dags: [sa*], budget: {mode: enforce}}]", False),
        ("budget: {mode: observe}\noverrides: [{dags: other, budget: {mode: enforce}}]", True),
        ("overrides: [{dags: sales, connections: [prod], budget: {mode: observe}}]", True),
        ("overrides: [{dags: other, budget: {mode: observe}}]", False),
        ("budget:\n  ceiling: 1\n\n  mode: observe  # later: enforce\nsnowflake: [", True),
        ("budget:\n  # mode: observe\nsnowflake: [", False),
        ("budget: {}\noverrides:\n  - dags: [other\n    budget: {mode: observe}", False),
        ("", False),
        ("budget: {mode: Observe}", True),
        *(
            (
                f"budget: {{mode: observe}}\noverrides:\n- {whom}\n  budget: {{mode: enforce}}\n{more}",
                expected,
            )
            for whom, more, expected in [
                ("dags: a, b", "", True),
                ("dags: a, sales", "", False),
                ("dags: [*_fin]", "", True),
                ("dags: [a, *les]", "", False),
                ("dag: a", "", False),
                ("dag: a", "- {connections: prod, budget: {mode: observe}}", True),
            ]
        ),
    ],
)
def test_the_mode_of_a_file_with_a_mistake(tmp_path, text, expected):
    (tmp_path / "dex.yml").write_text(text)
    assert says_observe((tmp_path / "dex.yml").read_bytes(), "sales", "prod") is expected
