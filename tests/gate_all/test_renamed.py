"""gate_all under a library that has renamed something: a changed copy of it, in a process of its own."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest
from airflow import settings

from tests.dbt_tools.support import only_in_full
from tests.gate_all.conftest import STOCK
from tests.gate_all.test_other_operators import cosmos
from tests.support.deployment import TPCH, _create_airflow_database

PROVIDER = "airflow.providers.snowflake"

SITE = """
import sys
from importlib.machinery import PathFinder

class Copy:
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{folder!r}]) if name == {package!r} else None

sys.meta_path.insert(0, Copy)
"""
PROGRAM = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
from airflow_dex.tools.demo import driver

bag = DagBag(sys.argv[1])
assert not bag.import_errors, bag.import_errors
assert "airflow_dex" not in str(driver.get_listener_manager().pm.get_plugins())
runs = {name: driver.run(dag)["tasks"] for name, dag in bag.dags.items()}
print("\\nRESULT", json.dumps(runs))
"""
SQL = """
Sql(task_id="sql", sql="select system$wait(0.1)")
task(task_id="other")(lambda: 1)()
"""


@pytest.fixture
def renamed(dex):
    """Runs the same tasks in the DAGs `enforced` and `observed`. Returns each DAG's tasks, and the log."""
    site = dex.folder / "site"

    def run(package, changes, body, *, moved=None, shim=""):
        copy = site / "copies" / package.rpartition(".")[2]
        shutil.copytree(Path(find_spec(package).origin).parent, copy)
        # The stock SQL API hook builds its own address, whatever the connection says.
        changes = {**changes, r"\{self.account_identifier\}\.snowflakecomputing\.com": dex.sandbox.url}

        def changed(text):
            for old, new in changes.items():
                text = re.sub(old, new, text)
            return text

        for path in copy.rglob("*.py"):
            if (text := changed(path.read_text())) != path.read_text():  # The others keep their bytecode.
                path.write_text(text)
        if moved:
            (copy / moved[0]).rename(copy / moved[1])
            if shim:
                (copy / moved[0]).write_text(shim)
        (site / "sitecustomize.py").write_text(SITE.format(folder=str(copy.parent), package=package))

        (dags := dex.folder / "dags").mkdir()
        for name in ("enforced", "observed"):
            source = STOCK.format(name=name, retries=1) + textwrap.indent(textwrap.dedent(body), "    ")
            (dags / f"{name}.py").write_text(changed(source))
        dex.policy(overrides=[{"dags": ["observed"], "budget": {"mode": "observe"}}])
        _create_airflow_database()
        env = {
            "PYTHONPATH": str(site),
            "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING",
            "AIRFLOW__DEX__GATE_ALL": "True",
            "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": settings.SQL_ALCHEMY_CONN,
        }
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM, dags],
            env=os.environ | env,
            capture_output=True,
            text=True,
            check=False,
        )
        log = done.stdout + done.stderr
        assert done.returncode == 0, log
        runs = json.loads(re.search("^RESULT (.*)", log, re.MULTILINE)[1])
        return runs["enforced"], runs["observed"], log

    return run


def assert_fails_closed(runs, task_id, library, name):
    enforced, observed, log = runs
    refused, spared = enforced[task_id], observed[task_id]
    assert (refused["state"], refused["tries"], refused["dex_ledger"]["code"]) == (
        "failed",
        1,
        "not_gated",
    ), log
    assert re.match(
        f"{library} {metadata.version(library)} .*{name}.*Install", refused["dex_ledger"]["message"]
    )
    assert (spared["state"], spared["dex_ledger"]["status"]) == ("success", "success"), log
    assert spared["dex_ledger"]["would_refuse"] == ["not_gated"]
    assert spared["dex_ledger"]["incomplete"] == ["not_recorded"]
    assert re.search(rf"would have been refused: \[not_gated\].*{name}", log), log
    if "other" in enforced:
        assert enforced["other"] == observed["other"] == {"state": "success", "tries": 1, "return_value": 1}


MOVED_HOOK = {r"hooks\.snowflake\b": "hooks.sql"}, ("hooks/snowflake.py", "hooks/sql.py")


