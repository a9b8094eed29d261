"""Stock and gated DAGs that do the same work, and a real Airflow to run them in."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import psutil

from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from tests.support.programs import free_port

KINDS = ("stock", "gated")
CELERY_SLOTS = 8
"""More than a DAG of the default size can fill, so that no task waits for Celery to report a slot free."""

EXECUTIONS = {
    "LOCAL": "ExecutionMode.LOCAL",
    "SUBPROCESS": "ExecutionMode.LOCAL, invocation_mode=InvocationMode.SUBPROCESS",
    "WATCHER": "ExecutionMode.WATCHER",
}
_MAPPINGS = {
    "stock": "from cosmos.profiles import SnowflakeEncryptedPrivateKeyFilePemProfileMapping as Mapping",
    "gated": "from airflow_dex.cosmos import DexSnowflakeProfileMapping as Mapping",
}
_DBT = """\
from airflow.sdk import DAG
from cosmos import DbtTaskGroup, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig
from cosmos.constants import ExecutionMode, InvocationMode
{mapping}

with DAG("{name}") as dag:
    DbtTaskGroup(
        group_id="dbt",
        project_config=ProjectConfig("{project}", manifest_path="{manifest}", install_dbt_deps=False),
        profile_config=ProfileConfig(
            "small", "prod", profile_mapping=Mapping("snowflake_default", {profile_args})
        ),
        execution_config=ExecutionConfig({execution}),
        render_config=RenderConfig(emit_datasets=False),
        operator_args={operator_args},
    )
"""
OPERATORS = {
    "stock": "from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator as Operator",
    "gated": "from airflow_dex.operators.sql import DexSQLExecuteQueryOperator as Operator",
}
_SQL = """\
from airflow.sdk import DAG
{operator}

with DAG("{name}"):
    for n in range({tasks}):
        sql = f"select count(*) from snowflake_sample_data.tpch_sf1.orders where o_custkey > {{n}}"
        Operator(task_id=f"t{{n}}", conn_id="snowflake_default", sql=sql)
"""


def home() -> Path:
    return Path(os.environ["AIRFLOW_HOME"])


def dbt(models: int, mode: str) -> dict[str, str]:
    """Sources by DAG id, over one project in which each model has up to three children."""
    from tests.support.dbt_project import model

    files = {
        f"models/m{n}.sql": model(f"select * from {{{{ ref('m{(n - 1) // 3}') }}}}") for n in range(models)
    }
    return of_project(files | {"models/m0.sql": model()}, mode)


def of_project(files: dict[str, str], mode: str, **profile_args: object) -> dict[str, str]:
    """Sources by DAG id, over a project with these files."""
    from tests.support.dbt_project import write_manifest, write_project

    project = write_project(home() / f"{mode}_{len(files)}", files)
    with redirect_stdout(None):
        where = {
            "project": project,
            "manifest": write_manifest(project, project.parent),
            "execution": EXECUTIONS[mode],
            "profile_args": {"warehouse": "TRANSFORMING_XS", **profile_args},
        }
    # At the default of 10 s, a run's length depends on where the looks happen to fall. And on a busy machine,
    # Airflow 3.3.2 can fail a task whose trigger fires before the scheduler has seen it defer.
    where["operator_args"] = {"poke_interval": 1, "deferrable": False} if mode == "WATCHER" else {}
    return {f"{k}_{mode}": _DBT.format(mapping=_MAPPINGS[k], name=f"{k}_{mode}", **where) for k in KINDS}


def sql(tasks: int) -> dict[str, str]:
    return {f"{k}_SQL": _SQL.format(operator=OPERATORS[k], name=f"{k}_SQL", tasks=tasks) for k in KINDS}


@dataclass(frozen=True)
class Airflow:
    cluster: Cluster
    postgres: Postgres

    def run(self, dag_id: str) -> float:
        """Seconds from the run's start to its end, as Airflow records them."""
        started = self.cluster.trigger(dag_id)
        if started.ended(3600, every=1) != "success":
            raise RuntimeError(f"{dag_id} failed.")
        record = self.cluster.api("GET", f"/dags/{dag_id}/dagRuns/{started.id}")
        start, end = (datetime.fromisoformat(record[key]) for key in ("start_date", "end_date"))
        return (end - start).total_seconds()

    def processor_seconds(self) -> float:
        """Of Airflow, its tasks and Postgres so far, with the processes that have ended."""
        total = 0.0
        for parent in map(psutil.Process, [*self.cluster.pids, self.postgres.pid]):
            for process in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    total += sum(process.cpu_times()[:4])
        return total


@contextmanager
def celery() -> Iterator[dict[str, str]]:
    """Airflow's settings for a queue in a new Redis.

    The tests' queue, in the database, is read once a second. That would round a task's time by more than the gate adds.
    """
    if not shutil.which("redis-server"):
        raise SystemExit(
            "This benchmark needs redis-server. Debian and conda-forge have a package of that name."
        )
    port = str(free_port())
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with subprocess.Popen(command, cwd=home(), stdout=subprocess.DEVNULL) as redis:
        try:
            yield {
                "AIRFLOW__CELERY__BROKER_URL": f"redis://127.0.0.1:{port}",
                "AIRFLOW__CELERY__WORKER_CONCURRENCY": str(CELERY_SLOTS),
                "AIRFLOW__CORE__PARALLELISM": str(CELERY_SLOTS),
            }
        finally:
            redis.terminate()


@contextmanager
def airflow(
    dags: dict[str, str], more_env: dict[str, str] | None = None, *, on_celery: bool = False
) -> Iterator[Airflow]:
    """A scheduler, an API server and perhaps a Celery worker, with their database and the ledger on Postgres."""
    with Postgres("-c fsync=on") as postgres, celery() if on_celery else nullcontext({}) as queue:
        env = {
            "AIRFLOW_CONN_LEDGER": postgres.new_database(),
            "AIRFLOW__DEX__LEDGER_CONN_ID": "ledger",
            "AIRFLOW__LOGGING__LOGGING_LEVEL": "INFO",
            "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "5",
            **queue,
            **(more_env or {}),
        }
        components = ("api-server", "scheduler", "worker") if on_celery else ("api-server", "scheduler")
        files = {f"{dag_id}.py": source for dag_id, source in dags.items()}
        with Cluster(home(), postgres.new_database(), files, env, components) as cluster:
            yield Airflow(cluster, postgres)
