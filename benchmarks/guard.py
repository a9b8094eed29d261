"""Times the guard beside dex's guard and a full sqlglot parse."""

from __future__ import annotations

import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import sqlglot

from airflow_dex.guard import Sources, check, exact_hash, fingerprint, split
from benchmarks import peer

QUERIES = Path(__file__).resolve().parents[2] / "shared" / "data" / "tpch" / "queries.sql"
SCHEMA = ("SNOWFLAKE_SAMPLE_DATA", "TPCH_SF1")
ROUNDS = 30


def best(function: Callable[[str], object], texts: list[str], rounds: int = ROUNDS) -> float:
    """Seconds per text, in the quickest round."""
    return min(timeit.repeat(lambda: [function(sql) for sql in texts], number=1, repeat=rounds)) / len(texts)


def insert(row: str) -> list[str]:
    """One INSERT of 1 MB."""
    rows = (row.format(n) for n in range(10_000, 10_000 + 1_000_000 // (len(row.format(10_000)) + 2)))
    return ["insert into t values " + ", ".join(rows)]


def report(case: str, ours: float, rival: str = "", theirs: float = 0) -> None:
    versus = f"  {rival:<14}{theirs * 1000:>10.3f} ms{theirs / ours:>7.1f}x" if rival else ""
    print(f"{case:<38}{ours * 1000:>9.3f} ms{versus}")


def main() -> None:
    tpch, tiny = split(QUERIES.read_text()), ["select 1"] * 100
    listed = partial(check, sources=Sources((SCHEMA,), *SCHEMA))
    dex = peer.ask("guard", texts=tpch, rounds=ROUNDS)
    report("TPC-H query", best(check, tpch), "dex", dex)
    report("TPC-H query, with a list of sources", best(listed, tpch), "dex", dex)
    report("select 1", best(check, tiny), "dex", peer.ask("guard", texts=tiny, rounds=ROUNDS))
    for case, texts in {
        "constants": insert("({0}, 'customer {0}', 12.5, '2024-01-01', null)"),
        "conversions": insert("({0}, 'customer {0}', 12.5, to_date('2024-01-01'), null)"),
        "expressions": insert("({0}, upper('customer {0}'), 12.5 * 2, '2024-01-01', null)"),
        "users' functions": insert("({0}, my_function('customer {0}'), 12.5, '2024-01-01', null)"),
    }.items():
        parse = best(partial(sqlglot.parse, dialect="snowflake"), texts, 2)
        report(
            f"1 MB INSERT of {case}", best(partial(check, access="write"), texts, 5), "sqlglot parse", parse
        )
        report("  fingerprint", best(fingerprint, texts, 5))
        report("  exact_hash", best(exact_hash, texts, 5))


if __name__ == "__main__":
    main()
