"""The manual's examples, around a build of dbt/tpch."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.dbt_tools.support import TARGET
from tests.support import ROOT
from tests.support.deployment import TPCH, XL, XS

PROJECT = ROOT / "dbt" / "tpch"
MANUAL = (ROOT / "docs" / "how-to" / "check-dbt.md").read_text()


def examples(language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL))


def parse(folder):
    output = {
        "type": "snowflake",
        "account": "a",
        "user": "u",
        "password": "p",
        "database": "ANALYTICS",
        "schema": "DBT",
    }
    (folder / "profiles.yml").write_text(
        json.dumps({"tpch": {"target": "prod", "outputs": {"prod": output}}})
    )
    paths = {f"DBT_{name}": str(folder) for name in ("PROFILES_DIR", "TARGET_PATH", "LOG_PATH")}
    subprocess.run(["dbt", "parse", "--quiet", "--project-dir", PROJECT], env=os.environ | paths, check=True)
    return folder / "manifest.json"


def test_around_a_build(dex, command):
    dex.policy({**TARGET, "databases": [TPCH]}, {"ceiling": 600})
    manifest = parse(dex.folder)
    # One task stands in for the group's dozen, each of which would start dbt.
    one_task = """
import cosmos
def DbtTaskGroup(group_id, project_config, profile_config):
    return cosmos.DbtBuildLocalOperator(task_id=group_id, project_dir=PROJECT, profile_config=profile_config, emit_datasets=False)
"""
    example = examples("python").replace("import DbtTaskGroup, ", "import ")
    tasks = dex.run(f"PROJECT, MANIFEST = {str(PROJECT)!r}, {str(manifest)!r}\n{one_task}\n{example}")[
        "tasks"
    ]
    assert {task["state"] for task in tasks.values()} == {"success"}
    assert {check["level"] for check in tasks["preflight"]["dex_preflight"]["checks"]} == {"ok"}
    assert [tasks[name]["dex_ledger"]["billed_seconds"] for name in ("preflight", "plan")] == [0, 0]
    assert {node["estimate_quality"] for node in tasks["plan"]["dex_plan"]["nodes"]} == {"free", "heuristic"}
    verified = {node["name"] for node in tasks["verify"]["dex_verify"]["nodes"] if node["status"] == "ok"}
    assert verified == {"stg_customers", "order_revenue", "revenue_by_region"}
    results = {m["description"]: m["status"] for m in tasks["mutate"]["dex_mutation"]["mutants"]}
    assert results["In regions, `SUM(orders.revenue)` became `MAX(orders.revenue)`."] == "survived"
    assert results["`SUM(regions.revenue)` became `MAX(regions.revenue)`."] == "killed"

    # Without a manifest, `dbt ls` selects.
    again = command("plan", "--project-dir", PROJECT, "--exclude", "customer_history", "--json").json
    assert again["node_count"] == tasks["plan"]["dex_plan"]["node_count"] - 1
    assert {node["estimate_quality"] for node in again["nodes"]} == {"free", "history"}
    assert again["warehouses"].keys() == {XS, XL}
    assert again["credits"] == pytest.approx(tasks["dbt"]["dex_ledger"]["credits"], rel=0.2)

    (dex.folder / "main.json").write_bytes(manifest.read_bytes())
    for line in filter(None, examples("sh").splitlines()):
        done = command(*shlex.split(line.replace("dbt/tpch", str(PROJECT)), comments=True)[1:])
        assert done.code == (" mutate " in line) and done.out, done
        assert (examples("text") in done.out) == (" mutate " in line)
    dex.assert_ledger_equals_meter(cycles=2)


def test_the_operators_import_neither_dbt_nor_the_gate():
    code = "import sys, airflow_dex.operators.dbt; print({'dbt', 'sqlglot', 'airflow_dex.core.gate'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
