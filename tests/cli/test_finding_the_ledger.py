"""A command or a page finds the policy file and the ledger that a task does."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

FIND = """
import json
from airflow_dex.integration.task import paths, settings

url = settings.ledger().database.engine.url
print(json.dumps([str(paths.policy_path()), f"{url.host}/{url.database}"]))
"""
POSTGRES = {"AIRFLOW__DEX__LEDGER_CONN_ID": "books", "AIRFLOW_CONN_BOOKS": "postgresql://u:p@db.invalid/env"}
BACKEND = """
from airflow.secrets import BaseSecretsBackend
class Backend(BaseSecretsBackend):
    def get_conn_value(self, conn_id, team_name=None):
        return "postgresql://u:p@db.invalid/secret"
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python as a command would, in an Airflow home of its own. Returns the last line printed."""

    def run(program, variables, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        env = {key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW_")}
        env |= {key: value.replace("HOME", str(tmp_path)) for key, value in variables.items()}
        env |= {"AIRFLOW_HOME": str(tmp_path), "_AIRFLOW_PROCESS_CONTEXT": "server"}
        env["AIRFLOW__COSMOS__ENABLE_TELEMETRY"] = "False"
        env["PYTHONPATH"] = os.pathsep.join([str(tmp_path / "lib"), *filter(None, [env.get("PYTHONPATH")])])
        done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1].replace(str(tmp_path), "HOME"))

    return run


def test_the_options_in_airflow_cfg_and_a_connection_in_airflows_database_are_found(python):
    store = """
from airflow import settings
from airflow.models import Connection, import_all_models
import_all_models()
Connection.metadata.create_all(settings.engine)
with settings.Session() as session:
    session.add(Connection("books", uri="postgres://db.invalid/stored"))
    session.commit()
print("null")
"""
    python(store, {}, {})
    config = {"airflow.cfg": "[core]\ndags_folder = /d\n[dex]\nconfig_file = b.yml\nledger_conn_id = books"}
    assert python(FIND, {}, config) == ["/d/b.yml", "db.invalid/stored"]


@pytest.mark.parametrize(
    ("answer", "ledger"),
    [
        ('return "postgresql://u:p@db.invalid/secret"', "secret"),
        ("return None", "env"),
        ("raise PermissionError", "ledger_unreachable"),
    ],
)
def test_the_pages_and_the_commands_look_in_the_workers_secrets_backend_first(python, answer, ledger):
    program = """
import json
from argparse import Namespace
from airflow_dex.cli.command import Command
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings

found = []

def find(**where):
    try:
        found.append(settings.ledger(**where).database.engine.url.database)
    except DexRefusal as refusal:
        found.append(refusal.code)

find(in_api_server=True)
Command("find", "", lambda args: find())(Namespace())
print(json.dumps(found))
"""
    backend = f"{BACKEND.partition('return')[0]}{answer}"
    variables = {**POSTGRES, "AIRFLOW__WORKERS__SECRETS_BACKEND": "vault.Backend"}
    assert python(program, variables, {"lib/vault.py": backend}) == [ledger, ledger]


def test_no_page_finds_the_ledger_in_another_way():
    sources = "".join(path.read_text() for path in (ROOT / "airflow_dex" / "ui").glob("*.py"))
    assert set(re.findall(r"settings\.ledger\((.*?)\)", sources)) == {"in_api_server=True"}


def test_the_ledgers_commands_need_no_connector_and_create_no_ledger(python, tmp_path):
    program = """
import json, sys
from airflow_dex.cli.main import main
commands = ("status", "ledger list", "ledger export", "ledger prune --before 400d", "report", "advise", "replay")
statuses = [main(command.split()) for command in commands]
print(json.dumps([max(statuses), sorted({"snowflake.connector"} & sys.modules.keys())]))
"""
    assert python(program, {}, {"dags/dex.yml": "budget: {session_ceiling: 4h}"}) == [0, []]
    assert not (tmp_path / "dex").exists()
