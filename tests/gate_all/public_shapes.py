"""Small tasks in the shapes of those in five public repositories. The shapes and their counts are model-labelled.

m  mattermost/mattermost-data-warehouse                 10 DAG files
c  cagov/data-infrastructure                             7
k  makerdao-data/airflow-docker-image                    6
i  ivaniojr/dbt-snowflake-airflow-main                   8
s  Snowflake-Labs/sfguide-citibike-ml-snowpark-python    2
"""

from pathlib import Path

SHAPES = {
    "m_pod_module": (5, True),
    "m_pod_program": (3, True),
    "m_pod_renamed_variables": (1, True),
    "m_pod_dbt_cloud_with_login": (3, True),
    "m_pod_dbt_cloud": (1, True),
    "m_python": (10, False),
    "c_hook": (3, True),
    "c_batch": (1, True),
    "c_batch_echo": (1, False),
    "c_batch_bucket": (1, False),
    "c_batch_sensor": (3, False),
    "c_other_database": (6, False),
    "k_global_cursor": (4, True),
    "k_global_connection": (4, True),
    "k_airflow_database": (1, False),
    "i_bash_dbt": (10, True),
    "i_bash_script": (5, True),
    "i_operator": (1, True),
    "i_bash_files": (3, False),
    "i_bash_python": (1, False),
    "i_trigger": (7, False),
    "s_snowpark": (13, True),
}
"""How many task definitions have each shape, and whether they spend on Snowflake."""

TASKS = """
from airflow.providers.amazon.aws.operators.batch import BatchOperator
from airflow.providers.amazon.aws.sensors.batch import BatchSensor
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.secret import Secret
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator

def python(name, work):
    task(lambda: work() and None, task_id=name)()

def bash(name, command, **more):
    BashOperator(task_id=name, bash_command=f"set -euo pipefail; {command}", **more)

SHARED = snowflake.connector.connect(**own.login())
python("m_python", lambda: print("Tables in Snowflake"))
python("c_hook", lambda: SnowflakeHook("own").get_conn().cursor().execute(statement("hook")))
python("c_other_database", lambda: __import__("sqlite3").connect(":memory:").cursor().execute("select 1"))
python("k_global_cursor", lambda: EARLY.execute(statement("cursor")))
python("k_global_connection", lambda: SHARED.cursor().execute(statement("connection")))
python("k_airflow_database", lambda: sqlalchemy.create_engine("sqlite://").connect())
python("s_snowpark", lambda: snowpark(statement("snowpark")))
bash("i_bash_dbt", shlex.join([DBT, *dbt("dbt")]), env={"DBT_SNOWFLAKE_USER": "{{ conn.own.login }}"}, append_env=True, cwd=PROJECT)
bash("i_bash_script", f"cd {FOLDER} && {PYTHON} ml/train.py --model a")
bash("i_bash_files", "if [ -f /opt/dbt/seeds/a.csv ]; then cp -f /opt/dbt/seeds/a.csv .; fi")
bash("i_bash_python", f"cd {FOLDER} && {PYTHON} -c 'import sqlite3'")
SQLExecuteQueryOperator(task_id="i_operator", conn_id="own", sql=statement("operator"))

# Off the worker
def pod(name, command, *keys, image="warehouse:master", variables=None):
    secrets = [Secret("env", (variables or {}).get(key, key), "airflow", key) for key in keys]
    KubernetesPodOperator(task_id=name, image=image, cmds=["/bin/bash", "-c"], arguments=[command], secrets=secrets,
        env_vars={} if variables else {"SNOWFLAKE_LOAD_DATABASE": "raw"})

def batch(name, **overrides):
    BatchOperator(task_id=name, job_name="job", job_queue="default", job_definition="default", container_overrides=overrides)

pod("m_pod_module", "python -m extract.job eu", "SNOWFLAKE_ACCOUNT", "SNOWFLAKE_LOAD_PASSWORD")
pod("m_pod_program", "tables list ${SNOWFLAKE_LOAD_DATABASE} || true", "SNOWFLAKE_USER", "SNOWFLAKE_PASSWORD")
pod("m_pod_renamed_variables", "permissions run roles.yaml", "SNOWFLAKE_BOT", image="permissions", variables={"SNOWFLAKE_BOT": "BOT_USER"})
pod("m_pod_dbt_cloud_with_login", 'python -m utils.start_cloud_job 1 "dbt"', "DBT_CLOUD_API_KEY", "SNOWFLAKE_PASSWORD")
pod("m_pod_dbt_cloud", 'python -m utils.start_cloud_job 1 "dbt"', "DBT_CLOUD_API_KEY")
batch("c_batch", command=["python", "-m", "jobs.load"])
batch("c_batch_echo", command=["echo", "$SNOWFLAKE_USER"])
batch("c_batch_bucket", environment=[{"name": "BUCKET", "value": "a"}])
BatchSensor(task_id="c_batch_sensor", job_id="a")
TriggerDagRunOperator(task_id="i_trigger", trigger_dag_id="s3_to_snowflake_with_dbt")
"""


def set_up(dex, names):
    """The script's login is two modules away, and neither its name nor its command mentions Snowflake."""
    (folder := Path(names["FOLDER"], "ml")).mkdir()
    (folder / "train.py").write_text("import dataset; dataset.load()")
    (folder / "dataset.py").write_text(
        f"import sys; sys.path.append({names['FOLDER']!r}); import own\ndef load(): own.build('select system$wait(0.1)', 'key')"
    )
