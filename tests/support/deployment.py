"""The product as a user has it: real Airflow, a policy file and a ledger, against the sandbox."""

import functools
import itertools
import json
import shutil
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest
from airflow import settings as airflow_settings
from ruamel.yaml import YAML

from airflow_dex.cli.policy import policies_of_any_connection
from airflow_dex.core.ledger import reading
from airflow_dex.hooks.snowflake import DexSnowflakeHook
from airflow_dex.integration.task import settings
from tests.support import role

XS, XL = "TRANSFORMING_XS", "TRANSFORMING_XL"
TPCH = "snowflake_sample_data.tpch_sf1"

PREAMBLE = """\
from datetime import timedelta
from airflow.sdk import DAG, task
from airflow_dex.hooks.snowflake import DexSnowflakeHook
from airflow_dex.operators.report import DexRunReportOperator
from airflow_dex.operators.sql import DexSQLExecuteQueryOperator as Sql
"""

_numbers = itertools.count()


def dag_source(dag_id, body, retries=0):
    """A DAG file whose tasks are defined by `body`."""
    defaults = f"{{'retries': {retries}, 'retry_delay': timedelta(0)}}"
    tasks = textwrap.indent(textwrap.dedent(body), "    ")
    return f"{PREAMBLE}\nwith DAG({dag_id!r}, default_args={defaults}):\n{tasks}\n"


@functools.cache
def _create_airflow_database():
    from airflow.utils.db import initdb

    initdb()


