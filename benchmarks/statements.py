"""Through the hook: the ledger against the bill, and the requests and time that the gate adds."""

from __future__ import annotations

import time
from typing import Any

from airflow_dex.sandbox import Sandbox
from benchmarks import peer
from benchmarks.stage import login, stage

XS = "TRANSFORMING_XS"
QUERY = "select count(*) from snowflake_sample_data.tpch_sf1.nation where n_nationkey <> {}"


def against_the_bill(auto_suspend: int) -> None:
    with stage(auto_suspend=auto_suspend) as sandbox:
        from airflow_dex.core.ledger import reading
        from airflow_dex.hooks.snowflake import DexSnowflakeHook
        from airflow_dex.integration.task import settings

        for n in range(60):
            DexSnowflakeHook().run(QUERY.format(n))
            time.sleep(0.1)
        ours = sum(entry["billed_seconds"] for entry in reading.find(settings.ledger().database))
        ours /= sandbox.billed_seconds(XS)
        sandbox.reset()
        dex = peer.ask("tasks", login=login(sandbox), sql=QUERY.format(1), count=60, pause=0.1)
        dex /= sandbox.billed_seconds(XS)
        print(f"60 short tasks, AUTO_SUSPEND {auto_suspend}: ledger / bill = {ours:.4f}; dex {dex:.1f}")


def cost(sandbox: Sandbox, hook: Any, script: list[str]) -> tuple[int, float]:
    """Requests and seconds."""
    before, began = len(sandbox.statements()), time.perf_counter()
    hook.run(script)
    took = time.perf_counter() - began
    return len(sandbox.statements()) - before, took


def overhead() -> None:
    with stage() as sandbox:
        from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

        from airflow_dex.hooks.snowflake import DexSnowflakeHook

        for count, rounds in ((1, 9), (1000, 3), (10_000, 1)):
            script = [QUERY.format(n) for n in range(count)]
            runs = [
                [cost(sandbox, hook(), script) for hook in (DexSnowflakeHook, SnowflakeHook)]
                for _ in range(rounds)
            ]
            ours, stock = (min(results, key=lambda result: result[1]) for results in zip(*runs, strict=True))
            print(
                f"{count:>6,} statement(s) on one connection: {(ours[0] - stock[0]) / count:.3f} extra requests and "
                f"{1000 * (ours[1] - stock[1]) / count:.2f} ms each (stock: {1000 * stock[1] / count:.2f} ms)"
            )
        sandbox.reset()
        peer.ask("tasks", login=login(sandbox), sql=QUERY.format(1), count=1, pause=0)
        print(f"dex, one statement: {len(sandbox.statements()) - 1} extra requests")


def main() -> None:
    for auto_suspend in (60, 600):
        against_the_bill(auto_suspend)
    overhead()


if __name__ == "__main__":
    main()
