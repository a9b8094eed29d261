"""Times inventory, drift and join inference on large catalogs in the sandbox.

python -m benchmarks.explore [--tables 50000 500000]

The commands run in a process of their own, which has already imported Airflow, so that their processor time is told
from the sandbox's. Against Snowflake the round trips decide.
"""

from __future__ import annotations

import argparse
import io
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from airflow_dex.cli.main import main as airflow_dex
from airflow_dex.cli.output import print_table

COLUMNS = (
    "id int, customer_id int, name varchar(50), total number(12,2), day date, note text, doc variant, x float"
)


def run_command(*arguments: str) -> tuple[float, float, int]:
    """Its processor seconds, its elapsed seconds, and how many relations it found."""
    printed, began, began_processor = io.StringIO(), time.perf_counter(), time.process_time()
    with redirect_stdout(printed), redirect_stderr(io.StringIO()):
        status = airflow_dex([*arguments, "--json"])
    times = time.process_time() - began_processor, time.perf_counter() - began
    assert status == 0, printed.getvalue()[:500]
    result = json.loads(printed.getvalue())
    found = result.get("compared") or result["relations"]
    return *times, found if isinstance(found, int) else len(found)


def infer_joins(tables: int, *, same_names: bool) -> str:
    """With the same names in every schema, each key has the most rivals. Without, no name is met twice."""
    from airflow_dex.tools.explore import joins, keys
    from airflow_dex.tools.explore.relation import Column, Relation
    from airflow_dex.tools.explore.statistics import Profile, Statistics

    profiles = {}
    for n in range(tables):
        mark = "" if same_names else n // 2
        reference = f"CUSTOMER{mark}_ID"
        columns = (Column("ID", "NUMBER(38,0)"), Column(reference, "NUMBER(38,0)"))
        figures = {"ID": Statistics(100, 100, 100, 1, 100), reference: Statistics(100, 100, 10, 1, 10)}
        name = ("RAW", f"S{n // 2}", f"ORDER{mark}S" if n % 2 else f"CUSTOMER{mark}S")
        profiles[name] = Profile(Relation(name, "TABLE", 100, 1, "", columns), 0, None, figures)
    relations = [profile.relation for profile in profiles.values()]
    began = time.process_time()
    found = list(joins.infer(relations, {name: keys.keys(p) for name, p in profiles.items()}, profiles))
    assert len(found) == tables
    return f"{time.process_time() - began:.1f}"


def main() -> None:
    from airflow_dex.sandbox import Sandbox  # The commands' process imports this module too.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, nargs="+", default=[5_000, 50_000], help="multiples of 1,000")
    sizes = parser.parse_args().tables
    rows = []
    commands = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as home, Sandbox() as sandbox, commands:
        policy = Path(home, "dex.yml")
        policy.write_text("snowflake: {databases: [RAW]}")
        os.environ.update(sandbox.env, AIRFLOW_HOME=home, AIRFLOW__DEX__CONFIG_FILE=str(policy))
        commands.submit(run_command, "inventory").result()  # Imports Airflow.

        def measure(layout: str, count: int, *arguments: str) -> None:
            sent, began = len(sandbox.statements()), time.process_time()
            ours, elapsed, found = commands.submit(run_command, *arguments).result()
            times = (f"{seconds:.1f}" for seconds in (ours, time.process_time() - began, elapsed))
            assert found == count
            trips = len(sandbox.statements()) - sent
            rows.append((" ".join(arguments), f"{count:,}", layout, *times, f"{trips:,}"))

        for count, arguments in ((sizes[-1], ["--no-columns"]), (2_000, [])):
            sandbox.reset()
            sandbox.add_tables("raw.s", [f"T{n}" for n in range(count)], COLUMNS)
            measure("one schema", count, "inventory", *arguments)
        for tables in sizes:
            sandbox.reset()
            for schema in range(tables // 1000):
                sandbox.add_tables(f"raw.s{schema}", [f"T{n}" for n in range(1000)], COLUMNS)
            for command in ("inventory", "snapshot", "check"):
                measure("1,000 to a schema", tables, command)
    for tables in sizes:
        for layout, same_names in (("the same 2 in each schema", True), ("all named differently", False)):
            seconds = infer_joins(tables, same_names=same_names)
            rows.append(("inferring joins", f"{tables:,}", layout, seconds, None, None, "0"))
    print_table(
        ["Work", ">Tables", "Layout", ">Our CPU s", ">Sandbox's CPU s", ">Elapsed s", ">Round trips"], rows
    )
    print(f"Load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
