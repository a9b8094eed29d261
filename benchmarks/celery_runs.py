"""Whole DAG runs as in production: under Celery, with 80 ms to Snowflake and statements of about 10 s.

A run's time is from its first statement to its last, by the sandbox's record. Each task has up to three children.
"""

from __future__ import annotations

import argparse
import random
from functools import partial

from airflow_dex.sandbox import Sandbox
from benchmarks import dags
from benchmarks.relay import Relay, connection_through
from benchmarks.runs import Figures, compare
from benchmarks.stage import POLICY, stage

MODES, TO_SNOWFLAKE = ("SQL", "SUBPROCESS", "WATCHER"), 0.08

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


def sources(tasks: int, seed: int) -> dict[str, str]:
    from tests.support.dbt_project import model

    rnd = random.Random(seed)
    seconds = [rnd.uniform(8, 12) for _ in range(tasks)]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=8, help="SQL tasks or models in each DAG")
    parser.add_argument("--rounds", type=int, default=3, help="at least 2")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--modes", nargs="*", choices=MODES, default=MODES)
    args = parser.parse_args()
    with stage() as sandbox, Relay(sandbox.port) as relay:
        relay.round_trip = TO_SNOWFLAKE
        # Read access refuses SYSTEM$WAIT.
        (dags.home() / "dex.yml").write_text(
            POLICY.replace("{warehouse:", "{default_access: write, warehouse:")
        )
        warm_up = {f"warm_{name}": text.replace(name, f"warm_{name}") for name, text in dags.sql(8).items()}
        every = sources(args.tasks, args.seed) | warm_up
        with dags.airflow(every, connection_through(relay), on_celery=True) as airflow:
            airflow.run(
                "warm_gated_SQL"
            )  # Each of the worker's processes has then run a task, and there is a ledger.
            print(f"{'':<26}{'stock':>9}{'gated':>9}{'added':>9}")
            for mode in args.modes:
                compare(f"{mode}, {args.tasks} tasks", partial(run, sandbox, airflow), mode, args.rounds)


if __name__ == "__main__":
    main()
