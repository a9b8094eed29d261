"""A one-statement task over a slow network, beside the stock operator, with the ledger on Postgres.

A task waits for as many round trips as its time grows by, when one of the two networks is made slow. That counts the
TCP and TLS handshakes, and leaves out requests that run side by side.
"""

from __future__ import annotations

import json
import os
import statistics
import time
from typing import Any

from sqlalchemy import make_url

from benchmarks.relay import Relay
from benchmarks.stage import stage
from tests.support.postgres import Postgres

SQL = "select count(*) from snowflake_sample_data.tpch_sf1.nation"
SLOW, ROUNDS = 0.3, 5
NETWORKS = ((0.08, 0.002), (0.08, 0.02))


def seconds_of(operator: type) -> float:
    """Of `execute`, in a task with no connection open, as in a new process."""
    from airflow.sdk import DAG

    from airflow_dex.integration.task import settings

    took = []

    class Timed(operator):  # type: ignore[misc]
        def execute(self, context: Any) -> None:
            began = time.perf_counter()
            super().execute(context)
            took.append(time.perf_counter() - began)

    settings._ledger.cache_clear()
    with DAG("d"):
        task = Timed(task_id="t", conn_id="snowflake_default", sql=SQL)
    task.execute({"ti": _Instance(task)})
    return took[0]


class _Instance:
    """As much of a task instance as the operators use. Its XComs would go to Airflow, and not over these networks."""

    dag_id, run_id, task_id, map_index, try_number = "d", "r", "t", -1, 1

    def __init__(self, task: Any) -> None:
        self.task = task

    def xcom_push(self, **_: Any) -> None:
        pass


def main() -> None:
    with stage() as sandbox, Postgres("-c fsync=on") as postgres:
        ledger = make_url(postgres.new_database())
        with Relay(sandbox.port) as to_snowflake, Relay(ledger.port) as to_ledger:
            connection = json.loads(os.environ["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"])
            connection["extra"]["port"] = to_snowflake.port
            os.environ.update(
                AIRFLOW_CONN_SNOWFLAKE_DEFAULT=json.dumps(connection),
                AIRFLOW_CONN_LEDGER=ledger.set(port=to_ledger.port).render_as_string(hide_password=False),
                AIRFLOW__DEX__LEDGER_CONN_ID="ledger",
            )
            from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator as Stock

            from airflow_dex.operators.sql import DexSQLExecuteQueryOperator as Gated

            def times(operator: type, snowflake: float, ledger: float, rounds: int = ROUNDS) -> list[float]:
                to_snowflake.round_trip, to_ledger.round_trip = snowflake, ledger
                return [seconds_of(operator) for _ in range(rounds)]

            def trips(operator: type, slow: tuple[float, float], quick: tuple[float, float]) -> float:
                return (min(times(operator, *slow, 3)) - min(times(operator, *quick, 3))) / (
                    sum(slow) - sum(quick)
                )

            times(Gated, 0, 0, 1)  # Creates the ledger.
            stock, gated = (trips(operator, (SLOW, 0), (0, 0)) for operator in (Stock, Gated))
            print(f"round trips waited for, to Snowflake: {gated - stock:.1f} beyond stock's {stock:.1f}")
            beside, alone = trips(Gated, (SLOW, SLOW / 4), (SLOW, 0)), trips(Gated, (0, SLOW), (0, 0))
            print(f"to the ledger: {beside:.1f} if Snowflake is four times as far, and {alone:.1f} in all")
            for network in NETWORKS:
                ours, theirs = times(Gated, *network), statistics.median(times(Stock, *network))
                least, usual, most = (pick(ours) - theirs for pick in (min, statistics.median, max))
                print(
                    f"{1000 * network[0]:.0f} ms and {1000 * network[1]:.0f} ms: {usual:.2f} s longer "
                    f"({least:.2f} to {most:.2f}) than stock's {theirs:.2f} s"
                )


if __name__ == "__main__":
    main()
