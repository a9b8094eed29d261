"""One suite for every client: it runs right, is refused before it spends, and is stopped with its tables whole."""

import sys

import pytest

from tests.support.dbt_project import dbt_tasks, model, write_project
from tests.support.deployment import TPCH, XS

QUICK = f"select count(*) as id, 'new' as note, sysdate()::timestamp_ntz as at from {TPCH}.region"
SLOW = "select 5 as id, system$wait(30) as note, sysdate()::timestamp_ntz as at"
BASH = "from airflow_dex.operators.bash import DexBashOperator\n"

CONNECTOR = """
import sys, snowflake.connector
cursor = snowflake.connector.connect().cursor()
try:
    for sql in sys.argv[1:]:
        cursor.execute(sql)
finally:
    cursor.execute("drop table if exists staging")
"""
ADBC = """
import os, sys
from adbc_driver_snowflake import dbapi
names = {"account": "ACCOUNT", "uri.protocol": "PROTOCOL", "uri.host": "HOST", "uri.port": "PORT", "warehouse": "WAREHOUSE", "db": "DATABASE", "schema": "SCHEMA"}
login = {f"adbc.snowflake.sql.{key}": os.environ[f"SNOWFLAKE_{name}"] for key, name in names.items()}
login |= {"username": os.environ["SNOWFLAKE_USER"], "password": os.environ["SNOWFLAKE_PASSWORD"]}
with dbapi.connect(db_kwargs=login, autocommit=True) as connection, connection.cursor() as cursor:
    try:
        for sql in sys.argv[1:]:
            cursor.execute(sql)
    finally:
        cursor.execute("drop table if exists staging")
"""


def statements(select):
    return ["begin", "delete from m", f"insert into m {select}", "commit"]


def in_task(opening, run):
    def body(dex, request, select, budget):
        return f"""
@task(task_id="m")
def m():
    client = DexSnowflakeHook(access="write", budget={budget}).{opening}
    try:
        for sql in {statements(select)}:
            client.{run}
    finally:
        sql = "drop table if exists staging"
        client.{run}
        client.close()
m()
"""

    return body


def in_script(source, virtualenv=None):
    def body(dex, request, select, budget):
        python = request.getfixturevalue(virtualenv) / "bin/python" if virtualenv else sys.executable
        (dex.folder / "client.py").write_text(source)
        command = " ".join([str(python), str(dex.folder / "client.py"), *(f'"$SQL{n}"' for n in range(4))])
        env = {f"SQL{n}": sql for n, sql in enumerate(statements(select))}
        return f"{BASH}DexBashOperator(task_id='m', bash_command={command!r}, env={env}, append_env=True, budget={budget})"

    return body


def microbatch(select, lookback=0):
    """Its rows are in a view, so the time goes on the INSERT, after the DELETE.

    dbt 2's alpha counts the present batch in `lookback`.
    """
    batches = {"event_time": "at", "batch_size": "year", "begin": "2020-01-01", "lookback": lookback}
    return {
        "models/m.sql": model(
            select, materialized="incremental", incremental_strategy="microbatch", **batches
        )
    }


def in_cosmos(virtualenv=None):
    def body(dex, request, select, budget):
        dbt = virtualenv and str(request.getfixturevalue(virtualenv) / "bin/dbt")
        mode = f"invocation_mode=InvocationMode.SUBPROCESS, dbt_executable_path={dbt!r}" if dbt else ""
        return dbt_tasks(dex, microbatch(select, int(virtualenv == "dbt_2")), mode, f"budget={budget}")

    return body


def dbt_in_bash(dex, request, select, budget):
    project = str(write_project(dex.folder, microbatch(select)))
    return f"{BASH}DexBashOperator(task_id='m', bash_command='dbt build --target prod', cwd={project!r}, budget={budget})"


CLIENTS = {
    "the hook": in_task("get_cursor()", "execute(sql)"),
    "Snowpark": in_task("get_snowpark_session()", "sql(sql).collect()"),
    "connector 5": in_script(CONNECTOR, "connector_5"),
    "ADBC": in_script(ADBC),
    "dbt 1.10": in_cosmos("dbt_1_10"),
    "dbt 1.12": in_cosmos(),
    "dbt 2": in_cosmos("dbt_2"),
    "dbt under Bash": dbt_in_bash,
}


@pytest.mark.parametrize("client", CLIENTS)
def test_it_is_refused_stopped_and_charged(dex, request, client):
    def run(select, budget):
        task = dex.run(CLIENTS[client](dex, request, select, budget), retries=1)["tasks"]["m"]
        return task["state"], task["tries"], task["dex_ledger"]["code"], dex.peek("select id, note from m")

    dex.sandbox.reset(auto_suspend=600, suspend_check=30)
    dex.peek("create table m as select 1 as id, 'old' as note, sysdate()::timestamp_ntz as at")
    dex.policy(budget={"session_ceiling": 0})
    assert run(QUICK, 20) == ("failed", 1, "budget_spent", [(1, "old")])
    assert dex.sandbox.billed_seconds(XS) == 0

    dex.policy()
    assert run(SLOW, 2) == ("failed", 1, "killed_at_budget", [(1, "old")])
    assert [
        statement.error_code for statement in dex.sent("delete from m") + dex.sent("delete from analytics")
    ] == [None]
    assert run(QUICK, 20) == ("success", 1, None, [(5, "new")])
    dex.assert_ledger_equals_meter()
