"""Lets Cosmos's WATCHER mode run under `dag.test()`.

A scheduler starts the consumers beside their producer. `dag.test()` runs ready tasks one at a time and in any
order, so a consumer that started first would wait for ever.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

_BARRIER = "dex_after_producer_"


def put_producers_first(dag: DAG) -> None:
    """Put an empty task between each producer and its consumers.

    With a direct edge, a failed producer would fail the consumers of the models that it did build.
    """
    consumers: dict[str, list[Any]] = defaultdict(list)
    for task in dag.tasks:
        if (producer_id := getattr(task, "producer_task_id", "")) in dag.task_dict:
            consumers[producer_id].append(task)
    for number, (producer_id, tasks) in enumerate(consumers.items()):
        barrier = EmptyOperator(task_id=f"{_BARRIER}{number}", trigger_rule="all_done", dag=dag)
        barrier.set_upstream(dag.task_dict[producer_id])
        ids = {task.task_id for task in tasks}
        for task in tasks:
            if task.trigger_rule == "always":  # A DbtDag's rule, which would skip past the barrier.
                task.trigger_rule = barrier.trigger_rule
            if not task.upstream_task_ids & ids:
                task.set_upstream(barrier)


def is_barrier(task_id: str) -> bool:
    return task_id.startswith(_BARRIER)
