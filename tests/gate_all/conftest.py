import textwrap

import pytest

from airflow_dex.integration.task import running
from tests.cli.test_commands import command  # noqa: F401

STOCK = """\
from datetime import timedelta
from airflow.sdk import DAG, task
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator as Sql
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from airflow.providers.snowflake.operators.snowflake import SnowflakeCheckOperator, SnowflakeSqlApiOperator

with DAG({name!r}, default_args=dict(conn_id="snowflake_default", retries={retries}, retry_delay=timedelta(0))):
"""


@pytest.fixture
def stock(dex, monkeypatch, request):
    """Runs a DAG that imports nothing of ours, with gate_all on."""
    dex.setenv(AIRFLOW__DEX__GATE_ALL="True")
    monkeypatch.setattr(running, "_latest", None)

    def run(body, retries=0):
        name = request.node.originalname
        source = STOCK.format(name=name, retries=retries) + textwrap.indent(textwrap.dedent(body), "    ")
        return dex.run_file(source, name)

    return run
