"""Times a plan of 5,000 and of 50,000 nodes, against the sandbox and a SQLite ledger."""

from __future__ import annotations

import json
import os
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SIZES = (5_000, 50_000)
RUNS = 5
POLICY = """
snowflake: {warehouse: TRANSFORMING_XS, dev_database: ANALYTICS, dev_schema: DBT}
budget: {ceiling: 1h, run_ceiling: 1000h}
"""


def manifest(size: int, edited: int | None = None) -> dict[str, Any]:
    """Half are models, of which a third are views, with up to three parents each. The rest test them."""
    choose, nodes = random.Random(0), {}

    def add(kind: str, number: int, materialized: str, parents: list[str]) -> None:
        name = f"{kind[0]}{number}"
        config = {"materialized": materialized, **{f"setting_{n}": None for n in range(25)}}
        nodes[f"{kind}.large.{name}"] = {
            "name": name,
            "resource_type": kind,
            "package_name": "large",
            "fqn": ["large", name],
            "original_file_path": f"models/{name}.sql",
            "relation_name": f"ANALYTICS.DBT_{number % 20}.{name}" if kind == "model" else None,
            "raw_code": "select a_column, another_column from somewhere\n" * 20,
            "checksum": number == edited,
            "config": config,
            "depends_on": {"nodes": parents},
        }

    for number in range(size // 2):
        earlier = (
            {f"model.large.m{choose.randrange(number)}" for _ in range(3)} if number else {"source.large.s"}
        )
        add("model", number, "table" if number % 3 else "view", sorted(earlier))
        add("test", number, "test", [f"model.large.m{number}"])
    source = {
        "name": "s",
        "resource_type": "source",
        "relation_name": "SNOWFLAKE_SAMPLE_DATA.TPCH_SF1.ORDERS",
    }
    source |= {"package_name": "large", "fqn": ["large", "s"], "original_file_path": "models/s.yml"}
    metadata = {"generated_at": "2020-01-01T00:00:00Z", "project_name": "large"}
    return {"metadata": metadata, "nodes": nodes, "sources": {"source.large.s": source}, "macros": {}}


@contextmanager
def timed(row: list[str]) -> Iterator[None]:
    """Processor time, the sandbox's included, which other work on the machine changes least."""
    began = time.process_time()
    yield
    row.append(f"{time.process_time() - began:.2f}")


def measure(size: int, folder: Path) -> list[str]:
    from airflow_dex.cli import dbt_project
    from airflow_dex.cli.main import parser
    from airflow_dex.core.estimator import Sample, Statement
    from airflow_dex.core.ledger import history
    from airflow_dex.tools.dbt.build import load
    from airflow_dex.tools.dbt.plan.markdown import markdown
    from airflow_dex.tools.dbt.plan.run import Pace, plan

    os.environ["AIRFLOW_HOME"] = str(folder)
    (policy := folder / "dex.yml").write_text(POLICY)
    (path := folder / "manifest.json").write_text(json.dumps(manifest(size)))
    (older := folder / "older.json").write_text(json.dumps(manifest(size, edited=10)))
    args = parser().parse_args(["plan", "--config", str(policy), "--manifest", str(path)])
    row, pace = [f"{size:,}", f"{path.stat().st_size / 1e6:.0f}"], Pace(16, 4)
    with dbt_project.context_of(args) as context:
        with timed(row):
            build = load(dbt_project.project_of(args), context)
        with timed(row):
            plan(build, context, pace)
        samples = [
            Sample(Statement(node.id, node.id, 1, node=node.id), 1 + day, time.time() - day * 86400)
            for node in build.nodes
            for day in range(RUNS)
        ]
        with context.database.transaction(patient=True) as batch:
            for sample in samples:
                history.add(batch, context.account.name, [sample])
        del samples
        with timed(row):
            plan(build, context, pace)
        with timed(row):
            markdown(plan(build, context, pace, older))
    return row


def main() -> None:
    from airflow_dex.cli.output import print_table
    from airflow_dex.sandbox import Sandbox

    with Sandbox() as sandbox, tempfile.TemporaryDirectory() as home:
        os.environ.update(sandbox.env, AIRFLOW_HOME=home, AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR")
        rows = [measure(size, Path(tempfile.mkdtemp(dir=home))) for size in SIZES]
    print_table([">Nodes", ">MB", ">Read s", ">No history s", f">{RUNS} runs each s", ">Compare s"], rows)


if __name__ == "__main__":
    main()
