"""Serves a local Airflow on the sandbox, for looking at the pages."""

from __future__ import annotations

import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from filelock import FileLock, Timeout
from sqlalchemy import URL

from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.sandbox import Sandbox
from airflow_dex.tools.demo import history, home

_COMPONENTS = (
    ("api-server",),
    ("scheduler", "--skip-serve-logs"),
    ("dag-processor",),
    ("triggerer", "--skip-serve-logs"),
)
_RUNS = ("budget_limits", "tpch_pipeline", "tpch_pipeline")
_API_TIMEOUT = 300
_MARK = ".airflow-dex-ui"


def serve(port: int, data: Path | None, say: Callable[[str], None], ready: Callable[[str], None]) -> None:
    """Serve Airflow until interrupted. Only this machine can reach it, and it asks for no password.

    The ledger and Airflow's runs are kept in `data`, or else deleted at the end.
    """
    url = f"http://127.0.0.1:{(port := reserved(port))}"
    say("Starting the sandbox and Airflow ...")
    with ExitStack() as stack:
        root = _lock_folder(
            data or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dex-ui-"))), stack
        )
        sandbox, is_new = stack.enter_context(Sandbox(60)), not (root / "dags").exists()
        env = {**(home.prepare if is_new else home.environment)(root), **sandbox.env, **_settings(url, port)}

        def start(*arguments: str) -> subprocess.Popen[bytes]:
            return stack.enter_context(_running_airflow(arguments, root, env))

        def check(*running: subprocess.Popen[bytes]) -> None:
            if any(process.poll() is not None for process in running):
                raise SystemExit(
                    f"Airflow stopped. The end of its log:\n{(root / 'log').read_text()[-4000:]}"
                )

        migrating = start("db", "migrate")
        history.add_sample(
            Ledger(URL.create("sqlite", database=str(root / "dex" / "ledger.db"))), time.time()
        )
        if migrating.wait():
            check(migrating)
        if (reading := start("dags", "reserialize")).wait():
            check(reading)
        reserved(port)
        components = [start(*component) for component in _COMPONENTS]
        with httpx.Client(base_url=url, trust_env=False, timeout=_API_TIMEOUT) as api:
            while not _log_in(api):
                check(*components)
                time.sleep(0.5)
            kept = [dag_id for dag_id in _RUNS if (root / "dags" / f"{dag_id}.py").exists()]
            start_runs(api, kept, home.IMPORT_TIMEOUT, say, lambda: check(*components))
        ready(f"{url}/plugin/dex")
        while True:
            check(*components)
            time.sleep(1)


def start_runs(
    api: httpx.Client,
    dag_ids: Sequence[str],
    patience: float,
    say: Callable[[str], None],
    check: Callable[[], None],
) -> None:
    """Trigger runs until each DAG has one for each time that `dag_ids` names it.

    Wait up to `patience` seconds for each DAG's import.

    `check` raises if Airflow has stopped.
    """
    try:
        for dag_id, wanted in Counter(dag_ids).items():
            path, deadline = f"/api/v2/dags/{dag_id}", time.monotonic() + patience
            runs = api.get(f"{path}/dagRuns")
            if (lacking := wanted - (runs.json()["total_entries"] if runs.is_success else 0)) <= 0:
                continue
            if not _is_imported(api, path):
                say(f"Waiting for Airflow to import the DAG {dag_id} ...")
            while not _is_imported(api, path):
                check()
                if time.monotonic() > deadline:
                    raise SystemExit(_import_failure(api, dag_id, patience))
                time.sleep(1)
            api.patch(path, json={"is_paused": False}).raise_for_status()
            for _ in range(lacking):
                api.post(f"{path}/dagRuns", json={"logical_date": None}).raise_for_status()
    except httpx.HTTPError as error:
        check()
        cause = error.response.text[:500] if isinstance(error, httpx.HTTPStatusError) else repr(error)
        raise SystemExit(f"Airflow did not start the example runs: {cause}. Run this again.") from None


def _is_imported(api: httpx.Client, path: str) -> bool:
    answer = api.get(path)
    return answer.is_success and not (answer.json()["is_stale"] or answer.json()["has_import_errors"])


def _import_failure(api: httpx.Client, dag_id: str, patience: float) -> str:
    errors = api.get("/api/v2/importErrors").raise_for_status().json()["import_errors"]
    causes = [f"{each['filename']}: {each['stack_trace'].strip().splitlines()[-1]}" for each in errors]
    fix = "Mend this, and run it again:" if causes else "Run this again when the machine is less busy."
    return "\n".join([f"Airflow has not imported the DAG {dag_id} within {patience:.0f} s. {fix}", *causes])


def _lock_folder(folder: Path, stack: ExitStack) -> Path:
    """Mark and lock a folder for `ui`. Refuse one with other files: a real Airflow home must not get made-up data."""
    mark = folder / _MARK
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not mark.exists():
            raise SystemExit(
                f"{folder} holds other files. Give --data a new folder, or one that `ui` has used."
            )
        mark.touch()
        stack.enter_context(FileLock(f"{mark}.lock", timeout=0))
    except Timeout:
        raise SystemExit(f"Another `airflow-dex ui` is using {folder}. End it first.") from None
    except OSError as error:
        raise SystemExit(f"{folder} cannot be used ({error.strerror}). Give --data another folder.") from None
    return folder.resolve()


def reserved(port: int = 0) -> int:
    """Return a free port. For a minute after a connection to it has closed, the OS assigns it to nobody else."""
    try:
        with (
            socket.create_server(("127.0.0.1", port)) as probe,
            socket.create_connection(probe.getsockname()),
        ):
            probe.accept()[0].close()
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise SystemExit(f"Port {port} cannot be used ({error}). Choose another with --port.") from None


def _settings(url: str, port: int) -> dict[str, str]:
    settings = {
        "API__HOST": "127.0.0.1",
        "API__PORT": str(port),
        "API__BASE_URL": url,
        "API_AUTH__JWT_SECRET": secrets.token_urlsafe(64),
        "CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
        "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
        "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": str(home.IMPORT_TIMEOUT),
        "CORE__PARALLELISM": "3",
        "WORKERS__EXECUTION_API_TIMEOUT": "120",
        "CORE__MAX_ACTIVE_RUNS_PER_DAG": "1",
    }
    return {f"AIRFLOW__{key}": value for key, value in settings.items()}


def _log_in(api: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        api.headers["Authorization"] = f"Bearer {api.get('/auth/token').json()['access_token']}"
        return True
    return False


@contextmanager
def _running_airflow(
    arguments: tuple[str, ...], root: Path, env: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Run an Airflow command during the block, then kill it and its tasks, which have left its process group."""
    command = [sys.executable, "-m", "airflow", *arguments]
    with (root / "log").open("a") as log:
        process = subprocess.Popen(
            command,
            cwd=root,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.kill()
        process.wait()
