"""Each way in which a stock task's own code logs in, as one DAG. Every task builds one table, as the user OWN."""

import json
import sys
from pathlib import Path

from tests.support import virtualenvs
from tests.support.dbt_project import write_project
from tests.support.deployment import XS
from tests.support.role import ROLE

PLANTED = "planted-password-7d1c09"

HELPER = """
import json, sys
from pathlib import Path

def login(name="password"):
    return json.loads(Path(__file__).with_name("logins.json").read_text())[name]

def build(sql, name="password"):
    import snowflake.connector
    with snowflake.connector.connect(**login(name)) as connection:
        connection.cursor().execute(sql)

if __name__ == "__main__":
    build(*sys.argv[1:])
"""

IN_PROCESS = {
    "helper": "own.build(sql)",
    "imported": "from snowflake.connector import connect; connect(**own.login('key')).cursor().execute(sql)",
    "subclass": "Subclass().run(sql, autocommit=True)",
    "engine": "through_engine(sql)",
    "snowpark": "snowpark(sql)",
    "sql_api": "through_api(sql)",
    "on_import": "EARLY.execute(sql)",
    "forked": "fork(own.build, sql)",
    "subprocess": "subprocess.run([PYTHON, own.__file__, sql, 'key'], env=BARE, check=True)",
    "connector_3": "subprocess.run([CONNECTOR_3, own.__file__, sql], check=True)",
    "connector_5": "subprocess.run([CONNECTOR_5, own.__file__, sql, 'key'], check=True)",
    "dbt_runner": "from dbt.cli.main import dbtRunner; assert dbtRunner().invoke(dbt(form)).success",
    "dbt_subprocess": "subprocess.run([DBT, *dbt(form)], check=True)",
}
OTHERS = {
    "bash": "BashOperator(task_id=form, bash_command=shlex.join([PYTHON, own.__file__, sql]), env=BARE)",
    "task_bash": "task.bash(lambda command: command, task_id=form)(shlex.join([PYTHON, own.__file__, sql, 'token']))",
    "virtualenv": "PythonVirtualenvOperator(task_id=form, **apart(sql), requirements=[], env_vars={'PYTHONPATH': PACKAGES})",
    "external_python": "ExternalPythonOperator(task_id=form, **apart(sql), python=PYTHON, inherit_env=False, env_vars=BARE)",
    "dbt_bash": "BashOperator(task_id=form, bash_command=shlex.join([DBT, *dbt(form)]))",
}
FORMS = [*IN_PROCESS, *OTHERS]

_SOURCE = """
import json, os, shlex, subprocess, sys, time
from datetime import timedelta

import sqlalchemy
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.python import ExternalPythonOperator, PythonVirtualenvOperator
from airflow.sdk import DAG, task

sys.path.append(FOLDER)
import own

class Subclass(SnowflakeHook):
    def get_conn(self):
        import snowflake.connector
        return snowflake.connector.connect(**own.login())

def through_api(sql):
    from airflow.providers.snowflake.hooks.sql_api import SnowflakeSqlApiHook

    class OnLoopback(SnowflakeSqlApiHook):
        def _make_api_call_with_retries(self, method, url, *args, **kwargs):
            return super()._make_api_call_with_retries(method, URL + url[url.index("/api/"):], *args, **kwargs)

    hook = OnLoopback("own")
    [handle] = hook.execute_query(sql, 1, query_tag="mine")
    assert hook.wait_for_query(handle, poll_interval=0.2)["status"] == "success"

def through_engine(sql):
    # Left to the collector, the connection could roll back from the sandbox's own thread, which would hang both.
    with sqlalchemy.create_engine("snowflake://", connect_args=own.login("token")).connect() as connection:
        connection.exec_driver_sql(sql)

def snowpark(sql):
    from snowflake.snowpark import Session
    with Session.builder.configs(own.login()).create() as session:
        session.sql(sql).collect()

if "on_import" in FORMS:
    import snowflake.connector
    EARLY = snowflake.connector.connect(**own.login("key") | {"schema": None}).cursor()
    EARLY.execute("use schema public")

def fork(work, *args):
    if not (child := os.fork()):
        try:
            work(*args)
        finally:
            os._exit(bool(sys.exc_info()[0]))
    assert os.waitpid(child, 0)[1] == 0

def in_another_python(folder, sql):
    import sys
    sys.path.append(folder)
    import own
    own.build(sql)

def apart(sql):
    return dict(python_callable=in_another_python, op_args=[FOLDER, sql], expect_airflow=False)

def dbt(form):
    names = json.dumps({"name": f"{NAME}_{form}", "seconds": SECONDS})
    places = [f"--{each}-path={FOLDER}/{NAME}_{form}" for each in ("target", "log")]
    return ["run", "--project-dir", PROJECT, "--profiles-dir", FOLDER, "--vars", names, *places]

def statement(form):
    return f"create table {NAME}_{form} as select current_user() as who, system$wait({SECONDS}) as waited"

with DAG(NAME, default_args=dict(retries=RETRIES, retry_delay=timedelta(0))):
"""


