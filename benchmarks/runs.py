"""Gated DAGs beside stock ones: runs under a real scheduler, and parsing a large DAG.

In the sandbox a statement takes milliseconds, so this is the gate's largest share.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from benchmarks import dags
from benchmarks.stage import stage

MODES = ("SQL", *dags.EXECUTIONS)


def parse(sources: dict[str, str], dag_id: str) -> float:
    """In a new process, so that the imports count."""
    (path := dags.home() / "parsed.py").write_text(sources[dag_id])
    began = time.perf_counter()
    subprocess.run([sys.executable, path], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def compare(case: str, seconds_of: Callable[[str], float], mode: str, rounds: int) -> None:
    """The medians. The two take turns, and each goes first as often as the other."""
    seconds: dict[str, list[float]] = {kind: [] for kind in dags.KINDS}
    for number in range(rounds):
        for kind in dags.KINDS[:: -1 if number % 2 else 1]:
            seconds[kind].append(seconds_of(f"{kind}_{mode}"))
    stock, gated = map(statistics.median, seconds.values())
    each = "; ".join(" ".join(f"{s:.1f}" for s in times) for times in seconds.values())
    print(f"{case:<24}{stock:>9.2f} s{gated:>9.2f} s{gated / stock - 1:>+9.1%}  {each}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=60, help="SQL tasks or models, in each DAG that is run")
    parser.add_argument("--parsed", type=int, default=1000, help="models in the DAG that is parsed")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--modes", nargs="*", choices=MODES, default=MODES)
    args = parser.parse_args()
    with stage():
        print(f"{'':<24}{'stock':>11}{'gated':>11}{'added':>9}  each run")
        large = partial(parse, dags.dbt(args.parsed, "LOCAL"))
        compare(f"parsing {args.parsed:,} models", large, "LOCAL", 3 * args.rounds)
        sources = dags.sql(args.tasks)
        for mode in dags.EXECUTIONS:
            sources |= dags.dbt(args.tasks, mode)
        with dags.airflow(sources) as cluster:
            dags.run(cluster, "gated_SQL")  # Starts the workers, and creates the ledger.
            for mode in args.modes:
                compare(f"{mode}, {args.tasks} tasks", partial(dags.run, cluster), mode, args.rounds)


if __name__ == "__main__":
    main()
