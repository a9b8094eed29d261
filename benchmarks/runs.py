"""Gated DAGs beside stock ones: runs under a real scheduler, and parsing a large DAG.

In the sandbox a statement takes milliseconds, so this is the gate's largest share. Elapsed time varies by more than the
gap that it is to show, so a run is judged by its processor time and its requests to Snowflake.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from scipy import stats

from airflow_dex.sandbox import Sandbox
from benchmarks import dags
from benchmarks.stage import stage

MODES = ("SQL", *dags.EXECUTIONS)

Figures = dict[str, float]


def parse(sources: dict[str, str], dag_id: str) -> Figures:
    """In a new process, so that the imports count."""
    (path := dags.home() / "parsed.py").write_text(sources[dag_id])
    began, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, path], check=True, stdout=subprocess.DEVNULL)
    return {"processor, s": sum(os.times()[2:4]) - used, "elapsed, s": time.perf_counter() - began}


def run(sandbox: Sandbox, airflow: dags.Airflow, dag_id: str) -> Figures:
    def requests() -> int:
        return len(sandbox.statements()) + len(sandbox.logins())

    used, sent = airflow.processor_seconds(), requests()
    elapsed = airflow.run(dag_id)
    return {
        "processor, s": airflow.processor_seconds() - used,
        "elapsed, s": elapsed,
        "statements and logins": requests() - sent,
    }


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
    parser.add_argument("--tasks", type=int, default=60, help="SQL tasks or models, in each DAG that is run")
    parser.add_argument("--parsed", type=int, default=1000, help="models in the DAG that is parsed")
    parser.add_argument("--rounds", type=int, default=3, help="at least 2")
    parser.add_argument("--modes", nargs="*", choices=MODES, default=MODES)
    args = parser.parse_args()
    with stage() as sandbox:
        print(f"{'':<26}{'stock':>9}{'gated':>9}{'added':>9}")
        large = partial(parse, dags.dbt(args.parsed, "LOCAL"))
        compare(f"parsing {args.parsed:,} models", large, "LOCAL", 2 * args.rounds)
        sources = dags.sql(args.tasks)
        for mode in dags.EXECUTIONS:
            sources |= dags.dbt(args.tasks, mode)
        with dags.airflow(sources) as airflow:
            airflow.run("gated_SQL")  # Starts the workers, and creates the ledger.
            for mode in args.modes:
                compare(f"{mode}, {args.tasks} tasks", partial(run, sandbox, airflow), mode, args.rounds)


if __name__ == "__main__":
    main()
