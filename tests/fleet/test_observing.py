"""In observe mode our own hook and operators fail nothing that the stock ones would run."""

import pytest
import sqlalchemy

from tests.gate.test_budgets import QUERY
from tests.insight.test_alerts import Diary
from tests.support.deployment import XS


def open_key_file(dex):
    dex.use_open_key_file()


def misspelt(dex):
    dex.policy(budget={"mode": "observe", "cieling": 5})


def unset_variable(dex):
    dex.policy({"warehouse": "${NOT_SET}"}, {"mode": "observe"})


def interactive(dex):
    dex.admin("create interactive warehouse w")
    dex.connection(warehouse="w")


@pytest.mark.parametrize(
    ("options", "fault", "code"),
    [
        ({"scope": "nowhere"}, None, "scope_invalid"),
        ({"budget": "$5"}, None, "policy_invalid"),
        ({}, open_key_file, "credentials"),
        ({}, misspelt, "policy_invalid"),
        ({}, unset_variable, "policy_invalid"),
        ({}, interactive, "warehouse_unsupported"),
    ],
)
def test_it_runs_and_says_what_enforce_mode_would_refuse(dex, options, fault, code):
    dex.policy(budget={"mode": "observe"})
    dex.connection(warehouse=XS)
    if fault:
        fault(dex)
    hook = dex.hook(**options)
    assert hook.get_first(QUERY)[0] > 0
    with (
        engine := sqlalchemy.create_engine(hook.get_uri(), connect_args=hook._get_conn_params())
    ).connect() as connection:
        assert connection.exec_driver_sql("select 7").scalar() == 7
    engine.dispose()
    assert code in hook._own_gate_context.report()["would_refuse"]
    assert dex.entries(status="refused") == []


def test_an_engine_with_a_creator_of_its_own_works(dex):
    dex.policy(budget={"mode": "observe"})
    hook = dex.hook()
    with hook.get_sqlalchemy_engine({"creator": dex.sandbox.connect}).connect() as connection:
        assert connection.exec_driver_sql("select 7").scalar() == 7
    assert hook._own_gate_context.report()["would_refuse"] == ["not_gated"]


def test_a_policy_that_is_not_written_yet_leaves_no_noise(dex):
    dex.policy_file.write_text("budget: {mode: observe}")
    dex.connection(warehouse=XS)
    dex.hook().run(QUERY)
    assert [entry["kind"] for entry in dex.entries()] == ["settlement"]


def test_a_critical_dag_is_never_stopped_but_alerts(dex):
    diary = dex.folder / "diary"
    notify = {
        "notifier": f"{Diary.__module__}.Diary",
        "arguments": {"path": str(diary), "text": "{{ dex_alert.message }}"},
    }
    soft = {"tags": "critical", "budget": {"mode": "observe"}}
    dex.policy(budget={"ceiling": 0.2, "session_ceiling": 50}, alerts={"notify": [notify]}, overrides=[soft])
    dex.connection(warehouse=XS)
    run = dex.run("""
        [Sql(task_id="t", sql="select system$wait(0.4)", access="write")][0].dag.tags.add("critical")
    """)
    assert run["tasks"]["t"]["state"] == "success"
    shared, own = diary.read_text().splitlines()
    assert shared.startswith("Snowflake budget budget.session_ceiling has reached 100%")
    assert own.startswith("Snowflake budget budget.ceiling has reached 100%")
    assert "stopped" not in shared + own
