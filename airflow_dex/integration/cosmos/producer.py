"""WATCHER mode: the producer charges each node by itself, and hands the figures to that node's consumer."""

from __future__ import annotations

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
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
def handing_over(operator: Any, gate_context: TaskContext, dbt: DbtSessions) -> Iterator[Callable[[], None]]:
    """Hand each node's figures to its consumer while a producer runs dbt. Other tasks are left alone.

    Call the yielded function as soon as dbt has ended.

    dbt's threads write its log, and must not wait for a settlement. So one other thread reads the lines, in order.
    """
    if not is_producer(operator):
        operator._dex_ran_in = gate_context.ti
        yield lambda: None
        return
    consumers, make_reader = _consumers(operator), operator._make_parse_callable
    handed: dict[str, dict[BudgetHolder, None]] = defaultdict(dict)
    reader, errors = ThreadPoolExecutor(1, "dex-dbt-log"), list[Exception]()
    gate_context.gate.show_nodes_in(consumers)

    def hand_over(node: str, status: str, holder: BudgetHolder | None) -> None:
        consumer = consumers.get(node)
        if holder and consumer and holder not in handed[consumer]:
            holder.flush()
            figures = gate_context.report([*handed[consumer], holder])
            safe_xcom_push(gate_context.ti, xcom_key(consumer), figures)
            handed[consumer][holder] = None
        elif consumer and status == "skipped" and not handed[consumer] and gate_context.gate.has_refusal:
            safe_xcom_push(gate_context.ti, xcom_key(consumer), HELD_UP)

    def take_line(read: Callable[[str, Any], None], line: str, more: Any) -> None:
        ended, holder = _ended_node(line), None
        if ended:
            with _keeping_figures_on_error(ended[0]):
                holder = dbt.node_ended(ended[0], succeeded=ended[1] in DBT_SUCCESS_STATUSES)

        def read_line() -> None:
            """Hand over the figures, and only then let Cosmos read the line that reports the node's end."""
            if ended:
                with _keeping_figures_on_error(ended[0]):
                    hand_over(*ended, holder)
            try:
                read(line, more)
            except Exception as error:
                errors.append(error)

        reader.submit(copy_context().run, read_line)

    def read_the_rest() -> None:
        reader.submit(lambda: None).result()
        if errors:
            raise errors[0]

    try:
        with reader, overriding(operator, _make_parse_callable=lambda: partial(take_line, make_reader())):
            yield read_the_rest
    finally:
        # The producer reports the rest, so that the tasks of a run still sum to the run.
        gate_context.close()
        gate_context.gate.note_reported_elsewhere(each for holders in handed.values() for each in holders)


@contextmanager
def _keeping_figures_on_error(node: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("%s's figures stay with the producer: %s", node, error)


def _ended_node(line: str) -> tuple[str, str] | None:
    """The node's id and status, if a line of dbt's log reports a node's end."""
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
