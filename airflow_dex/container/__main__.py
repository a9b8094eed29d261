"""Runs dbt in the window that its task holds, and prints the receipt that the task settles from."""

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

from airflow_dex.client.dbt_airflow_dex import ADDRESS, logins, patches
from airflow_dex.container import LOGIN, PROFILES, TICKET
from airflow_dex.container.keeper import Keeper
from airflow_dex.gate.papers import Ticket


def main(arguments: list[str]) -> None:
    if missing := [name for name in (TICKET, PROFILES, LOGIN) if name not in os.environ]:
        sys.exit(f"[not_gated] {missing[0]} is not set. Start this container from a gated Cosmos task.")
    # Taken out of the environment, so that dbt's env_var() cannot read them.
    keeper = Keeper(Ticket.decoded(os.environ.pop(TICKET)), logins.unpacked(_decoded(os.environ.pop(LOGIN))))
    profiles = _decoded(os.environ.pop(PROFILES))

    def stop(*_: object) -> None:
        keeper.allowance.stopping = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop)
    patches.install(keeper.log_in)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "profiles.yml").write_text(json.dumps(profiles, ensure_ascii=False), encoding="utf-8")
        os.environ.update(
            {ADDRESS: "container", "DBT_PROFILES_DIR": folder, "DBT_PROFILE": next(iter(profiles))}
        )
        try:
            cli(arguments, prog_name="dbt")
        finally:
            if receipt := keeper.finish():
                print(f"\n{receipt.line()}", flush=True)


def _decoded(text: str) -> Any:
    """JSON, which the task sends in base64: Kubernetes expands $(NAME) in a variable's value."""
    return json.loads(text if text.lstrip().startswith("{") else base64.b64decode(text))


if __name__ == "__main__":
    main(sys.argv[1:])
