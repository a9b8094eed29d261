"""WATCHER mode: the producer charges each node by itself, and hands the figures to that node's consumer."""

from __future__ import annotations

import json
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from cosmos.operators._watcher.base import BaseConsumerSensor
from cosmos.operators._watcher.state import DBT_SUCCESS_STATUSES, is_dbt_node_status_terminal, safe_xcom_push
from cosmos.operators.watcher import DbtProducerWatcherOperator

from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.executions.dbt.sessions import DbtSessions
from airflow_dex.integration.cosmos.consumer import HELD_UP, xcom_key
from airflow_dex.integration.task.task_context import TaskContext
from airflow_dex.integration.wrap import overriding

log = logging.getLogger(__name__)


def is_producer(operator: Any) -> bool:
    return isinstance(operator, DbtProducerWatcherOperator)


@contextmanager
def handing_over(operator: Any, gate_context: TaskContext, dbt: DbtSessions) -> Iterator[None]:
    """Around a task's dbt. For any but a producer it does nothing."""
    if not is_producer(operator):
        operator._dex_ran_in = gate_context.ti
        yield
        return
    consumers, lock = _consumers(operator), threading.Lock()
    handed: dict[str, dict[BudgetHolder, None]] = defaultdict(dict)
    gate_context.gate.show_nodes_in(consumers)
    make_reader = operator._make_parse_callable

    def hand_over(node: str, status: str) -> None:
        holder = dbt.node_ended(node, succeeded=status in DBT_SUCCESS_STATUSES)
        consumer = consumers.get(node)
        if holder and consumer and holder not in handed[consumer]:
            figures = gate_context.report([*handed[consumer], holder])
            safe_xcom_push(gate_context.ti, xcom_key(consumer), figures)
            handed[consumer][holder] = None
        elif consumer and status == "skipped" and not handed[consumer] and has_refused():
            safe_xcom_push(gate_context.ti, xcom_key(consumer), HELD_UP)

    def has_refused() -> bool:
        return any(holder.refusal for holder in gate_context.gate.holders)

    def read_line(read: Callable[[str, Any], None], line: str, more: Any) -> None:
        """Cosmos learns of a node's end from this line, so the figures are there before its status is."""
        if ended := _ended_node(line):
            try:
                with lock:
                    hand_over(*ended)
            except Exception as error:
                log.warning("%s's figures stay with the producer: %s", ended[0], error)
        read(line, more)

    try:
        with overriding(operator, _make_parse_callable=lambda: partial(read_line, make_reader())):
            yield
    finally:
        # The producer reports the rest, so that the tasks of a run still sum to the run.
        gate_context.close()
        gate_context.gate.note_reported_elsewhere(each for holders in handed.values() for each in holders)


def _ended_node(line: str) -> tuple[str, str] | None:
    """Its id and its status, if this line of dbt's log says that it has ended."""
    with suppress(ValueError, LookupError, TypeError):
        node = json.loads(line)["data"]["node_info"] if '"node_status"' in line else {}
        if is_dbt_node_status_terminal(node["node_status"]):
            return node["unique_id"], node["node_status"]
    return None


def _consumers(producer: Any) -> dict[str, str]:
    """The task that shows each node. A test of two models goes to one of them."""
    consumers = {}
    for task in producer.dag.tasks:
        if isinstance(task, BaseConsumerSensor) and task.producer_task_id == producer.task_id:
            node = task.model_unique_id
            for shown in producer.tests_per_model.get(node, ()) if task.is_test_sensor else [node]:
                consumers[shown] = task.task_id
    return consumers
