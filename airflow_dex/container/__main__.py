"""Runs dbt in the window that its task holds, and prints the outcome that the task settles from."""

from __future__ import annotations

import base64
import json
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from dbt.cli.main import cli

from airflow_dex.executions.client.dbt_airflow_dex import ADDRESS, logins, patches
from airflow_dex.executions.container import LOGIN, PROFILES, RESERVATION
from airflow_dex.executions.container.dbt import DbtConnections
from airflow_dex.executions.container.messages import ContainerReservation


def main(arguments: list[str]) -> None:
    if missing := [name for name in (RESERVATION, PROFILES, LOGIN) if name not in os.environ]:
        sys.exit(f"[not_gated] {missing[0]} is not set. Start this container from a gated Cosmos task.")
    # Taken out of the environment, so that dbt's env_var() cannot read them.
    try:
        reservation = ContainerReservation.decoded(os.environ.pop(RESERVATION))
    except ValueError:
        sys.exit(
            "[not_gated] The image has another version of airflow-dex than the worker. Rebuild the image."
        )
    connections = DbtConnections(reservation, logins.unpacked(_decoded(os.environ.pop(LOGIN))))
    profiles = _decoded(os.environ.pop(PROFILES))

    def stop(*_: object) -> None:
        connections.container.gate.stop()
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop)
    patches.install(connections.log_in)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "profiles.yml").write_text(json.dumps(profiles, ensure_ascii=False), encoding="utf-8")
        os.environ.update(
            {ADDRESS: "container", "DBT_PROFILES_DIR": folder, "DBT_PROFILE": next(iter(profiles))}
        )
        try:
            cli(arguments, prog_name="dbt")
        finally:
            if outcome := connections.container.finish():
                print(f"\n{outcome.line()}", flush=True)


def _decoded(text: str) -> Any:
    """JSON, which the task sends in base64: Kubernetes expands $(NAME) in a variable's value."""
    return json.loads(text if text.lstrip().startswith("{") else base64.b64decode(text))


if __name__ == "__main__":
    main(sys.argv[1:])
