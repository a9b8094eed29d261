"""The estimate of each TPC-H query's fourth run against its time in the sandbox, beside dex's formula."""

from __future__ import annotations

import statistics

from airflow_dex.guard import split
from benchmarks import peer
from benchmarks.guard import QUERIES
from benchmarks.stage import login, stage


def errors(estimates: list[float], truths: list[float]) -> str:
    factors = sorted(
        max(estimate / truth, truth / estimate) for estimate, truth in zip(estimates, truths, strict=True)
    )
    ninetieth = statistics.quantiles(factors, n=10, method="inclusive")[-1]
    return f"median {statistics.median(factors):.2f}x, 90th percentile {ninetieth:.2f}x"


def main() -> None:
    queries = split(QUERIES.read_text())
    for scale in (0.1, 1):
        with stage(scale=scale) as sandbox:
            from airflow_dex.hooks.snowflake import DexSnowflakeHook

            reports = []
            for _ in range(4):
                reports.clear()
                for sql in queries:
                    hook = DexSnowflakeHook(database="SNOWFLAKE_SAMPLE_DATA", schema="TPCH_SF1")
                    hook.run(sql)
                    reports.append(hook._own_gate_context.report())
            truths = [report["statement_seconds"] for report in reports]
            inside = sum(
                r["estimate_range"][0] <= r["statement_seconds"] <= r["estimate_range"][1] for r in reports
            )
            ours = errors([report["estimated_seconds"] for report in reports], truths)
            dex = errors(peer.ask("estimates", login=login(sandbox), texts=queries), truths)
            print(f"scale {scale}: {ours}, in range {inside} of {len(queries)}; dex's formula: {dex}")


if __name__ == "__main__":
    main()
