"""WATCHER mode: the producer charges each node by itself, and hands the figures to that node's consumer."""

from __future__ import annotations

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cosmos.operators._watcher.state import safe_xcom_push
from cosmos.operators.watcher import DbtProducerWatcherOperator

from airflow_dex.core.gate.usage import BudgetUsage
from airflow_dex.integration.cosmos.consumer import xcom_key
from airflow_dex.integration.task.task_context import TaskContext

log = logging.getLogger(__name__)


@contextmanager
def nodes_of(operator: Any, gate_context: TaskContext) -> Iterator[Callable[[BudgetUsage], None] | None]:
    """Around a task's dbt. Yields what to do as each node ends, which for any but a producer is nothing."""
    if not isinstance(operator, DbtProducerWatcherOperator):
        operator._dex_ran_in = gate_context.ti
        yield None
        return
    consumers, lock = _consumers(operator), threading.Lock()
    handed: dict[str, dict[BudgetUsage, None]] = defaultdict(dict)

    def hand_over(usage: BudgetUsage) -> None:
        # dbt waits for this before it reports the node, so the figures are there before its status is.
        if consumer := consumers.get(usage.task_key.node):
            with lock:
                try:
                    safe_xcom_push(
                        gate_context.ti,
                        xcom_key(consumer),
                        gate_context.report([*{**handed[consumer], usage: None}]),
                    )
                    handed[consumer][usage] = None
                except Exception as error:
                    log.warning("%s's figures stay with the producer: %s", usage.task_key.node, error)

    try:
        yield hand_over
    finally:
        # The producer reports the rest, so that the tasks of a run still sum to the run.
        gate_context.close()
        for usages in handed.values():
            gate_context.gate.usages[:] = [usage for usage in gate_context.gate.usages if usage not in usages]


def _consumers(producer: Any) -> dict[str, str]:
    """The task that shows each node. A test of two models goes to one of them."""
    consumers = {}
    for task in producer.dag.tasks:
        if getattr(task, "producer_task_id", None) == producer.task_id:
            node = task.model_unique_id
            for shown in producer.tests_per_model.get(node, ()) if task.is_test_sensor else [node]:
                consumers[shown] = task.task_id
    return consumers
