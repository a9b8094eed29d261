"""Times inventory, drift and join inference on large catalogs in the sandbox.

python -m benchmarks.explore [--tables 50000 500000]

The sandbox shares this process, so its own work is in the times. Against Snowflake the round trips decide.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from airflow_dex.cli.main import main as airflow_dex
from airflow_dex.cli.output import print_table
from airflow_dex.sandbox import Sandbox

COLUMNS = (
    "id int, customer_id int, name varchar(50), total number(12,2), day date, note text, doc variant, x float"
)


def timed(sandbox: Sandbox, *arguments: str) -> tuple[str, str, dict]:
    """CPU seconds, round trips and the result."""
    printed, sent, began = io.StringIO(), len(sandbox.statements()), time.process_time()
    with redirect_stdout(printed), redirect_stderr(io.StringIO()):
        status = airflow_dex([*arguments, "--json"])
    seconds = time.process_time() - began
    assert status == 0, printed.getvalue()[:500]
    return f"{seconds:.1f}", f"{len(sandbox.statements()) - sent:,}", json.loads(printed.getvalue())


def infer_joins(tables: int) -> str:
    """Every table has a key of the same name, which is the worst case."""
    from airflow_dex.tools.explore import joins, keys
    from airflow_dex.tools.explore.relation import Column, Relation
    from airflow_dex.tools.explore.statistics import Profile, Statistics

    columns = (Column("ID", "NUMBER(38,0)"), Column("CUSTOMER_ID", "NUMBER(38,0)"))
    figures = {"ID": Statistics(100, 100, 100, 1, 100), "CUSTOMER_ID": Statistics(100, 100, 10, 1, 10)}
    names = [("RAW", f"S{n // 2}", "ORDERS" if n % 2 else "CUSTOMERS") for n in range(tables)]
    relations = [Relation(name, "TABLE", 100, 1, "", columns) for name in names]
    profiles = {relation.name: Profile(relation, 0, None, figures) for relation in relations}
    began = time.process_time()
    found = list(joins.infer(relations, {name: keys.keys(p) for name, p in profiles.items()}, profiles))
    assert len(found) == tables
    return f"{time.process_time() - began:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, nargs="+", default=[50_000, 500_000], help="multiples of 1,000")
    sizes = parser.parse_args().tables
    rows = []
    with tempfile.TemporaryDirectory() as home, Sandbox() as sandbox:
        policy = Path(home, "dex.yml")
        policy.write_text("snowflake: {databases: [RAW]}")
        os.environ.update(sandbox.env, AIRFLOW_HOME=home, AIRFLOW__DEX__CONFIG_FILE=str(policy))
        timed(sandbox, "inventory")  # Imports Airflow.

        def measure(layout: str, count: int, *arguments: str) -> None:
            seconds, trips, result = timed(sandbox, *arguments)
            found = result.get("compared") or result["relations"]
            assert (found if isinstance(found, int) else len(found)) == count
            rows.append((" ".join(arguments), f"{count:,}", layout, seconds, trips))

        for count, arguments in ((sizes[0], ["--no-columns"]), (2_000, [])):
            sandbox.reset()
            sandbox.add_tables("raw.s", [f"T{n}" for n in range(count)], COLUMNS)
            measure("one schema", count, "inventory", *arguments)
        for tables in sizes:
            sandbox.reset()
            for schema in range(tables // 1000):
                sandbox.add_tables(f"raw.s{schema}", [f"T{n}" for n in range(1000)], COLUMNS)
            for command in ("inventory", "snapshot", "check"):
                measure("1,000 to a schema", tables, command)
    rows += [
        ("inferring joins", f"{tables:,}", "2 to a schema", infer_joins(tables), "0") for tables in sizes
    ]
    print_table(["Work", ">Tables", "Layout", ">CPU seconds", ">Round trips"], rows)


if __name__ == "__main__":
    main()
