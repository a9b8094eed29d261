"""Runs dbt through a proxy in the windows that its task holds, and prints the outcome that the task settles from."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from airflow_dex.executions import logins
from airflow_dex.executions.container import FROM_STDIN, LOGIN, PROFILES, RESERVATION
from airflow_dex.executions.container.in_container import ContainerGate
from airflow_dex.executions.container.messages import ContainerReservation
from airflow_dex.executions.dbt.invocation import Invocation
from airflow_dex.executions.dbt.sessions import DbtSessions
from airflow_dex.executions.proxy import environment
from airflow_dex.executions.proxy.proxy import Proxy
from airflow_dex.guard import display


def main(arguments: list[str]) -> int:
    if missing := [name for name in (RESERVATION, PROFILES, LOGIN) if name not in os.environ]:
        sys.exit(f"[not_gated] {missing[0]} is not set. Start this container from a gated Cosmos task.")
    try:
        reservation = ContainerReservation.decoded(os.environ.pop(RESERVATION))
    except ValueError:
        sys.exit(
            "[not_gated] The image has another version of airflow-dex than the worker. Rebuild the image."
        )
    profiles, login = logins.unpacked(os.environ.pop(PROFILES)), _login()
    container = ContainerGate(
        reservation, lambda gate, warehouse: logins.metadata_session(gate, login.copy, warehouse)
    )
    proxy = Proxy(container.gate, dbt := DbtSessions(container.gate))
    secret = proxy.invite(partial(_log_in, container, login))
    status = 1
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "profiles.yml").write_text(json.dumps(profiles, ensure_ascii=False), encoding="utf-8")
        env = environment.for_client(os.environ, proxy.port, secret, login)
        env |= {"DBT_PROFILES_DIR": folder, "DBT_PROFILE": next(iter(profiles))}
        dbt.invocation = Invocation(["dbt", *arguments], env, Path.cwd())
        try:
            with dbt.invocation.naming_nodes() as command, subprocess.Popen(command, env=env) as process:

                def stop(*_: object) -> None:
                    container.gate.stop()
                    process.terminate()

                signal.signal(signal.SIGTERM, stop)
                status = process.wait()
            dbt.read_results()
        finally:
            proxy.close(succeeded=status == 0)
            if outcome := container.finish():
                print(f"\n{outcome.line()}", flush=True)
    if status < 0:  # dbt was killed by a signal.
        return 128 - status
    return status or (1 if dbt.failure else 0)


def _login() -> logins.Arguments:
    text = os.environ.pop(LOGIN)
    if text == FROM_STDIN and not (text := sys.stdin.readline().strip()):
        sys.exit("[credentials] No login came on standard input. The image's entrypoint must pass that on.")
    return logins.unpacked(text)


def _log_in(
    container: ContainerGate, login: logins.Arguments, wanted: logins.Arguments, _: str
) -> logins.Login:
    wanted = {"warehouse": container.warehouse and display(container.warehouse), **wanted}
    return logins.open_for_client(container.gate, container.rules(), login.copy, wanted)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
