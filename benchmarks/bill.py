"""What a dbt project is billed: stock Cosmos beside gated Cosmos with suspend_when_done, on one warehouse.

Each DAG runs once under a real scheduler, at AUTO_SUSPEND = 600. The figure for 60 is the same statements, at the
same times, played through the sandbox's meter.
"""

from __future__ import annotations

import argparse
import math

from airflow_dex.sandbox import Sandbox
from airflow_dex.sandbox.warehouses.settings import Settings, Timing
from airflow_dex.sandbox.warehouses.warehouse import Warehouse
from benchmarks import dags
from benchmarks.stage import POLICY, stage

WAREHOUSE = "TRANSFORMING_XS"
AUTO_SUSPEND = (600, 60)


def replayed(sandbox: Sandbox, auto_suspend: int) -> float:
    warehouse = Warehouse(WAREHOUSE, Settings(auto_suspend=auto_suspend), Timing(suspend_check=0), now=0)
    events = []
    for statement in sandbox.statements():
        if statement.warehouse == WAREHOUSE:
            events += [
                (statement.started, "start", statement.query_id),
                (statement.ended, "finish", statement.query_id),
            ]
        elif statement.sql == f'alter warehouse "{WAREHOUSE}" suspend':
            events.append((statement.started, "suspend", ""))
    for at, event, query_id in sorted(events, key=lambda event: event[0]):
        if event != "suspend":
            getattr(warehouse, event)(query_id, at)
        elif warehouse.state(at) == "STARTED":
            warehouse.suspend(at)
    return warehouse.billed_seconds(at)


def metered(sandbox: Sandbox, airflow: dags.Airflow, dag_id: str) -> list[float]:
    """The seconds billed at each AUTO_SUSPEND."""
    sandbox.reset(auto_suspend=AUTO_SUSPEND[0])
    airflow.run(dag_id)
    seconds = sandbox.billed_seconds(WAREHOUSE)
    if not math.isclose(seconds, replay := replayed(sandbox, AUTO_SUSPEND[0]), abs_tol=2):
        raise RuntimeError(f"The meter read {seconds:.1f} s, but its replay {replay:.1f} s.")
    return [seconds, *(replayed(sandbox, setting) for setting in AUTO_SUSPEND[1:])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=30)
    models = parser.parse_args().models
    with stage() as sandbox:
        (dags.home() / "dex.yml").write_text(
            POLICY.replace(WAREHOUSE, f"{WAREHOUSE}, suspend_when_done: true")
        )
        sources = dags.dbt(models, "LOCAL") | dags.dbt(models, "WATCHER")
        with dags.airflow(sources) as airflow:
            bills = {dag_id.replace("_", " "): metered(sandbox, airflow, dag_id) for dag_id in sources}
    print(f"{models} models; seconds billed, and their share of each stock bill")
    print(f"{'AUTO_SUSPEND':<14}{'':<15}{'billed':>8}{'stock LOCAL':>14}{'stock WATCHER':>16}")
    for index, setting in enumerate(AUTO_SUSPEND):
        local, watcher = bills["stock LOCAL"][index], bills["stock WATCHER"][index]
        for name, bill in bills.items():
            seconds = bill[index]
            print(
                f"{setting:<14}{name:<15}{seconds:>6.0f} s{seconds / local:>14.0%}{seconds / watcher:>16.0%}"
            )


if __name__ == "__main__":
    main()
