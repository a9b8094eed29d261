"""A real Airflow on Postgres: API server, scheduler, Celery workers, DAG processor and triggerer."""

import os
import subprocess
from contextlib import suppress

import httpx
import kombu
import psutil

from tests.support.programs import free_port, until


class Cluster:
    """`dags` maps file names to sources. `env` goes to every component.

    Each component whose name begins with `worker` is a Celery worker, with a home of its own. With none, the
    scheduler runs the tasks. Celery's queue is in Airflow's database.
    """

    def __init__(self, home, database, dags, env, components=("api-server", "scheduler", "worker")):
        self.home, self._components, self._processes = home, components, {}
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        (home / "dags").mkdir(exist_ok=True)
        for name, source in dags.items():
            (home / "dags" / name).write_text(source)
        on_celery = any(name.startswith("worker") for name in components)
        database = database.replace("postgresql:", "postgresql+psycopg2:")
        self.env = {
            **os.environ,
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database,
            "AIRFLOW__CORE__DAGS_FOLDER": str(home / "dags"),
            "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor" if on_celery else "LocalExecutor",
            "AIRFLOW__CELERY__BROKER_URL": f"sqla+{database}",
            "AIRFLOW__CELERY__RESULT_BACKEND": f"db+{database}",
            "AIRFLOW__CELERY__SYNC_PARALLELISM": "1",
            "AIRFLOW__CELERY__OPERATION_TIMEOUT": "60",
            "AIRFLOW__CELERY__WORKER_CONCURRENCY": "4",
            "AIRFLOW__CELERY__WORKER_ENABLE_REMOTE_CONTROL": "False",
            "AIRFLOW__CORE__PARALLELISM": "4",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": str(home / "bundles"),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API_AUTH__JWT_SECRET": "only-for-tests-" * 5,
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "120",
            "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
            "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",
            **env,
        }
        self.env.pop("_AIRFLOW_PROCESS_CONTEXT", None)

    def __enter__(self):
        try:
            self.airflow("db", "migrate")
            self._create_queues()
            for component in self._components:
                self.start(component)
            self.airflow("dags", "reserialize")
            self._client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
            token = until(self._token, 180)
            self._client.headers["Authorization"] = f"Bearer {token}"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for component in list(self._processes):
            self.stop(component)

    def airflow(self, *arguments):
        done = subprocess.run(
            ["airflow", *arguments], env=self.env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def command(self, component):
        if component.startswith("worker"):
            alone = ("--skip-serve-logs", "--without-mingle", "--without-gossip")
            return ["airflow", "celery", "worker", *alone, "--queues", f"default,{component}"]
        return [
            "airflow",
            component,
            *(["--skip-serve-logs"] if component in ("scheduler", "triggerer") else []),
        ]

    def start(self, component):
        with (self.home / f"{component}.log").open("a") as log:
            command, env = self.command(component), dict(self.env)
            if component.startswith("worker"):
                env["AIRFLOW_HOME"] = str(self.home / component)
                env["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH"] = str(
                    self.home / component / "bundles"
                )
                env["AIRFLOW__LOGGING__BASE_LOG_FOLDER"] = str(self.home / "logs")
            self._processes[component] = psutil.Popen(
                command, env=env, stdout=log, stderr=log, stdin=subprocess.DEVNULL
            )

    def stop(self, component):
        parent = self._processes.pop(component)
        with suppress(psutil.NoSuchProcess):
            for process in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        parent.wait()

    @property
    def pids(self):
        return [process.pid for process in self._processes.values()]

    def api(self, method, path, **body):
        for name, process in self._processes.items():
            assert process.poll() is None, (self.home / f"{name}.log").read_text()[-3000:]
        response = self._client.request(method, f"/api/v2{path}", json=body or None)
        assert response.is_success, response.text
        return response.json()

    def trigger(self, dag_id, run_id=None, **conf):
        made = self.api("POST", f"/dags/{dag_id}/dagRuns", dag_run_id=run_id, logical_date=None, conf=conf)
        return Run(self, dag_id, made["dag_run_id"])

    def _create_queues(self):
        """Workers that start together would race to create the broker's tables, and the loser would exit."""
        if workers := [name for name in self._components if name.startswith("worker")]:
            with kombu.Connection(self.env["AIRFLOW__CELERY__BROKER_URL"]) as broker:
                for name in ("default", *workers):
                    broker.default_channel.queue_declare(name)

    def _token(self):
        with suppress(httpx.TransportError):
            return self._client.get("/auth/token").json()["access_token"]
        return None


class Run:
    def __init__(self, cluster, dag_id, run_id):
        self._api, self.id, self._path = cluster.api, run_id, f"/dags/{dag_id}/dagRuns/{run_id}"

    def ended(self, seconds=180, every=0.5):
        """Waits for its state."""
        return until(
            lambda: {"success", "failed"} & {self._api("GET", self._path)["state"]}, seconds, every
        ).pop()

    def task(self, task_id):
        return self._api("GET", f"{self._path}/taskInstances/{task_id}")

    def xcom(self, task_id, key="dex_ledger"):
        return self._api("GET", f"{self._path}/taskInstances/{task_id}/xcomEntries/{key}")["value"]

    def clear(self):
        self._api("POST", f"{self._path}/clear", dry_run=False)

    def mark(self, task_id, state):
        self._api("PATCH", f"{self._path}/taskInstances/{task_id}", new_state=state)
