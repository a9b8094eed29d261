"""Gated DAGs beside stock ones: parsing a large DAG, and whole runs as in production.

The runs are under Celery, with 80 ms to Snowflake. A run's time is from its first statement to its last, by the
sandbox's record. Each task has up to three children.
"""

from __future__ import annotations

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from scipy import stats

from airflow_dex.sandbox import Sandbox
from benchmarks import dags
from benchmarks.relay import Relay, connection_through
from benchmarks.stage import POLICY, stage

MODES, TO_SNOWFLAKE = ("SQL", *dags.EXECUTIONS), 0.08

Figures = dict[str, float]

_QUERY = "select system$wait({:.2f}) as a from {} limit 1"
_REGION = "snowflake_sample_data.tpch_sf1.region"
_SQL = """\
from airflow.sdk import DAG
{operator}

with DAG("{name}"):
    tasks = [Operator(task_id=f"t{{n}}", conn_id="snowflake_default", sql=sql) for n, sql in enumerate({queries})]
    for n, task in enumerate(tasks[1:]):
        tasks[n // 3] >> task
"""


def sources(tasks: int, usual: float, seed: int) -> dict[str, str]:
    from tests.support.dbt_project import model

    rnd = random.Random(seed)
    seconds = [usual * rnd.uniform(0.8, 1.2) for _ in range(tasks)]
    queries = [_QUERY.format(each, _REGION) for each in seconds]
    found = {
        f"{kind}_SQL": _SQL.format(operator=dags.OPERATORS[kind], name=f"{kind}_SQL", queries=queries)
        for kind in dags.KINDS
    }
    parents = [_REGION, *(f"{{{{ ref('m{n // 3}') }}}}" for n in range(tasks - 1))]
    files = {f"models/m{n}.sql": model(_QUERY.format(seconds[n], parents[n])) for n in range(tasks)}
    for mode in MODES[1:]:
        found |= dags.of_project(files, mode, threads=4)
    return found


def run(sandbox: Sandbox, airflow: dags.Airflow, dag_id: str) -> Figures:
    before, used = len(sandbox.statements()), airflow.processor_seconds()
    airflow.run(dag_id)
    statements = sandbox.statements()[before:]
    return {
        "first to last, s": max(each.ended or 0 for each in statements)
        - min(each.started for each in statements),
        "processor, s": airflow.processor_seconds() - used,
    }


def parse(sources: dict[str, str], dag_id: str) -> Figures:
    """In a new process, so that the imports count."""
    (path := dags.home() / "parsed.py").write_text(sources[dag_id])
    began, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, path], check=True, stdout=subprocess.DEVNULL)
    return {"processor, s": sum(os.times()[2:4]) - used, "elapsed, s": time.perf_counter() - began}


def compare(case: str, measure: Callable[[str], Figures], mode: str, rounds: int) -> None:
    """The means, and the gap's 95% interval over the rounds. The two take turns at going first."""
    pairs = []
    for number in range(rounds):
        found = {kind: measure(f"{kind}_{mode}") for kind in dags.KINDS[:: -1 if number % 2 else 1]}
        pairs.append((found["stock"], found["gated"]))
    print(case)
    for name in pairs[0][0]:
        stock, gated = (statistics.mean(side[name] for side in sides) for sides in zip(*pairs, strict=True))
        gaps = [(ours[name] - theirs[name]) / stock for theirs, ours in pairs]
        margin = stats.t.ppf(0.975, rounds - 1) * stats.sem(gaps)
        print(f"  {name:<24}{stock:>9.1f}{gated:>9.1f}{gated / stock - 1:>+9.1%} ± {margin:.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=8, help="SQL tasks or models in each DAG")
    parser.add_argument("--seconds", type=float, default=10, help="how long a statement usually takes")
    parser.add_argument("--parsed", type=int, default=1000, help="models in the DAG that is parsed, or 0")
    parser.add_argument("--rounds", type=int, default=3, help="at least 2")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--modes", nargs="*", choices=MODES, default=("SQL", "SUBPROCESS", "WATCHER"))
    args = parser.parse_args()
    with stage() as sandbox, Relay(sandbox.port) as relay:
        print(f"{'':<26}{'stock':>9}{'gated':>9}{'added':>9}")
        if args.parsed:
            large = partial(parse, dags.dbt(args.parsed, "LOCAL"))
            compare(f"parsing {args.parsed:,} models", large, "LOCAL", 2 * args.rounds)
        relay.round_trip = TO_SNOWFLAKE
        # Read access refuses SYSTEM$WAIT.
        (dags.home() / "dex.yml").write_text(
            POLICY.replace("{warehouse:", "{default_access: write, warehouse:")
        )
        warm_up = {
            f"warm_{name}": text.replace(name, f"warm_{name}")
            for name, text in dags.sql(2 * dags.CELERY_SLOTS).items()
        }
        every = sources(args.tasks, args.seconds, args.seed) | warm_up
        with dags.airflow(every, connection_through(relay), on_celery=True) as airflow:
            # After this, each of the worker's processes has run two tasks, and there is a ledger.
            airflow.run("warm_gated_SQL")
            for mode in args.modes:
                compare(f"{mode}, {args.tasks} tasks", partial(run, sandbox, airflow), mode, args.rounds)


if __name__ == "__main__":
    main()
