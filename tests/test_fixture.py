"""The fixture `dex_sandbox`, used as in a user's own test."""

import re
import subprocess
import sys

from tests.support import ROOT
from tests.support.dbt_project import model, write_manifest, write_project


def test_the_example_passes_and_a_wrong_dag_id_is_explained(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/how-to/test-cost.md").read_text(), re.DOTALL)[1]
    (tmp_path / "dags").mkdir()
    for name in ("budget_limits.py", "dex.yml"):
        (tmp_path / "dags" / name).write_text((ROOT / "dags" / name).read_text())
    mistake = "\n    import pytest\n    with pytest.raises(LookupError, match='it has: budget_limits'):\n        dex_sandbox.run('dags', 'typo')\n"
    (tmp_path / "test_cost.py").write_text(example + mistake)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout


WATCHER_DAGS = """
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
from cosmos import DbtDag, DbtTaskGroup, ExecutionConfig, ExecutionMode, ProfileConfig, ProjectConfig
from airflow_dex.cosmos import DexSnowflakeProfileMapping

configs = dict(
    project_config=ProjectConfig(PROJECT, manifest_path=MANIFEST, install_dbt_deps=False),
    profile_config=ProfileConfig("small", "prod", profile_mapping=DexSnowflakeProfileMapping()),
    execution_config=ExecutionConfig(ExecutionMode.WATCHER),
)
for name, command in {"group": "true", "cut_off": "false"}.items():
    with DAG(name):
        BashOperator(task_id="before", bash_command=command) >> DbtTaskGroup(group_id="dbt", **configs)
whole = DbtDag(dag_id="whole", **configs)
"""


def test_watcher_consumers_run_after_their_producer(dex_sandbox, tmp_path):
    """dag.test() picks among ready tasks at random, so with five models a consumer is likely to come first."""
    files = {f"models/{name}.sql": model() for name in "abcd"} | {
        "models/broken.sql": model("select nonsense")
    }
    project = write_project(tmp_path, files)
    dags = tmp_path / "dags"
    dags.mkdir()
    paths = f"PROJECT, MANIFEST = {str(project)!r}, {str(write_manifest(project, tmp_path))!r}"
    (dags / "watcher.py").write_text(paths + WATCHER_DAGS)
    (dags / "dex.yml").write_text(
        "snowflake: {warehouse: TRANSFORMING_XS, dev_database: ANALYTICS, dev_schema: PUBLIC}\n"
        "budget: {ceiling: 15m}"
    )

    def states(dag_id):
        tasks = dex_sandbox.run(dags, dag_id)["tasks"]
        return {name.removeprefix("dbt."): task["state"] for name, task in tasks.items()}

    built = {f"{name}_run": "success" for name in "abcd"} | {"broken_run": "failed"}
    assert states("whole") == {**built, "dbt_producer_watcher": "failed"}
    assert states("group").items() >= built.items()
    cut_off = states("cut_off")
    assert {cut_off[name] for name in built} == {"upstream_failed"}
