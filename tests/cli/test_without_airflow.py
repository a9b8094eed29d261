"""A command that skips importing Airflow finds the policy file and the ledger that Airflow would."""

import json
import os
import re
import subprocess
import sys

import pytest
from airflow.configuration import AIRFLOW_HOME, conf
from airflow.models import Connection as StoredConnection
from airflow.sdk import Connection
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_dex.integration.task import airflow_config, ledger_connection
from airflow_dex.integration.task.airflow_config import NeedsAirflow
from tests.support import ROOT

FIND_TWICE = """
import json, sys
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import paths, settings

def find():
    try:
        url = settings.ledger().database.engine.url
        ledger = url.database if url.host is None else f"{url.host}/{url.database}"
    except DexRefusal as refusal:
        ledger = refusal.code
    return [str(paths.policy_path()), ledger]

first, imported = find(), "airflow" in sys.modules
import airflow
print(json.dumps([first, imported, find()]))
"""
POLICY, SQLITE = "HOME/dags/dex.yml", "HOME/dex/ledger.db"
POSTGRES = {"AIRFLOW__DEX__LEDGER_CONN_ID": "books", "AIRFLOW_CONN_BOOKS": "postgresql://u:p@db.invalid/env"}
SETS_POLICY = "import os; os.environ['AIRFLOW__DEX__CONFIG_FILE'] = '/by/code.yml'"
BACKEND = """
from airflow.secrets import BaseSecretsBackend
class Backend(BaseSecretsBackend):
    def get_conn_value(self, conn_id, team_name=None):
        return "postgresql://u:p@db.invalid/secret"
"""

# The environment, the files, and the policy file and ledger that they choose.
PLAIN = {
    "defaults": ({}, {}, POLICY, SQLITE),
    "environment": ({**POSTGRES, "AIRFLOW__DEX__CONFIG_FILE": "/a.yml"}, {}, "/a.yml", "db.invalid/env"),
    "airflow.cfg": (
        {"AIRFLOW_CONN_BOOKS": '{"conn_type": "postgres", "host": "db.invalid", "schema": "json"}'},
        {"airflow.cfg": "[core]\ndags_folder = /d\n[dex]\nconfig_file: b.yml\nledger_conn_id = books"},
        *("/d/b.yml", "db.invalid/json"),
    ),
    "an empty variable hides the file's value": (
        {"AIRFLOW__DEX__LEDGER_CONN_ID": ""},
        {"airflow.cfg": "[dex]\nledger_conn_id = books"},
        *(POLICY, SQLITE),
    ),
    "AIRFLOW_CONFIG": (
        {"AIRFLOW_CONFIG": "HOME/other.cfg"},
        {"airflow.cfg": "[dex]\nconfig_file = /a.yml", "other.cfg": "[dex]\nconfig_file = /b.yml"},
        *("/b.yml", SQLITE),
    ),
    "a key in upper case": ({}, {"airflow.cfg": "[dex]\nCONFIG_FILE = /a.yml"}, POLICY, SQLITE),
    "a remote executor": ({"AIRFLOW__CORE__EXECUTOR": "CeleryExecutor"}, {}, POLICY, "ledger_not_shared"),
}
IN_DOUBT = {
    "a variable": ({"AIRFLOW__DEX__CONFIG_FILE": "$A/a.yml", "A": "$B", "B": "/b"}, {}, "/b/a.yml", SQLITE),
    "a reference": (
        {},
        {"airflow.cfg": "[dex]\nroot = /r\nconfig_file = %(root)s/a.yml"},
        "/r/a.yml",
        SQLITE,
    ),
    "a DEFAULT section": ({}, {"airflow.cfg": "[DEFAULT]\nconfig_file = /a.yml\n[dex]"}, "/a.yml", SQLITE),
    "_CMD": ({"AIRFLOW__DEX__LEDGER_CONN_ID_CMD": "echo books"}, {}, POLICY, SQLITE),
    "_secret": ({}, {"airflow.cfg": "[dex]\nledger_conn_id_secret = books"}, POLICY, SQLITE),
    "a renamed executor": ({"AIRFLOW__CORE__EXECUTOR": "SequentialExecutor"}, {}, POLICY, SQLITE),
    "test mode": (
        {"AIRFLOW__CORE__UNIT_TEST_MODE": "True", "AIRFLOW__CORE__DAGS_FOLDER": "HOME/dags"},
        {"airflow.cfg": "[dex]\nconfig_file = /a.yml"},
        *(POLICY, SQLITE),
    ),
    "local settings": ({}, {"config/airflow_local_settings.py": SETS_POLICY}, "/by/code.yml", SQLITE),
    "local settings on the path": (
        {},
        {"lib/airflow_local_settings.py": SETS_POLICY},
        "/by/code.yml",
        SQLITE,
    ),
    "local settings among the plugins": (
        {"AIRFLOW__CORE__PLUGINS_FOLDER": "HOME/p"},
        {"p/airflow_local_settings.py": SETS_POLICY},
        *("/by/code.yml", SQLITE),
    ),
    "a plugin that loads at once": (
        {"AIRFLOW__CORE__LAZY_LOAD_PLUGINS": "False"},
        {"plugins/ours.py": SETS_POLICY},
        *("/by/code.yml", SQLITE),
    ),
    "a cluster policy": (
        {},
        {
            "lib/ours.py": SETS_POLICY,
            "lib/ours-1.dist-info/METADATA": "Name: ours\nVersion: 1",
            "lib/ours-1.dist-info/entry_points.txt": "[airflow.policy]\nours = ours",
        },
        *("/by/code.yml", SQLITE),
    ),
    "a secrets backend": (
        {**POSTGRES, "AIRFLOW__SECRETS__BACKEND": "vault.Backend"},
        {"lib/vault.py": BACKEND},
        *(POLICY, "db.invalid/secret"),
    ),
    "a host in upper case": (
        {**POSTGRES, "AIRFLOW_CONN_BOOKS": "postgres://DB.invalid/env"},
        *({}, POLICY, "db.invalid/env"),
    ),
}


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


