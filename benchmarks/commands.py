"""The commands that only read the ledger, from the shell: each run is a new process.

python -m benchmarks.commands [--entries 1000000]
"""

from __future__ import annotations

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

from airflow_dex.cli.output import print_table
from airflow_dex.core.ledger.ledger import Ledger
from benchmarks import pages
from tests.support.postgres import Postgres, with_driver

COMMANDS = ("status", "ledger list", "report", "advise")
POLICY = (
    "budget: {session_ceiling: 1000h}\nbudgets: {some: {limit: 300 credits, per: month, dags: ['dag_1*']}}"
)
REPEATS = 5


def run(command: str, env: dict[str, str]) -> tuple[float, float]:
    """Elapsed seconds and processor seconds."""

    def processor() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    began, began_processor = time.perf_counter(), processor()
    subprocess.run(
        [sys.executable, "-m", "airflow_dex", *command.split()], env=env, check=True, capture_output=True
    )
    return time.perf_counter() - began, processor() - began_processor


def measure(setup: str, env: dict[str, str]) -> Iterator[tuple[str, ...]]:
    for command in COMMANDS:
        run(command, env)  # The first one sums the past days.
        times = zip(*(run(command, env) for _ in range(REPEATS)), strict=True)
        yield (
            setup,
            command,
            *(f"{statistics.median(each):.2f}" for each in times),
            f"{os.getloadavg()[0]:.1f}",
        )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000, help="a multiple of 100,000")
    copies = parser.parse_args().entries // pages.SEED
    with tempfile.TemporaryDirectory() as home, Postgres() as postgres:
        Path(home, "dex.yml").write_text(POLICY)
        uri = postgres.new_database()
        on_sqlite = os.environ | {"AIRFLOW_HOME": home, "AIRFLOW__CORE__DAGS_FOLDER": home}
        on_postgres = on_sqlite | {"AIRFLOW__DEX__LEDGER_CONN_ID": "ledger", "AIRFLOW_CONN_LEDGER": uri}
        for url in (f"sqlite:///{home}/dex/ledger.db", with_driver(uri)):
            pages.fill(Ledger(url), copies)
        rows = [*measure("SQLite", on_sqlite), *measure("Postgres", on_postgres)]
    print_table(["Ledger", "Command", ">Elapsed s", ">Processor s", ">Load"], rows)


if __name__ == "__main__":
    main()
