"""Suspends the warehouses that a run is done with."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.warehouses import suspending
from airflow_dex.integration.task import kinds, pending_tasks
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import account_of, listed_warehouse

log = logging.getLogger(__name__)


def used_by_run(gate_context: GateContext) -> list[tuple[str, str]]:
    """The connection and the warehouse of each window that the run has settled."""
    task_key = gate_context.gate.task_key
    entries = gate_context.ledger().entries(**task_key.run)
    return sorted({(e["detail"]["conn_id"], e["warehouse"]) for e in entries if e["detail"].get("conn_id")})


def suspend(
    gate_context: GateContext, account: AccountContext, warehouse: str, tasks: Sequence[Any]
) -> suspending.Result:
    """Suspend the warehouse, unless one of the pending `tasks` may use it."""
    pin = account.mode.warehouse(account.policy.snowflake.warehouse, None)
    for task in tasks:
        named = pending_tasks.only_warehouse(task)
        if named is None or (named.upper() or pin or warehouse) == warehouse:
            log.info("%s stays up, since %s may still use it.", warehouse, task.task_id)
            return "work_to_come"
    return suspending.suspend(gate_context.gate, account, warehouse)


def suspend_run(gate_context: GateContext, tasks: Sequence[Any], *, failed: bool) -> bool:
    """Suspend the run's warehouses where the policy asks for it. True if some warehouse is still in use."""
    outcomes = {}
    try:
        for conn_id, warehouse in used_by_run(gate_context):
            listed = gate_context.policy(conn_id).snowflake
            if listed.suspend_when_done and listed.lists(warehouse):
                account = account_of(gate_context, conn_id)
                # Without AUTO_RESUME, the next run would find nothing to run on.
                if account.resumes_by_itself(warehouse):
                    outcomes[warehouse] = suspend(gate_context, account, warehouse, tasks)
    finally:
        gate_context.close()
    if {"suspended", "not_allowed"} & set(outcomes.values()):
        gate_context.failed = failed
        gate_context.at_rest()
    return bool({"work_to_come", "held", "busy"} & set(outcomes.values()))


def suspend_now(operator: Any, gate_context: GateContext) -> dict[str, str]:
    account = account_of(gate_context, operator.conn_id)
    warehouses = {listed_warehouse(account, operator.warehouse)}
    if not operator.warehouse:
        used = {name for conn_id, name in used_by_run(gate_context) if conn_id == operator.conn_id}
        warehouses |= set(filter(account.policy.snowflake.lists, used))
    # By putting a task after this one, the author has said that it needs no warehouse.
    after = operator.get_flat_relative_ids(upstream=False)
    tasks = pending_tasks.in_run(gate_context.ti, "success")
    tasks = [task for task in tasks if task.task_id not in after or kinds.surely_spends(task)]
    return {warehouse: suspend(gate_context, account, warehouse, tasks) for warehouse in sorted(warehouses)}
