"""The admin DAG runs each command from its form."""

import pytest
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session

from tests.support.manual import examples


@pytest.fixture
def admin(dex, airflow_variables):
    def run(command, **form):
        [source] = examples("docs/how-to/emergency.md", "python")
        dag_run = dex.parse(source).dags["dex_admin"].test(run_conf={"command": command, **form})
        with create_session() as session:
            [printed] = session.query(XComModel.value).filter_by(dag_id="dex_admin", run_id=dag_run.run_id)
        return dag_run.state, printed.value

    return run


def test_each_command(dex, admin):
    dex.policy({"default_access": "write"}, {"session_ceiling": "1h"})
    dex.run('Sql(task_id="t", sql="select system$wait(0.1)")', dag_id="spender")
    day = {"budget": "budget.session_ceiling", "why": "--late; 'x'"}
    for command, form, words in [
        ("top-up", {**day, "amount": " 30m "}, "1 h 30 min"),
        ("status", day, "1 h 30 min"),
        ("withdraw", day, "59 min"),
        ("report", {"by": "dag", "since": "2d"}, "spender"),
        ("replay", {}, "refused or stopped 0"),
        ("policy", {"dag": "spender"}, "budget.ceiling"),
        ("mode observe", {"for": "1h", "why": "Outage", "dag": "a_*, -b"}, "for the DAGs a_*, -b"),
        ("mode enforce", {}, "is ended"),
    ]:
        state, printed = admin(command, **form)
        assert (state, words in printed) == ("success", True), printed
    assert [each["detail"]["why"] for each in dex.entries(kind="top_up")] == [day["why"]] * 2


@pytest.mark.parametrize(
    ("command", "form", "words"),
    [
        ("top-up", {"budget": "budget.session_ceiling", "amount": "30m"}, "--why"),
        ("top-up", {"budget": "--help", "amount": "30m", "why": "x"}, "budget.session_ceiling"),
        ("report", {"by": "colour"}, "warehouse"),
        (
            "replay",
            {"policy": "snowflake: {warehouse: TRANSFORMING_XS}\r\nbudget: {run_ceiling: 1}"},
            "refused or stopped 1",
        ),
    ],
)
def test_a_command_that_does_not_pass_fails_the_run_and_says_why(dex, admin, command, form, words):
    dex.run('Sql(task_id="t", sql="select system$wait(0.1)", access="write")')
    state, printed = admin(command, **form)
    assert (state, words in printed, dex.entries(kind="top_up")) == ("failed", True, []), printed


def test_a_top_up_for_only_one_run(dex, admin):
    dex.policy(budget={"session_ceiling": "1h"})
    dex.run('Sql(task_id="t", sql="select system$wait(0.1)", access="write")', dag_id="late")
    form = {"budget": "budget.session_ceiling", "why": "Late", "dag": "late", "only_run": True}
    for command in ("top-up", "withdraw"):
        state, printed = admin(command, amount="30m", run=dex.entries()[0]["run_id"], **form)
        assert state == "success", printed
    assert [each["detail"]["only_run"] for each in dex.entries(kind="top_up")] == [True, True]
