"""A user's upgrade: the last release's wheel and tutorial, `pip install --upgrade`, and the tutorial again."""

import json
import os
import re
import sys

import pytest

from airflow_dex.tools.demo import home
from tests.dbt_tools.support import only_in_full
from tests.support import ROOT
from tests.support.manual import text
from tests.support.virtualenvs import output
from tests.test_tutorial import PAGE, run_in_one_shell, script

RELEASED = "ec8dbef"

pytestmark = [
    pytest.mark.timeout(1800),
    only_in_full,
]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A checkout of the last release, with its wheel."""
    folder = tmp_path_factory.mktemp("released")
    output("git", "clone", "--quiet", ROOT, folder)
    output("git", "checkout", "--quiet", RELEASED, cwd=folder)
    output("uv", "build", "--wheel", "--out-dir", folder, folder)
    return folder


@pytest.mark.parametrize("ledger", ["sqlite", "postgres"])
def test_the_tutorial_goes_on_after_an_upgrade(released, wheel, tmp_path, request, ledger):
    venv, [old_wheel] = tmp_path / "venv", released.glob("*.whl")
    output("uv", "venv", "--seed", "--python", sys.executable, venv)
    requirement = f"airflow-dex[postgres,sandbox] @ {old_wheel.as_uri()}"
    output("uv", "pip", "install", "--compile-bytecode", "--python", venv, requirement)
    env = home.environment(tmp_path) | {"PATH": f"{venv}/bin:{os.defpath}", "TMPDIR": str(tmp_path)}
    if ledger == "postgres":
        uri = re.sub(r"^\w+(\+\w+)?", "postgres", request.getfixturevalue("postgres").new_database())
        env |= {"AIRFLOW__DEX__LEDGER_CONN_ID": "ledger", "AIRFLOW_CONN_LEDGER": uri}

    before = script((released / PAGE).read_text(), "## 2.", "## 7.")
    upgrade = f"""
airflow-dex ledger list --json > {tmp_path}/before.json
pip install --quiet --upgrade '{wheel}[postgres,sandbox]'
airflow-dex doctor
"""
    after = script(text(PAGE), "## 6.", "## 7.") + f"airflow-dex ledger list --json > {tmp_path}/after.json\n"
    said = run_in_one_shell(before + upgrade + after, env, tmp_path / "terminal.log", 1500)

    assert wheel.name.split("-")[1] in output(venv / "bin/pip", "show", "airflow-dex")
    assert said.count("at the task's budget of 10 s.") >= 3  # The log's first stop is printed again.
    old, new = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("before", "after"))
    kept = [{key: entry.get(key) for key in was} for was, entry in zip(old, new, strict=False)]
    assert (len(old), len(new), kept) == (5, 8, old)  # A stopped run leaves two settlements and a refusal.