class Deployment:
    def __init__(self, sandbox, folder, monkeypatch):
        self.sandbox, self.folder, self._monkeypatch = sandbox, folder, monkeypatch
        self.policy_file = folder / "dex.yml"
        self.env, self.closing = {}, ExitStack()
        self._reset, self._lasting_grants = sandbox.reset, []
        monkeypatch.setattr(sandbox, "reset", self._reset_and_set_up)
        sandbox.reset()
        self.setenv(**sandbox.env, AIRFLOW_HOME=str(folder), AIRFLOW__DEX__CONFIG_FILE=str(self.policy_file))
        self.policy()

    def _reset_and_set_up(self, *args, **options):
        self._reset(*args, strict_roles=True, **options)
        role.set_up_account(self.sandbox)
        for feature, names in self._lasting_grants:
            role.grant(self.sandbox, feature, names)

    def setenv(self, **variables):
        self.env |= variables
        for name, value in variables.items():
            self._monkeypatch.setenv(name, value)

    def policy(self, snowflake=None, budget=None, **more):
        keys = {
            "snowflake": {"warehouse": XS, "other_warehouses": [XL], **(snowflake or {})},
            "budget": {"ceiling": 60, "session_ceiling": 100_000, **(budget or {})},
        }
        keys = {name: {k: v for k, v in section.items() if v is not None} for name, section in keys.items()}
        YAML(typ="safe", pure=True).dump({**keys, **more}, self.policy_file)
        if keys["snowflake"].get("suspend_when_done") is True:
            self.grant("suspend", XS, XL)  # As `setup-sql` does.

    def grant(self, feature, *names):
        """Gives the role what the manual asks for a feature, on these objects.

        It outlasts a reset, unless it is on an object that the test has created.
        """
        role.grant(self.sandbox, feature, names)
        if {XS, XL}.issuperset(names):
            self._lasting_grants.append((feature, names))

    def run_setup_sql(self):
        """Adds what `setup-sql` prints for the policy file as it is now."""
        role.run_setup_sql(
            self.sandbox, [each.snowflake for each in policies_of_any_connection(self.policy_file)]
        )

    def add_role(self, name):
        """Creates a role that inherits the usual one."""
        self.sandbox.set_up(f"create role {name}", f"grant role {role.ROLE} to role {name}")

    def use_ledger(self, uri):
        self.setenv(AIRFLOW_CONN_LEDGER=uri, AIRFLOW__DEX__LEDGER_CONN_ID="ledger")

    def connection(self, password=None, **extra):
        """Changes `snowflake_default`. None removes an extra."""
        connection = json.loads(self.sandbox.env["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"])
        connection["password"] = connection["password"] if password is None else password
        connection["extra"] = {k: v for k, v in (connection["extra"] | extra).items() if v is not None}
        self.setenv(AIRFLOW_CONN_SNOWFLAKE_DEFAULT=json.dumps(connection))

    def use_open_key_file(self):
        """A copy of the key that anybody may read."""
        key = shutil.copy(self.sandbox.key_file, self.folder)
        Path(key).chmod(0o644)
        self.connection(private_key_file=key)

    def hook(self, access="write", **options):
        return DexSnowflakeHook(access=access, **options)

    def cursor(self, **options):
        """On a connection that stays open until the test has ended."""
        hook = self.hook(**options)
        cursor = hook.get_cursor()
        self.closing.callback(hook._own_gate_context.close)
        self.closing.callback(cursor.connection.close)
        return cursor

    def admin(self, *statements):
        """Runs statements past the gate, as somebody else would, and returns the last one's rows.

        The role owns what they create in ANALYTICS, as if an earlier run had built it.
        """
        with self.sandbox.connect() as connection:
            for sql in statements:
                rows = connection.cursor().execute(sql).fetchall()
                role.list_what_it_created(self.sandbox, sql)
        return rows

    def peek(self, sql):
        """Rows, read on a warehouse of its own so that the meters under test stay as they are."""
        return self.admin("create warehouse if not exists peek", "use warehouse peek", sql)

    def state(self, warehouse=XS):
        return next(row[1] for row in self.admin("show warehouses") if row[0] == warehouse)

    def sent(self, containing):
        """The statements with this text, less the gate's EXPLAIN of them."""
        statements = self.sandbox.statements()
        return [
            s for s in statements if containing.lower() in s.sql.lower() and not s.sql.startswith("explain")
        ]

    def ran(self, containing):
        """The seconds for which the statements with this text ran, by the sandbox's own record."""
        return sum(statement.ended - statement.started for statement in self.sent(containing))

    def polled_by_triggers(self):
        """A trigger's own session carries no task in its tag."""
        return len(
            {each.session_id for each in self.sandbox.statements() if each.query_tag == '{"app":"dex"}'}
        )

    def entries(self, **equal):
        return list(reading.find(settings.ledger().database, **equal))

    def billed(self, warehouse=XS):
        return sum(entry["billed_seconds"] for entry in self.entries(warehouse=warehouse))

    def assert_ledger_equals_meter(self, cycles=1):
        """Within 1%, or 2 s a cycle; and nothing is still held."""
        assert settings.ledger().open_windows() == []
        for warehouse, rate in ((XS, 1), (XL, 16)):
            metered = self.sandbox.billed_seconds(warehouse)
            assert self.billed(warehouse) == pytest.approx(
                metered, rel=0.01, abs=2 * cycles if metered else 0
            )
            credits = sum(entry["credits"] for entry in self.entries(warehouse=warehouse))
            assert credits == pytest.approx(
                self.sandbox.credits(warehouse), rel=0.01, abs=2 * cycles * rate / 3600
            )

    def run(self, body, retries=0, dag_id=None):
        """Runs a DAG with these tasks under `dag.test()`. See `airflow_dex.tools.demo.driver.run` for the result."""
        dag_id = dag_id or f"dag_{next(_numbers)}"
        return self.run_file(dag_source(dag_id, body, retries), dag_id)

    def run_file(self, source, dag_id):
        from airflow_dex.tools.demo import driver

        _create_airflow_database()
        return driver.run(self.parse(source).dags[dag_id])

    def parse(self, source):
        from airflow.dag_processing.dagbag import DagBag

        dags = Path(airflow_settings.DAGS_FOLDER)
        dags.mkdir(exist_ok=True)
        for earlier in dags.glob("*.py"):
            earlier.unlink()
        (dags / f"file_{next(_numbers)}.py").write_text(source)
        bag = DagBag(dags)
        assert not bag.import_errors, bag.import_errors
        return bag
