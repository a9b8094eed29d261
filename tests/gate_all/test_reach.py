"""Which tasks and commands are named as out of gate_all's reach."""

import json
import textwrap
from collections import Counter

import pytest

from airflow_dex.integration.gate_all import programs, reach
from tests.gate_all import forms, public_shapes
from tests.support import virtualenvs

COMMANDS = {
    "snowsql -c prod -f a.sql": "snowsql has a Python",
    "set -e; cd /a && timeout 60 /opt/bin/snowsql -q 'select 1' | tee log": "snowsql has a Python",
    "bash -ec 'x=$(snowsql -q a)'": "snowsql has a Python",
    "sh nested.sh": "snowsql has a Python",
    "dbtf build": "`dbtf` is not Python",
    "binary/dbt run": "`dbt` is not Python",
    "java -jar tool.jar --url jdbc:snowflake://a": "`java` is not Python",
    "python -I load.py": "is told to ignore PYTHONPATH",
    "PYTHONPATH=/lib python load.py": "loses our PYTHONPATH",
    "export PYTHONPATH=/lib\npython -m load": "loses our PYTHONPATH",
    "unset PYTHONPATH; dbt build": "loses our PYTHONPATH",
    "sudo -u etl env -i dbt run": "loses our PYTHONPATH",
    "PYTHONPATH=lib python -c 'import near'": "loses our PYTHONPATH",
    "PYTHONPATH=lib:$PYTHONPATH python load.py": "loses our PYTHONPATH",
    "cd $PYTHONPATH; dbt run": "loses our PYTHONPATH",
    "bash <<EOF\nsnowsql\nEOF": "snowsql has a Python",
    "cat > notes <<'EOF'\nsnowsql -q a\nEOF\nls": None,
    "docker run -e SNOWFLAKE_PASSWORD image": "`docker` starts Snowflake work",
    "ssh host 'cd project && dbt build'": "`ssh` starts Snowflake work",
    **dict.fromkeys(
        [
            *(
                "echo snowsql failed",
                "# snowsql -q a",
                "cp /opt/dbt/snowflake.csv .",
                "echo 'an open quote",
                "sh loop.sh",
            ),
            *(
                "python load.py",
                "PYTHONPATH=/lib:$PYTHONPATH python load.py",
                "PYTHONPATH=/lib ls; python load.py",
            ),
            *(
                "python -I other.py",
                "python load.py -I",
                "dbt run",
                "binary/dbt deps",
                "docker ps",
                "java -jar tool.jar",
            ),
            *("binary/dbt run --profiles-dir postgres", "ssh host ls", ""),
        ]
    ),
}


@pytest.mark.parametrize(("command", "said"), COMMANDS.items())
def test_a_command_is_named_by_its_programs(tmp_path, monkeypatch, command, said):
    monkeypatch.chdir(tmp_path)
    files = {
        "load.py": "import snowflake.connector",
        "other.py": "",
        "nested.sh": "snowsql -f a",
        "loop.sh": "./loop.sh",
    }
    for name, text in (
        files
        | {
            "lib/near.py": "from load import a",
            "lib/sitecustomize.py": "pass",
            "binary/dbt": "\x7fELF",
            "postgres/profiles.yml": "type: postgres",
        }
    ).items():
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    why = programs.Command(command, tmp_path).why_not({"PATH": str(tmp_path)})
    assert said in why if said else why is None


def test_dbt_2_from_pip_is_told_from_dbt_1():
    paths = [{"PATH": str(virtualenvs.build(name) / "bin")} for name in ("dbt", "dbt-2-and-connector-5")]
    assert [bool(programs.Command(["dbt", "build"]).why_not(env)) for env in paths] == [False, True]


