"""Names the holders of a resize, and puts the size back for those whose run has ended without its teardown."""

from __future__ import annotations

import json
import logging
import math
from typing import Any

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.integration.task.gate_context import GateContext

log = logging.getLogger(__name__)


def holder(task_key: TaskKey, task_id: str) -> str:
    return json.dumps([task_key.dag_id, task_key.run_id, task_id, task_key.map_index])


def run_of(holder: str) -> tuple[str, str]:
    dag_id, run_id, *_ = json.loads(holder)
    return dag_id, run_id


def ended(holders: list[str], ti: Any, *, or_unknown: bool = False) -> list[str]:
    """The holders whose run is over. An unknown run was deleted, or is in another Airflow that shares the ledger."""

    def is_over(dag_id: str, run_id: str) -> bool:
        states = ["queued", "running"] if or_unknown else ["success", "failed"]
        return bool(ti.get_dr_count(dag_id=dag_id, run_ids=[run_id], states=states)) != or_unknown

    return [each for each in holders if is_over(*run_of(each))]


def restore_if_abandoned(gate_context: GateContext, account: AccountContext, warehouse: str) -> None:
    """Undo an ended run's resize, before a task first reserves on the warehouse. This never fails the task."""
    if account.snapshot(warehouse, fresher_than=math.inf).size == 1:
        return
    from airflow_dex.core.warehouses.resizing import Resizer  # It imports the connector.

    try:
        resizer = Resizer(gate_context.gate, account, warehouse)
        if over := ended(resizer.holders(), gate_context.ti):
            log.info("Putting %s back to its size: the run that enlarged it has ended.", warehouse)
            resizer.release(over)
    except Exception as error:
        log.warning("%s may still be at the size that an ended run gave it: %s", warehouse, error)
