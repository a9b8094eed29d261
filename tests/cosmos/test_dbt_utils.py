"""A public package's own suite gives the same result for every node, gated and stock."""

import json
import shutil
import subprocess

import pytest

from tests.dbt_tools.support import only_in_full
from tests.support import ROOT
from tests.support.dbt_project import IMPORTS
from tests.support.deployment import XS

PACKAGE = ROOT.parent / "shared" / "dbt-projects" / "dbt-utils"


def copy(source, target, *left_out):
    shutil.copytree(source, target, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns(*left_out))
    for folder in (target, *filter(lambda path: path.is_dir(), target.rglob("*"))):
        folder.chmod(0o755)
    return target


def outcome(dex, results):
    nodes = {
        each["unique_id"]: (each["status"], each["failures"])
        for each in json.loads(results.read_text())["results"]
    }
    objects = dex.admin("show objects in database analytics")
    return nodes, sorted((row[3], row[1], row[4], row[7]) for row in objects)


@only_in_full
@pytest.mark.timeout(600)
def test_every_node_ends_as_it_does_without_the_gate(dex):
    if not PACKAGE.is_dir():
        pytest.skip(f"The package is not in {PACKAGE}")
    project = copy(PACKAGE / "integration_tests", dex.folder / "project")
    copy(PACKAGE, project / "dbt_packages" / "dbt_utils", "integration_tests")
    target = {
        "type": "snowflake",
        "account": dex.sandbox.account,
        "host": "127.0.0.1",
        "port": dex.sandbox.port,
    }
    target |= {"user": "U", "password": "p", "role": "TRANSFORMER", "warehouse": XS, "threads": 4}
    target |= {"database": "ANALYTICS", "schema": "UTILS"}
    profiles = project / "profiles.yml"
    profiles.write_text(json.dumps({"integration_tests": {"outputs": {"snowflake": target}}}))
    subprocess.run(["dbt", "build", "--quiet", "--target", "snowflake"], cwd=project, check=False)
    stock = outcome(dex, project / "target" / "run_results.json")
    assert (len(stock[0]), {status for status, _ in stock[0].values()}) == (237, {"success", "pass"})

    dex.sandbox.reset()
    kept = dex.folder / "run_results.json"
    dex.run(f"""{IMPORTS}
DbtBuildLocalOperator(
    task_id="build", project_dir={str(project)!r}, install_deps=False, emit_datasets=False,
    invocation_mode=InvocationMode.SUBPROCESS, should_store_compiled_sql=False,
    profile_config=DexProfileConfig("integration_tests", "snowflake", {str(profiles)!r}, budget="10m"),
    callback=lambda folder, **_: __import__("shutil").copy(f"{{folder}}/target/run_results.json", {str(kept)!r}),
)
""")
    assert outcome(dex, kept) == stock
    dex.assert_ledger_equals_meter()