@pytest.mark.parametrize(
    ("changes", "moved", "shim", "name"),
    [
        pytest.param(
            *MOVED_HOOK, "", "no module airflow.providers.snowflake.hooks.snowflake", marks=only_in_full
        ),
        (
            *MOVED_HOOK,
            f"from {PROVIDER}.hooks.sql import SnowflakeHook",
            "moved .*SnowflakeHook to .*hooks.sql",
        ),
        pytest.param({r"\bSnowflakeHook\b": "SqlHook"}, None, "", "SnowflakeHook", marks=only_in_full),
        ({r"\b_get_conn_params\b": "_login"}, None, "", "_get_conn_params"),
    ],
    ids=["module", "module with a shim", "class", "method"],
)
def test_the_hook(dex, renamed, changes, moved, shim, name):
    runs = renamed(PROVIDER, changes, SQL, moved=moved, shim=shim)
    assert_fails_closed(runs, "sql", "apache-airflow-providers-snowflake", name)
    assert len(dex.sent("system$wait")) == 1
    assert not [
        login for login in dex.sandbox.logins() if '"enforced"' in login.parameters.get("QUERY_TAG", "")
    ]


@pytest.mark.parametrize(
    ("changes", "moved", "name"),
    [
        ({r"hooks\.sql_api": "hooks.rest"}, ("hooks/sql_api.py", "hooks/rest.py"), "hooks.sql_api"),
        pytest.param(
            {"SnowflakeSqlApiOperator": "SnowflakeRestOperator"},
            None,
            "SnowflakeSqlApiOperator",
            marks=only_in_full,
        ),
    ],
    ids=["module", "class"],
)
def test_the_sql_api_and_only_that(dex, renamed, changes, moved, name):
    body = SQL + "SnowflakeSqlApiOperator(task_id='api', sql='select system$wait(0.2)', poll_interval=0.2)"
    runs = renamed(PROVIDER, changes, body, moved=moved)
    assert_fails_closed(runs, "api", "apache-airflow-providers-snowflake", name)
    assert len(dex.sent("wait(0.2)")) == 1
    assert runs[0]["sql"]["dex_ledger"]["status"] == "success"


def test_the_connector(dex, renamed):
    runs = renamed("snowflake.connector", {r"\bcmd_query\b": "send_query"}, SQL)
    assert_fails_closed(runs, "sql", "snowflake-connector-python", "cmd_query")
    assert len(dex.sent("system$wait")) == 1


def model(dex):
    return cosmos(dex, {"m": f"select * from {TPCH}.region"})


def test_airflows_runner(dex, renamed):
    (copies := dex.folder / "site/copies").mkdir(parents=True)
    (copies / "config_templates").symlink_to(Path(settings.__file__).parent / "config_templates")
    runs = renamed("airflow.sdk", {r"\brender_templates\b": "render"}, SQL + model(dex))
    for task_id in ("sql", "dbt.m_run"):
        assert_fails_closed(runs, task_id, "apache-airflow-task-sdk", "render_templates")
    assert len(dex.sent("system$wait")) == len(dex.sent(f"{TPCH}.region")) == 1


def test_cosmos(dex, renamed):
    runs = renamed(
        "cosmos",
        {r"operators\._watcher\b": "operators._watch"},
        model(dex),
        moved=("operators/_watcher", "operators/_watch"),
    )
    assert_fails_closed(runs, "dbt.m_run", "astronomer-cosmos", "cosmos.operators._watcher.base")
    assert len(dex.sent(f"{TPCH}.region")) == 1


def test_the_connectors_transport(dex, renamed):
    runs = renamed("snowflake.connector", {r"\b_include_retry_params\b": "_retried"}, model(dex))
    assert_fails_closed(runs, "dbt.m_run", "snowflake-connector-python", "_include_retry_params")
    assert len(dex.sent(f"{TPCH}.region")) == 1


def test_a_task_that_never_uses_snowflake_imports_none_of_it(dex):
    (dex.folder / "plain.py").write_text(
        "from airflow.sdk import DAG, task\nwith DAG('plain'):\n    task(task_id='a')(lambda: 1)()\n"
    )
    _create_airflow_database()
    dex.setenv(
        AIRFLOW__DEX__GATE_ALL="True",
        AIRFLOW__CORE__DAGS_FOLDER=str(dex.folder),
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=settings.SQL_ALCHEMY_CONN,
    )
    heavy = {f"{PROVIDER}.hooks", "snowflake.connector", "airflow_dex.core.gate"}
    program = (
        f"{PROGRAM}assert runs['plain']['a']['state'] == 'success'\nassert not {heavy} & sys.modules.keys()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, dex.folder], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
