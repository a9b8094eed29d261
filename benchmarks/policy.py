"""What the live policy costs the DAG processor's loop, and a task's start.

python -m benchmarks.policy
"""

from __future__ import annotations

import itertools
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from airflow_dex.cli.output import print_table
from benchmarks.stage import POLICY, stage

SIZES = ((2, 10), (20, 100), (2, 1000))
"""Bundles, and overrides in the file of each."""

_edits = itertools.count(1)


def edit(path: Path, overrides: int) -> None:
    """No two files are alike, so that nothing parsed earlier serves."""
    lines = (f"- {{dags: 'dag_{n}_*', budget: {{ceiling: {next(_edits)}s}}}}\n" for n in range(overrides))
    path.write_text(f"{POLICY}overrides:\n{''.join(lines)}")


def milliseconds(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> str:
    times = []
    for _ in range(7):
        before()
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return f"{1e3 * statistics.median(times):.1f}"


def measure(home: Path, count: int, overrides: int) -> Iterator[object]:
    from airflow.dag_processing.bundles.local import LocalDagBundle
    from airflow.models.dagbundle import DagBundleModel
    from airflow.utils.session import create_session

    from airflow_dex.core.policy import file
    from airflow_dex.core.policy.labels import Labels
    from airflow_dex.integration.deployment.publisher import Publisher
    from airflow_dex.integration.task import variables
    from airflow_dex.integration.task.live_policy import LivePolicy

    names = [f"of_{count}_{overrides}_{number:02}" for number in range(count)]
    bundles = [LocalDagBundle(name=name, path=str(home / name)) for name in names]
    for bundle in bundles:
        bundle.path.mkdir()
        bundle.initialize()
        edit(bundle.path / "dex.yml", overrides)
    with create_session() as session:
        session.query(DagBundleModel).delete()
        session.add_all(DagBundleModel(name=name) for name in names)
    os.environ["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = json.dumps(
        [{"name": each} for each in names]
    )
    variables.change(variables.POLICY, "", lambda _: None)
    publisher, path = Publisher(), bundles[0].path / "dex.yml"

    def turn() -> None:
        publisher.publish(bundles, {}, time.time())

    def edited() -> None:
        edit(path, overrides)
        turn()

    def published() -> None:
        edited()
        turn()
        file._parse.cache_clear()

    turn()
    yield from (count, overrides, milliseconds(turn), milliseconds(turn, edited))
    yield milliseconds(lambda: file.read(path).policy("dag_1_a"), lambda: edit(path, overrides))
    for name in (names[0], names[-1]):
        labels = Labels("t", bundle=name)
        yield milliseconds(lambda: LivePolicy().in_force().policy("dag_1_a", "", labels), published)  # noqa: B023


def main() -> None:
    with stage():
        os.environ["AIRFLOW__DEX__CONFIG_FILE"] = "dex.yml"
        from airflow.utils.db import initdb

        initdb()
        rows = [tuple(map(str, measure(Path(os.environ["AIRFLOW_HOME"]), *size))) for size in SIZES]
    headings = [
        "Bundles",
        "Overrides",
        "Idle turn",
        "Turn that publishes",
        "Task: file",
        "Published",
        "Other bundle",
    ]
    print("Processor time in ms, with Airflow's database on SQLite")
    print_table([f">{each}" for each in headings], rows)


if __name__ == "__main__":
    main()
