"""A small dbt project, and a stock Cosmos group over it with our mapping."""

IMPORTS = """\
from cosmos import DbtTaskGroup, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig
from cosmos.constants import ExecutionMode, InvocationMode, LoadMode, TestBehavior
from airflow_dex.cosmos import DexSnowflakeProfileMapping
"""


def write_project(folder, files):
    project = folder / "project"
    (project / "models").mkdir(parents=True, exist_ok=True)
    header = "name: small\nprofile: small\nflags: {send_anonymous_usage_stats: false}\n"
    for name, content in {**files, "dbt_project.yml": header + files.get("dbt_project.yml", "")}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(content)
    return project


def dbt_dag(dex, files, execution="", mapping="", render="", operator_args=None):
    """The body of a DAG, for `Deployment.run`. The texts are arguments to Cosmos's configs and our mapping."""
    return f"""{IMPORTS}
dbt = DbtTaskGroup(
    group_id="dbt",
    project_config=ProjectConfig({str(write_project(dex.folder, files))!r}, install_dbt_deps=False),
    profile_config=ProfileConfig("small", "prod", profile_mapping=DexSnowflakeProfileMapping({mapping})),
    execution_config=ExecutionConfig({execution}),
    render_config=RenderConfig(emit_datasets=False, {render}),
    operator_args={operator_args or {}},
)
"""
