"""Names the holders of a resize, and puts the size back for those whose run has ended without its teardown."""

from __future__ import annotations

import json
import logging
import math
from functools import partial

from airflow_dex.core.billing.budgets import TaskKey, is_within, split_key
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.integration.task.gate_context import GateContext

log = logging.getLogger(__name__)


def holder(task_key: TaskKey, task_id: str) -> str:
    return json.dumps([task_key.dag_key, task_key.run_id, task_id, task_key.map_index])


def run_of(holder: str) -> tuple[str, str]:
    """Return the holder's `dag_key` and run id."""
    key, run_id, *_ = json.loads(holder)
    return key, run_id


def ended(holders: list[str], gate_context: GateContext, *, or_unknown: bool = False) -> list[str]:
    """The holders whose run is over, in this deployment only. With `or_unknown`, a deleted run counts as over."""
    ti, deployment = gate_context.ti, gate_context.gate.task_key.deployment

    def is_over(key: str, run_id: str) -> bool:
        if not is_within(key, deployment):
            return False
        count = partial(ti.get_dr_count, dag_id=split_key(key)[1], run_ids=[run_id])
        if or_unknown:
            return not count(states=["queued", "running"])
        return bool(count(states=["success", "failed"]))

    return [each for each in holders if is_over(*run_of(each))]


def restore_if_abandoned(gate_context: GateContext, account: AccountContext, warehouse: str) -> None:
    """Undo an ended run's resize, before a task first reserves on the warehouse. This never fails the task."""
    if account.snapshot(warehouse, fresher_than=math.inf).size == 1:
        return
    from airflow_dex.core.warehouses.resizing import Resizer  # It imports the connector.

    try:
        resizer = Resizer(gate_context.gate, account, warehouse)
        if over := ended(resizer.holders(), gate_context):
            log.info("Putting %s back to its size: the run that enlarged it has ended.", warehouse)
            resizer.release(over)
    except Exception as error:
        log.warning("%s may still be at the size that an ended run gave it: %s", warehouse, error)