TASKS = """
import subprocess
from airflow.providers.amazon.aws.operators.batch import BatchOperator
from airflow.providers.amazon.aws.operators.ecs import EcsRunTaskOperator
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator as Pod
from airflow.providers.docker.operators.docker import DockerOperator
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, task
from kubernetes.client import models as k8s

def shell(verb):
    subprocess.run(["snowsql", "-q", verb])

with DAG("mixed"):
    Pod(task_id="named_pod", image="a", env_vars={"SNOWFLAKE_PASSWORD": "planted-value"})
    Pod(task_id="named_env_from", image="a", env_from=[k8s.V1EnvFromSource(secret_ref=k8s.V1SecretEnvSource(name="snowflake"))])
    Pod(task_id="named_dbt_image", image="registry/dbt:1", arguments=["build"])
    Pod.partial(task_id="named_mapped", image="a", env_vars={"A": "{{ conn.snowflake_prod.password }}"}).expand(arguments=[["a"]])
    Pod(task_id="pod_for_snowflake_files", image="a", env_vars={"SNOWFLAKE_STAGE": "s"}, cmds=["ls"])
    DockerOperator(task_id="named_docker", image="a", private_environment={"SF_PRIVATE_KEY": "planted-value"})
    DockerOperator(task_id="docker", image="a", command="echo snowflake")
    EcsRunTaskOperator(task_id="named_ecs", task_definition="a", cluster="c", overrides={"containerOverrides": [{"command": ["dbt", "run"]}]})
    BatchOperator(task_id="named_batch", job_name="a", job_definition="a", job_queue="q",
        container_overrides={"environment": [{"name": "SNOWFLAKE_USER", "value": "u"}]})
    BashOperator(task_id="named_bash", bash_command="snowsql -f {{ ds }}.sql")
    BashOperator(task_id="dbt", bash_command="dbt build", env={"PATH": "/nowhere"})
    task(lambda: shell("a"), task_id="named_through_a_helper")()

    @task.bash
    def named_task_bash(day="a"):
        return f"snowsql -f {day}.sql"

    @task
    def named_adbc():
        import adbc_driver_snowflake.dbapi

    @task
    def named_cortex():
        from airflow.providers.snowflake.hooks.cortex_agent import SnowflakeCortexAgentHook

    @task
    def logs_in():
        import snowflake.connector
        print("snowsql is not used")
        snowflake.connector.connect()

    named_task_bash(), named_adbc(), named_cortex(), logs_in()
"""


def test_ungated_and_doctor_name_tasks_by_evidence_and_quote_no_value(dex, stock, command):
    (path := dex.folder / "mixed.py").write_text(TASKS)
    status, found = command("ungated", path, "--json")
    named = {task["task_id"] for task in found["tasks"]}
    assert named == {name for name in dex.parse(TASKS).dags["mixed"].task_ids if name.startswith("named_")}
    assert (status, len(named), found["gate_all"], "planted-value" in json.dumps(found)) == (
        1,
        12,
        True,
        False,
    )
    checks = command("doctor", "--dags-folder", path, "--json")[1]["checks"]
    [(level, message)] = [(each["level"], each["message"]) for each in checks if each["check"] == "reach"]
    assert (level, message.startswith("12 task(s) spend on Snowflake with no budget")) == ("warning", True)


UNREACHED = """
import os, subprocess
from airflow.providers.standard.operators.bash import BashOperator
BashOperator(task_id="bash", bash_command="true || snowsql")
task(lambda: subprocess.run("true || snow" + "sql", shell=True) and None, task_id="subprocess")()
task(lambda: os.system("true || snowsql"), task_id="system")()
BashOperator(task_id="harmless", bash_command="echo snowsql")
"""


@pytest.mark.parametrize(
    ("mode", "refuse", "is_refused"),
    [("enforce", False, False), ("enforce", True, True), ("observe", True, False)],
)
def test_the_policy_can_refuse_a_program_as_it_starts(dex, stock, caplog, mode, refuse, is_refused):
    dex.policy({"refuse_ungated": refuse}, {"mode": mode})
    tasks = stock(UNREACHED, retries=1)["tasks"]
    assert (tasks.pop("harmless")["state"], "harmless: " in caplog.text) == ("success", False)
    for name, task in tasks.items():
        outcome = (task["state"], task["tries"], task.get("dex_ledger", {}).get("code"))
        assert outcome == (("failed", 1, "not_gated") if is_refused else ("success", 1, None))
        assert f".{name}: snowsql has a Python of its own" in caplog.text


def test_the_shapes_of_five_public_repositories(dex, stock, caplog):
    names = forms.set_up(dex)
    public_shapes.set_up(dex, names)
    head = forms.source(names, "public", ["on_import"], 0.1).partition("    form = ")[0]
    source = head + textwrap.indent(public_shapes.TASKS, "    ")
    named = {task.task_id for task in dex.parse(source).dags["public"].tasks if reach.why_not(task)}
    on_worker = head + textwrap.indent(public_shapes.TASKS.partition("# Off the worker")[0], "    ")
    ran = dex.run_file(on_worker, "public")["tasks"]
    assert ({task["state"] for task in ran.values()}, "cannot reach" in caplog.text) == ({"success"}, False)
    gated = {name for name, task in ran.items() if task.get("dex_ledger", {}).get("statement_seconds")}

    counts = Counter()
    for shape, (tasks, spends) in public_shapes.SHAPES.items():
        found = "gated" if shape in gated else "named" if shape in named else "missed"
        counts[found if spends else {"missed": "left alone", "named": "wrongly named"}[found]] += tasks
    assert counts == {"gated": 40, "named": 13, "missed": 1, "left alone": 33}
    dex.assert_ledger_equals_meter()
