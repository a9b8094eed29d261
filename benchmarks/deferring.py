"""Times the check of a 1,000-task graph, and how late 50 triggers in one event loop cancel their batches."""

from __future__ import annotations

import asyncio
import json
import statistics
import time
from types import SimpleNamespace
from typing import Any

from airflow_dex.sandbox import Sandbox
from benchmarks.stage import stage

TASKS, TRIGGERS, DEADLINE = 1000, 50, 60


def graph(sandbox: Sandbox) -> None:
    from airflow_dex.core.snowflake.metadata import MetadataSession
    from airflow_dex.executions.inside import reading

    metadata = MetadataSession(sandbox.connect)
    metadata.rows("create task t0 user_task_timeout_ms = 60000 as select 1")
    for n in range(1, TASKS):
        metadata.rows(f"create task t{n} after t{(n - 1) // 10} as select 1")
    for n in range(1, TASKS):
        metadata.rows(f"alter task t{n} resume")
    began = time.perf_counter()
    found = reading.task_graph(metadata, ("ANALYTICS", "PUBLIC", "T0"), print)
    read = time.perf_counter()
    found.plan()
    print(f"{f'Read a graph of {len(found.tasks):,} tasks':<44}{read - began:8.2f} s")
    print(f"{'Work out its worst case':<44}{time.perf_counter() - read:8.2f} s")


def defer(number: int, budget: int) -> Any:
    from airflow.sdk import DAG
    from airflow.sdk.exceptions import TaskDeferred

    from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator

    sql = "select system$wait(100); " * 10
    task = DexSnowflakeSqlApiOperator(
        task_id=f"t{number}", dag=DAG("many"), sql=sql, access="write", budget=budget, deferrable=True
    )
    ti = SimpleNamespace(dag_id="many", run_id="run", task_id=task.task_id, map_index=-1, try_number=1)
    ti.xcom_push = lambda key, value: None
    try:
        task.execute({"ti": ti, "task_state_store": SimpleNamespace(set=lambda key, value: None)})
    except TaskDeferred as deferred:
        return deferred.trigger


def triggers(sandbox: Sandbox) -> None:
    sandbox.connect().cursor().execute(
        f"alter warehouse transforming_xs set max_concurrency_level = {TRIGGERS * 2}"
    )
    began = time.perf_counter()
    deferred = [defer(number, DEADLINE) for number in range(TRIGGERS)]
    print(f"{'Reserve, send and defer one task':<44}{(time.perf_counter() - began) / TRIGGERS:8.2f} s")

    async def follow() -> None:
        await asyncio.gather(*(anext(trigger.run()) for trigger in deferred))

    asyncio.run(follow())
    ended = {statement.query_id: statement.ended for statement in sandbox.statements()}
    sent = [json.loads(trigger.request) for trigger in deferred]
    late = [
        ended[each["handles"][0]] - each["reservation"]["started"] - each["reservation"]["timeout"]
        for each in sent
    ]
    print(f"{f'Cancel after the deadline, median of {len(late)}':<44}{statistics.median(late):8.2f} s")
    print(f"{'Cancel after the deadline, worst':<44}{max(late):8.2f} s")


def main() -> None:
    with stage() as sandbox:
        graph(sandbox)
        triggers(sandbox)


if __name__ == "__main__":
    main()
