"""A stock DbtTaskGroup with our mapping, in LOCAL mode."""

import json
import os
import shutil
import sys

import pytest

from tests.support.dbt_project import STOCK, dbt_dag, dbt_tasks, model
from tests.support.deployment import TPCH, XL, XS

SUBPROCESS = "invocation_mode=InvocationMode.SUBPROCESS"
MODES = pytest.mark.parametrize("mode", [SUBPROCESS, "invocation_mode=InvocationMode.DBT_RUNNER"])


def outcome(task):
    return task["state"], task["tries"], task["dex_ledger"]["code"]


@MODES
def test_every_statement_is_timed_tagged_and_charged_where_it_ran(dex, mode):
    files = {
        "models/small.sql": model(pre_hook=f"select max(r_name) from {TPCH}.region", query_tag="mine"),
        "models/large.sql": model("select * from {{ ref('small') }}", snowflake_warehouse=XL),
        "models/tests.yml": "models: [{name: large, columns: [{name: r_name, data_tests: [unique, not_null]}]}]",
    }
    dex.policy({"databases": [TPCH]}, {"ceiling": 40})
    run = dex.run(dbt_dag(dex, files, mode, manifest=True))
    assert run["run_state"] == "success"
    ledgers = {name: task["dex_ledger"] for name, task in run["tasks"].items()}
    assert {name: ledger["warehouse"] for name, ledger in ledgers.items()} == {
        "dbt.small_run": XS,
        "dbt.large.run": XL,
        "dbt.large.test": XS,
    }
    assert ledgers["dbt.large.run"]["credits"] == pytest.approx(60 * 16 / 3600, rel=0.02)
    billed = [statement for statement in dex.sandbox.statements() if statement.warehouse]
    assert len(billed) == 5
    assert all(s.timeout <= 40 for s in billed)
    assert [s.query_tag for s in dex.sent("max(r_name)")] == ["mine"]
    assert {json.loads(s.query_tag)["run_id"] for s in billed if s.query_tag != "mine"} == {run["run_id"]}
    assert sum(ledger["billed_seconds"] for ledger in ledgers.values()) == pytest.approx(
        dex.billed(XS) + dex.billed(XL), abs=0.1
    )
    dex.assert_ledger_equals_meter()


@MODES
def test_nodes_that_break_the_rules_fail_without_retries(dex, mode):
    files = {
        "models/runaway.sql": model("select system$wait(60) as a", meta={"dex": {"budget": 2}}),
        "models/unlisted.sql": model(snowflake_warehouse=XL),
        "models/nosy.sql": model("select * from analytics.public.secret"),
        "models/misspelt.sql": model(meta={"dex": {"budgte": 2}}),
    }
    dex.policy({"other_warehouses": [], "databases": [TPCH]})
    tasks = dex.run(dbt_tasks(dex, files, mode), retries=1)["tasks"]
    assert {name: outcome(task) for name, task in tasks.items()} == {
        "runaway": ("failed", 1, "killed_at_budget"),
        "unlisted": ("failed", 1, "warehouse_not_listed"),
        "nosy": ("failed", 1, "source_not_allowed"),
        "misspelt": ("failed", 1, "policy_invalid"),
    }
    [statement] = dex.sent("system$wait")
    assert (statement.timeout, statement.error_code) == (2, 630)
    assert tasks["runaway"]["dex_ledger"]["billed_seconds"] == pytest.approx(
        dex.sandbox.billed_seconds(XS), abs=1
    )
    assert dex.state(XL) == "SUSPENDED"
    dex.assert_ledger_equals_meter()


def test_a_dbt_that_ignores_pythonpath_is_gated_as_pipx_installs_it(dex):
    bare = dex.folder / "dbt"
    bare.write_text(
        f'#!/bin/sh\nenv > {dex.folder}/env\nexec {sys.executable} -E {shutil.which("dbt")} "$@"\n'
    )
    bare.chmod(0o755)
    run = dex.run(
        dbt_tasks(dex, {"models/m.sql": model()}, f"{SUBPROCESS}, dbt_executable_path={str(bare)!r}")
    )
    assert run["tasks"]["m"]["dex_ledger"]["status"] == "success"
    assert dex.sandbox.passphrase not in (dex.folder / "env").read_text()
    dex.assert_ledger_equals_meter()


def test_a_stock_mapping_beside_ours_is_left_alone(dex):
    """It runs after ours in one process, where Cosmos leaves each dbt's environment behind."""
    body = dbt_tasks(dex, {"models/m.sql": model()})
    body += f"tasks[0] >> DbtRunLocalOperator(task_id='stock', **{{**shared, 'profile_config': {STOCK}}})"
    path = os.environ.get("PYTHONPATH")
    run = dex.run(body)
    assert (run["run_state"], {entry["task_id"] for entry in dex.entries()}) == ("success", {"m"})
    assert "dex_ledger" not in run["tasks"]["stock"]
    assert (os.environ.get("AIRFLOW_DEX_PORT"), os.environ.get("PYTHONPATH")) == (None, path)
