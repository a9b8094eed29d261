"""Times the guard beside dex's guard and a full sqlglot parse.

uv venv peer && uv pip install --python peer/bin/python exmergo-dex-core sqlglot
python benchmarks/guard.py --peer-python peer/bin/python
"""

from __future__ import annotations

import argparse
import json
import subprocess
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import sqlglot

from airflow_dex.guard import Sources, check, exact_hash, fingerprint, split

QUERIES = Path(__file__).resolve().parents[2] / "shared" / "data" / "tpch" / "queries.sql"
SCHEMA = ("SNOWFLAKE_SAMPLE_DATA", "TPCH_SF1")
ROUNDS = 30
PEER = """
import json, sys, timeit
from exmergo_dex_core.guards.sql_guard import assert_select_only
texts, rounds = json.load(sys.stdin)
run = lambda: [assert_select_only(sql, dialect="snowflake") for sql in texts]
print(min(timeit.repeat(run, number=1, repeat=rounds)) / len(texts))
"""


def best(function: Callable[[str], object], texts: list[str], rounds: int = ROUNDS) -> float:
    """Seconds per text, in the quickest round."""
    return min(timeit.repeat(lambda: [function(sql) for sql in texts], number=1, repeat=rounds)) / len(texts)


def peer(python: str, texts: list[str]) -> float:
    return float(subprocess.check_output([python, "-c", PEER], input=json.dumps([texts, ROUNDS]), text=True))


def insert(row: str) -> list[str]:
    """One INSERT of 1 MB."""
    rows = (row.format(n) for n in range(10_000, 10_000 + 1_000_000 // (len(row.format(10_000)) + 2)))
    return ["insert into t values " + ", ".join(rows)]


def report(case: str, ours: float, rival: str = "", theirs: float = 0) -> None:
    versus = f"  {rival:<14}{theirs * 1000:>10.3f} ms{theirs / ours:>7.1f}x" if rival else ""
    print(f"{case:<38}{ours * 1000:>9.3f} ms{versus}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer-python", required=True, help="a Python that has exmergo-dex-core")
    parser.add_argument("--queries", type=Path, default=QUERIES, help="a file of the TPC-H queries")
    options = parser.parse_args()
    if not options.queries.is_file():
        parser.error(f"{options.queries} does not exist: pass the TPC-H queries with --queries")

    tpch, tiny = split(options.queries.read_text()), ["select 1"] * 100
    listed = partial(check, sources=Sources((SCHEMA,), *SCHEMA))
    dex = peer(options.peer_python, tpch)
    report("TPC-H query", best(check, tpch), "dex", dex)
    report("TPC-H query, with a list of sources", best(listed, tpch), "dex", dex)
    report("select 1", best(check, tiny), "dex", peer(options.peer_python, tiny))
    for case, texts in {
        "constants": insert("({0}, 'customer {0}', 12.5, '2024-01-01', null)"),
        "conversions": insert("({0}, 'customer {0}', 12.5, to_date('2024-01-01'), null)"),
        "expressions": insert("({0}, upper('customer {0}'), 12.5 * 2, '2024-01-01', null)"),
    }.items():
        parse = best(partial(sqlglot.parse, dialect="snowflake"), texts, 2)
        report(
            f"1 MB INSERT of {case}", best(partial(check, access="write"), texts, 5), "sqlglot parse", parse
        )
        report("  fingerprint", best(fingerprint, texts, 5))
        report("  exact_hash", best(exact_hash, texts, 5))


if __name__ == "__main__":
    main()
