"""Gated Cosmos beside stock Cosmos: a DAG run in LOCAL and WATCHER mode, and parsing a large DAG.

Both run against the sandbox, where a model takes milliseconds, so this is the gate's largest share.
Run it as `python -m benchmarks.cosmos`.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.stage import stage

MAPPINGS = {
    "stock": "from cosmos.profiles import SnowflakeEncryptedPrivateKeyFilePemProfileMapping as Mapping",
    "gated": "from airflow_dex.cosmos import DexSnowflakeProfileMapping as Mapping",
}

DAG = """\
from airflow.sdk import DAG
from cosmos import DbtTaskGroup, ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig
from cosmos.constants import ExecutionMode
{mapping}

with DAG("{name}"):
    dbt = DbtTaskGroup(
        group_id="dbt",
        project_config=ProjectConfig("{project}", manifest_path="{manifest}", install_dbt_deps=False),
        profile_config=ProfileConfig("small", "prod", profile_mapping=Mapping("snowflake_default")),
        execution_config=ExecutionConfig(ExecutionMode.{mode}),
        render_config=RenderConfig(emit_datasets=False),
    )
    # dag.test() runs one task at a time, so the producer has to go first.
    if producer := dbt.children.get("dbt.dbt_producer_watcher"):
        producer >> dbt.children["dbt.m0_run"]
"""


def write_dags(folder: Path, models: int, mode: str) -> dict[str, Path]:
    """A stock and a gated DAG over one project, in which each model has up to three children."""
    from tests.support.dbt_project import model, write_manifest, write_project

    files = {
        f"models/m{n}.sql": model(f"select * from {{{{ ref('m{(n - 1) // 3}') }}}}") for n in range(models)
    }
    project = write_project(folder / f"{mode}_{models}", files | {"models/m0.sql": model()})
    manifest = write_manifest(project, project.parent)
    paths = {kind: folder / "dags" / f"{kind}_{mode}_{models}.py" for kind in MAPPINGS}
    (folder / "dags").mkdir(exist_ok=True)
    for kind, path in paths.items():
        path.write_text(
            DAG.format(mapping=MAPPINGS[kind], name=path.stem, project=project, manifest=manifest, mode=mode)
        )
    return paths


RUN = """
import sys, time
import dbt.cli.main
from airflow.dag_processing.dagbag import DagBag
dag = DagBag(sys.argv[1]).dags[sys.argv[2]]
began = time.perf_counter()
assert dag.test().state == "success"
print(time.perf_counter() - began)
"""


def run(path: Path) -> float:
    """In a new process: dbt's heap grows with each task, which would slow whichever DAG went second."""
    output = subprocess.check_output([sys.executable, "-W", "ignore", "-c", RUN, path, path.stem], text=True)
    return float(output.split()[-1])


def parse(path: Path) -> float:
    """In a new process, so that the imports count."""
    began = time.perf_counter()
    subprocess.run([sys.executable, path], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def compare(case: str, action: Callable[[Path], float], paths: dict[str, Path], rounds: int) -> str:
    """The best of each. They take turns, so that a busy spell on the machine falls on both."""
    seconds: dict[str, list[float]] = {kind: [] for kind in paths}
    for _ in range(rounds):
        for kind, path in paths.items():
            seconds[kind].append(action(path))
    for path in paths.values():
        path.unlink()  # dag.test() parses every file in the folder.
    stock, gated = min(seconds["stock"]), min(seconds["gated"])
    return f"{case:<28}{stock:>9.2f} s{gated:>9.2f} s{gated / stock - 1:>+10.1%}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=60, help="in the DAGs that are run")
    parser.add_argument("--parsed-models", type=int, default=1000, help="in the DAG that is parsed")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args(arguments or [])
    with stage(), Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        home = Path(os.environ["AIRFLOW_HOME"])
        os.environ.update(
            AIRFLOW__COSMOS__CACHE_DIR=str(home / "cosmos"), AIRFLOW__CORE__LOAD_EXAMPLES="False"
        )
        from airflow.utils.db import initdb

        initdb()
        rows = [
            compare(
                f"{mode}, {options.models} models",
                run,
                write_dags(home, options.models, mode),
                options.rounds,
            )
            for mode in ("LOCAL", "WATCHER")
        ]
        large = write_dags(home, options.parsed_models, "LOCAL")
        rows.append(compare(f"parsing {options.parsed_models:,} models", parse, large, 2 * options.rounds))
    print(f"{'':<28}{'stock':>11}{'gated':>11}{'added':>10}", *rows, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
