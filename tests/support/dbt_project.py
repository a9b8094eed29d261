"""A small dbt project, and Cosmos's stock groups and operators over it with our mapping."""

import os
from pathlib import Path

from tests.support.deployment import TPCH

IMPORTS = """\
from pathlib import Path
from cosmos import DbtTaskGroup, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig
from cosmos.constants import ExecutionMode, InvocationMode, LoadMode, SourceRenderingBehavior, TestBehavior
from cosmos.operators.local import DbtBuildLocalOperator, DbtRunLocalOperator, DbtSeedLocalOperator
from cosmos.profiles import SnowflakeEncryptedPrivateKeyFilePemProfileMapping as StockMapping
from airflow_dex.cosmos import DexProfileConfig, DexSnowflakeProfileMapping, adopt
"""

STOCK = "ProfileConfig('small', 'prod', profile_mapping=StockMapping('snowflake_default'))"

_TO_PARSE = "{type: snowflake, account: a, user: u, password: p, database: analytics, schema: public}"


def model(select=f"select * from {TPCH}.region", **config):
    settings = ", ".join(f"{key}={value!r}" for key, value in {"materialized": "table", **config}.items())
    return f"{{{{ config({settings}) }}}} {select}"


def write_project(folder, files):
    project = folder / "project"
    (project / "models").mkdir(parents=True, exist_ok=True)
    header = "name: small\nprofile: small\nflags: {send_anonymous_usage_stats: false}\n"
    for name, content in {**files, "dbt_project.yml": header + files.get("dbt_project.yml", "")}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(content)
    return project


def write_manifest(project, folder):
    """Parses the project once, where `dbt ls` would at each parse of the DAG. Nothing is written in it."""
    from dbt.adapters.factory import reset_adapters
    from dbt.cli.main import dbtRunner

    folder = folder / "parsed"
    folder.mkdir(exist_ok=True)
    (folder / "profiles.yml").write_text(f"any: {{target: any, outputs: {{any: {_TO_PARSE}}}}}")
    places = [f"--{flag}={folder}" for flag in ("profiles-dir", "target-path", "log-path")]
    result = dbtRunner().invoke(["parse", "--quiet", f"--project-dir={project}", "--profile=any", *places])
    reset_adapters()
    assert result.success, result.exception
    return folder / "manifest.json"


def mapped(mapping=""):
    return f"ProfileConfig('small', 'prod', profile_mapping=DexSnowflakeProfileMapping({mapping}))"


def dbt_dag(
    dex, files, execution="", mapping="", render="", operator_args=None, *, manifest=False, profile=None
):
    """The body of a DAG, for `Deployment.run`. The texts are arguments to Cosmos's configs and our mapping.

    `files` may be a project's folder. With `manifest`, the group is loaded from one, which is quicker.
    """
    project = files if isinstance(files, Path) else write_project(dex.folder, files)
    loaded = f", manifest_path={str(write_manifest(project, dex.folder))!r}" if manifest else ""
    return f"""{IMPORTS}
dbt = DbtTaskGroup(
    group_id="dbt",
    project_config=ProjectConfig({str(project)!r}, install_dbt_deps=False{loaded}),
    profile_config={profile or mapped(mapping)},
    execution_config=ExecutionConfig({execution}),
    render_config=RenderConfig(emit_datasets=False, {render}),
    operator_args={operator_args or {}},
)
"""


def dbt_tasks(dex, files, arguments="", mapping="", profile=None):
    """The body of a DAG with `tasks`: an operator made by hand for each model and seed, named after it.

    Nothing is parsed to load it, and the tests of a process share dbt's partial parse.
    """
    kinds = {"models": "Run", "seeds": "Seed"}
    nodes = [Path(name) for name in files if name.endswith((".sql", ".csv")) and Path(name).parts[0] in kinds]
    tasks = (
        f"Dbt{kinds[node.parts[0]]}LocalOperator(task_id={node.stem!r}, select={node.stem!r}, **shared)"
        for node in nodes
    )
    return f"""{IMPORTS}
shared = dict(
    project_dir={str(write_project(dex.folder, files))!r},
    profile_config={profile or mapped(mapping)},
    cache_dir=Path({os.environ["AIRFLOW__COSMOS__CACHE_DIR"]!r}) / "by-hand",
    emit_datasets=False,
    {arguments}
)
shared["cache_dir"].mkdir(parents=True, exist_ok=True)
tasks = [{", ".join(tasks)}]
"""
