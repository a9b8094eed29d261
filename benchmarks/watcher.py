"""A WATCHER producer with many threads over a slow network, beside stock Cosmos, under a real scheduler.

The time is from the producer's first statement to its last, by the sandbox's record. The consumers are never
scheduled: on a small machine, their processes would slow both producers and so hide the gap.
"""

from __future__ import annotations

import argparse
import random

from sqlalchemy import make_url

from airflow_dex.sandbox import Sandbox
from benchmarks import dags
from benchmarks.relay import Relay, connection_through
from benchmarks.stage import stage
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from tests.support.programs import until

TO_SNOWFLAKE, TO_LEDGER, THREADS = 0.08, 0.02, 16
PRODUCER = "dbt.dbt_producer_watcher"

_MODEL = "select system$wait({:.2f}) as a from snowflake_sample_data.tpch_sf1.region limit 1"
"""It reads a table, so that the gate explains it as it would a real model."""

_ONLY_THE_PRODUCER = f"""
for task in dag.tasks:
    if task.task_id != "{PRODUCER}":
        task.pool = "does_not_exist"
"""


def sources(models: int, seed: int) -> dict[str, str]:
    from tests.support.dbt_project import model

    rnd = random.Random(seed)
    files = {f"models/m{n}.sql": model(_MODEL.format(rnd.uniform(2, 10))) for n in range(models)}
    written = dags.of_project(files, "WATCHER", threads=THREADS)
    return {f"{dag_id}.py": source + _ONLY_THE_PRODUCER for dag_id, source in written.items()}


def seconds_of(sandbox: Sandbox, cluster: Cluster, kind: str, models: int) -> float:
    before, run = len(sandbox.statements()), cluster.trigger(f"{kind}_WATCHER")
    until(lambda: run.task(PRODUCER)["state"] in ("success", "failed"), 1800, every=2)
    statements = sandbox.statements()[before:]
    built = [each for each in statements if each.warehouse and "system$wait" in each.sql]
    if len(built) != models or any(each.error_code for each in built):
        raise RuntimeError(f"The {kind} producer built {len(built)} of {models} models.")
    return max(each.ended or 0 for each in statements) - min(each.started for each in statements)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with stage() as sandbox, Postgres("-c fsync=on") as postgres:
        with sandbox.connect() as admin:
            admin.cursor().execute(
                f"alter warehouse transforming_xs set max_concurrency_level = {2 * THREADS}"
            )
        ledger, files = make_url(postgres.new_database()), sources(args.models, args.seed)
        with Relay(sandbox.port) as to_snowflake, Relay(ledger.port) as to_ledger:
            to_snowflake.round_trip, to_ledger.round_trip = TO_SNOWFLAKE, TO_LEDGER
            env = {
                **connection_through(to_snowflake),
                "AIRFLOW_CONN_LEDGER": ledger.set(port=to_ledger.port).render_as_string(hide_password=False),
                "AIRFLOW__DEX__LEDGER_CONN_ID": "ledger",
                "AIRFLOW__LOGGING__LOGGING_LEVEL": "INFO",
                "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "5",
            }
            with Cluster(
                dags.home(), postgres.new_database(), files, env, ("api-server", "scheduler")
            ) as cluster:
                for number in range(args.rounds):
                    kinds = dags.KINDS[:: -1 if number % 2 else 1]
                    took = {kind: seconds_of(sandbox, cluster, kind, args.models) for kind in kinds}
                    print(
                        f"{args.models} models on {THREADS} threads: stock {took['stock']:.1f} s, "
                        f"gated {took['gated']:.1f} s, {took['gated'] / took['stock'] - 1:+.1%}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
