"""Any task can wait for an approval and resume, with gate_all off."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

from airflow import settings
from airflow.models.hitl import HITLDetail
from airflow.models.taskinstance import TaskInstance
from airflow.models.trigger import handle_event_submit
from airflow.sdk import timezone
from airflow.triggers.base import TriggerEvent
from airflow.utils.session import create_session
from sqlalchemy import select

from tests.support.deployment import _create_airflow_database

HELPER = """
def count(number):
    from airflow_dex.hooks.snowflake import DexSnowflakeHook

    return DexSnowflakeHook(access="write", on_refusal="ask", budget=0).get_first(f"select {number}, system$wait(0.1)")[0]
"""
DAG = """
from airflow.sdk import DAG, BaseOperator, task
from counting import count

class EventProducer(BaseOperator):
    def execute(self, context):
        return count(3)

with DAG("asks_from_a_helper"):
    task(count, task_id="mapped").expand(number=[1, 2])
    EventProducer(task_id="producer")
"""
PROGRAM = """
import json, sys
from pathlib import Path
from airflow.dag_processing.dagbag import DagBag
from airflow_dex.tools.demo import driver

sys.path.append(sys.argv[1])
[dag] = DagBag(sys.argv[1]).dags.values()
assert "airflow_dex.integration.hook" not in sys.modules
Path(sys.argv[1], "result.json").write_text(json.dumps(driver.run(dag)["tasks"]))
"""


def approve_all():
    """As Airflow's API does."""
    with create_session() as session:
        waiting = select(TaskInstance).filter_by(dag_id="asks_from_a_helper", state="awaiting_input")
        for ti in session.scalars(waiting).all():
            request = session.scalar(select(HITLDetail).filter_by(ti_id=ti.id))
            request.responded_by, request.responded_at = {"id": "1", "name": "Ann"}, timezone.utcnow()
            request.chosen_options = request.options[:1]
            event = TriggerEvent(request.as_resume_event_payload())
            handle_event_submit(event, task_instance=ti, session=session)


def test_tasks_whose_dag_shows_no_sign_of_the_hook_resume(dex):
    dex.policy(approvals={"limit": "5m", "timeout": "2m"})
    (dags := dex.folder / "dags").mkdir()
    (dags / "counting.py").write_text(HELPER)
    (dags / "asking.py").write_text(DAG)
    _create_airflow_database()
    dex.setenv(
        AIRFLOW__CORE__DAGS_FOLDER=str(dags), AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=settings.SQL_ALCHEMY_CONN
    )

    with ThreadPoolExecutor() as pool:
        command = [sys.executable, "-c", PROGRAM, dags]
        run = pool.submit(subprocess.run, command, capture_output=True, text=True, timeout=280)
        while not wait([run], timeout=0.2).done:
            approve_all()
    assert run.result().returncode == 0, run.result().stderr
    tasks = json.loads((dags / "result.json").read_text())
    assert {
        name: (each["state"], each["tries"], each.get("return_value")) for name, each in tasks.items()
    } == {
        "mapped[0]": ("success", 1, 1),
        "mapped[1]": ("success", 1, 2),
        "producer": ("success", 1, 3),
    }
    assert len(dex.entries(kind="approval")) == len(dex.sent("system$wait")) == 3


def test_an_attribute_that_cosmos_tasks_have_does_not_make_statements_safe_to_repeat(dex):
    dex.policy(budget={"session_ceiling": 115}, approvals={"limit": "1h"})
    task = dex.run("""
        class Profiled(Sql):
            profile_config = None

        script = ["select system$wait(0.1)", "use warehouse transforming_xl", "select system$wait(0.1)"]
        Profiled(task_id="t", sql=script, access="write", on_refusal="ask")
    """)["tasks"]["t"]
    assert "starting again would repeat" in task["dex_summary"]
