"""Installed outside the checkout: from a wheel, from a git URL, and under MWAA's constraints."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support import ROOT, virtualenvs
from tests.support.dbt_project import IMPORTS, write_project
from tests.support.deployment import TPCH, XS, dag_source
from tests.support.programs import lacking

CONSTRAINTS = ROOT.parent / "shared" / "data" / "constraints-airflow-3.3.1.txt"
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(["uv", "build", "--quiet", "--wheel", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_install(request, tmp_path, tmp_path_factory, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    url = f"git+{ROOT.as_uri()}" if source == "git" else request.getfixturevalue("wheel").as_uri()
    venv = virtualenvs.build(tmp_path_factory, f"{source}-venv", f"airflow-dex[demo] @ {url}")
    env = {"PATH": os.defpath, "HOME": str(tmp_path)}
    if source == "git":
        table = output(venv / "bin" / "airflow-dex", "demo", cwd=tmp_path, env=env)
        assert all(
            words in table
            for words in ("ended in success", "revenue_by_region", "000630", "stayed suspended")
        )
        return
    demo = json.loads(output(venv / "bin" / "airflow-dex", "demo", "--json", cwd=tmp_path, env=env))
    assert demo["run_state"] == "success"
    assert demo["ledger_seconds"] == pytest.approx(demo["metered_seconds"], rel=0.01, abs=2)
    assert min(demo["metered_seconds"].values()) >= 60
    assert sum(task["billed_seconds"] for task in demo["tasks"]) == pytest.approx(
        sum(demo["ledger_seconds"].values()), abs=1
    )
    assert (demo["runaway"]["code"], demo["refused"]["billed_seconds"]) == ("killed_at_budget", 0)


def python_3_12():
    python = os.environ.get("PYTHON_3_12") or shutil.which("python3.12")
    works = python and not subprocess.run([python, "--version"], capture_output=True, check=False).returncode
    return python if works else lacking("Python 3.12 (set PYTHON_3_12)")


@pytest.mark.skipif(
    not CONSTRAINTS.exists(), reason=f"MWAA's constraints are not at ../shared/data/{CONSTRAINTS.name}"
)
def test_the_base_install_under_mwaas_constraints(dex, wheel, tmp_path_factory, dbt_virtualenv):
    pinned = ("--constraint", CONSTRAINTS, "apache-airflow==3.3.1")
    python = (
        virtualenvs.build(tmp_path_factory, "mwaa-venv", *pinned, wheel, python=python_3_12())
        / "bin"
        / "python"
    )
    installed = {
        package["name"]
        for package in json.loads(output("uv", "pip", "list", "--format=json", "--python", python))
    }
    assert [
        name for name in installed if name.startswith(("dbt", "duckdb", "fakesnow", "pytest", "hypothesis"))
    ] == []
    output("uv", "pip", "install", "--python", python, *pinned, f"airflow-dex[cosmos] @ {wheel.as_uri()}")

    project = write_project(
        dex.folder, {"models/m.sql": f"{{{{ config(materialized='table') }}}} select * from {TPCH}.region"}
    )
    (dex.folder / "dags").mkdir()
    (dex.folder / "dags" / "both.py").write_text(dag_source("both", f"""{IMPORTS}
DbtTaskGroup(
    project_config=ProjectConfig({str(project)!r}, install_dbt_deps=False),
    profile_config=ProfileConfig("small", "prod", profile_mapping=DexSnowflakeProfileMapping()),
    execution_config=ExecutionConfig(dbt_executable_path={str(dbt_virtualenv / "bin" / "dbt")!r}),
    render_config=RenderConfig(invocation_mode=InvocationMode.SUBPROCESS),
) >> Sql(task_id="count", sql="select count(*) from m")
"""))  # fmt: skip
    env = {**os.environ, "PATH": os.defpath, "AIRFLOW__COSMOS__CACHE_DIR": str(dex.folder / "cosmos")}
    for arguments in (["db", "migrate"], ["dags", "test", "both"]):
        output(python.with_name("airflow"), *arguments, env=env, cwd=dex.folder)
    assert [(e["task_id"], e["status"]) for e in dex.entries()] == [
        ("dbt_task_group.m_run", "success"),
        ("count", "success"),
    ]
    assert dex.billed(XS) > 60
    dex.assert_ledger_equals_meter()