@pytest.mark.parametrize("case", [*PLAIN, *IN_DOUBT])
def test_both_ways_find_the_same_policy_file_and_ledger(python, case):
    variables, files, *expected = (PLAIN | IN_DOUBT)[case]
    assert python(FIND_TWICE, variables, files) == [expected, case in IN_DOUBT, expected]


def test_a_connection_in_airflows_database_is_found(python):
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
    expected = [POLICY, "db.invalid/stored"]
    assert python(FIND_TWICE, {"AIRFLOW__DEX__LEDGER_CONN_ID": "books"}, {}) == [expected, True, expected]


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


def test_the_ledgers_commands_import_neither_airflow_nor_the_connector(python):
    program = """
import json, sys
from airflow_dex.cli.main import main
commands = ("status", "ledger list", "ledger export", "ledger prune --before 400d", "report", "advise", "replay")
statuses = [main(command.split()) for command in commands]
print(json.dumps([max(statuses), sorted({"airflow", "snowflake.connector", "sqlglot"} & sys.modules.keys())]))
"""
    assert python(program, {}, {"dags/dex.yml": "budget: {session_ceiling: 4h}"}) == [0, []]


@pytest.mark.parametrize(("section", "key"), airflow_config.DEFAULTS)
def test_each_option_has_airflows_default_and_no_former_name(section, key):
    default = airflow_config.DEFAULTS[section, key].format(home=AIRFLOW_HOME)
    assert (conf.get_default_value(section, key) or "") == default
    assert (section, key) not in conf.deprecated_options
    assert section not in conf.deprecated_sections
    assert key == "executor" or key not in conf.deprecated_values.get(section, {})


def fields(connection):
    names = ("login", "password", "host", "port", "schema")
    extras = {key: str(value) for key, value in connection.extra_dejson.items()}
    return [getattr(connection, name) or None for name in names], extras


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://airflow:airflow@postgres:5432/dex_ledger",
        "postgres://a%40b:p%2F%25+$!@db-1.example.invalid/l?sslmode=verify-full&sslrootcert=/c/a.pem&connect_timeout=5",
        '{"conn_type": "postgres", "login": "u", "password": "é@", "host": "H", "port": 1, "extra": {"sslmode": "require"}}',
    ],
)
def test_a_usual_connection_is_read_as_airflow_reads_it(text):
    theirs = Connection.from_json(text, "c") if text[0] == "{" else Connection.from_uri(text, "c")
    assert fields(ledger_connection.parse(text)) == fields(theirs)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "mysql://db/ledger",
        "postgres://db/ledger?__extra__=%7B%7D",
        "postgres://%2Fvar%2Frun/ledger",
        "postgres://db:99999/ledger",
        '{"conn_type": "postgres", "port": "5432"}',
        '{"conn_type": "postgres", "extra": "{}"}',
        '{"conn_type": "postgres", "uri": "postgres://db/ledger"}',
    ],
)
def test_any_other_is_left_to_airflow(text):
    with pytest.raises(NeedsAirflow):
        ledger_connection.parse(text)


@settings(max_examples=300, deadline=None)
@given(st.from_regex(ledger_connection._PLAIN_URI, fullmatch=True))
def test_every_plain_uri_is_read_as_airflow_reads_it(uri):
    ours = fields(ledger_connection.parse(uri))
    assert ours == fields(Connection.from_uri(uri, "c")) == fields(StoredConnection("c", uri=uri))