def set_up(dex):
    """Write the helper, its logins and a dbt project, and return the names that a DAG needs."""
    (folder := dex.folder / "own").mkdir()
    sandbox = dex.sandbox
    place = {
        "account": sandbox.account,
        "host": "127.0.0.1",
        "port": sandbox.port,
        "user": "OWN",
        "role": ROLE,
    }
    place |= {"warehouse": XS, "database": "analytics", "schema": "public"}
    common = {**place, "platform_detection_timeout_seconds": 0.0}
    common["custom_root_store_path"] = sandbox.env["REQUESTS_CA_BUNDLE"]  # For connector 5, without the gate.
    logins = {
        "password": {**common, "password": PLANTED},
        "key": {
            **common,
            "private_key_file": str(sandbox.key_file),
            "private_key_file_pwd": sandbox.passphrase,
        },
        "token": {**common, "authenticator": "oauth", "token": PLANTED},
    }
    (folder / "logins.json").write_text(json.dumps(logins))
    (folder / "own.py").write_text(HELPER)
    target = {**place, "type": "snowflake", "password": PLANTED}
    (folder / "profiles.yml").write_text(
        json.dumps({"small": {"target": "prod", "outputs": {"prod": target}}})
    )
    model = "{{ config(materialized='table', alias=var('name')) }} select current_user() as who, system$wait({{ var('seconds') }}) as waited"
    dex.setenv(
        AIRFLOW_CONN_OWN=json.dumps(
            json.loads(sandbox.env["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"]) | {"login": "OWN"}
        )
    )
    sys.modules.pop("own", None)
    sys.path[:] = [each for each in sys.path if not each.endswith("/own")]
    bare = {name: value for name, value in sandbox.env.items() if not name.startswith("AIRFLOW")}
    with_dbt = virtualenvs.build("dbt")
    return {
        "FOLDER": str(folder),
        "PROJECT": str(write_project(dex.folder, {"models/m.sql": model})),
        "URL": sandbox.url,
        "BARE": {**bare, "PATH": "/usr/bin:/bin"},
        "PYTHON": str(with_dbt / "bin/python"),
        "PACKAGES": str(next(with_dbt.glob("lib/*/site-packages"))),
        "DBT": str(with_dbt / "bin/dbt"),
        "CONNECTOR_3": str(virtualenvs.build("connector-3") / "bin/python"),
        "CONNECTOR_5": str(virtualenvs.build("dbt-2-and-connector-5") / "bin/python"),
    }


def source(names, dag_id, forms, seconds, retries=1):
    constants = names | {"NAME": dag_id, "SECONDS": seconds, "RETRIES": retries, "FORMS": forms}
    lines = [*(f"{name} = {value!r}" for name, value in constants.items()), _SOURCE]
    for form in forms:
        lines.append(f"    form = {form!r}; sql = statement(form)")
        if form in IN_PROCESS:
            lines += [
                "    @task(task_id=form)",
                "    def work(form, sql):",
                f"        {IN_PROCESS[form]}",
                "    work(form, sql)",
            ]
        else:
            lines.append(f"    {OTHERS[form]}")
    return "\n".join(lines)


def files_with(secret, folder, but):
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.name not in but)
    return [path for path in paths if secret.encode() in path.read_bytes()]
