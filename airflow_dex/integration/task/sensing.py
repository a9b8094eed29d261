"""The budget sensor's check of the warehouse and the budgets, on the worker."""

from __future__ import annotations

import logging
from typing import Any

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.warehouse import Pricing
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.errors import for_airflow
from airflow_dex.integration.task.headroom import Need
from airflow_dex.integration.task.logins import account_of, listed_warehouse
from airflow_dex.integration.task.task_context import gate_context_of

log = logging.getLogger(__name__)

_A_STATEMENT = Amount.parse(10)


def unmet_need(sensor: Any, context: Any) -> Need | None:
    """What the sensor waits for, or None when there is room. A ledger that is down has no room."""
    gate_context = gate_context_of(sensor, context)
    try:
        if not gate_context.policy(sensor.conn_id).enforced:
            return None
        account, task_key = account_of(gate_context, sensor.conn_id), gate_context.gate.task_key
        if not account.mode.caps:
            return None
        warehouse = listed_warehouse(account, sensor.warehouse)
        snapshot = account.snapshot(warehouse)
        cost = _cost(account.policy.budget_of(sensor.headroom, "headroom") or _A_STATEMENT, snapshot.pricing)
        need = Need(
            str(gate_context.live.path),
            task_key.dag_id,
            task_key.run_id,
            sensor.conn_id,
            sensor.budget,
            **vars(cost),
            labels=list(gate_context.labels),
        )
        try:
            # A warehouse that somebody has suspended early has a tail to give back.
            gate_context.ledger().observe(f"{account.name}/{warehouse}", snapshot)
            reasons = [
                need.explain(status)
                for status in need.lacking(gate_context.gate.clock.now(), gate_context.live)
            ]
        except DexRefusal as refusal:
            if not refusal.retryable:
                raise
            reasons = [refusal.message]
    except DexRefusal as refusal:
        raise for_airflow(gate_context.gate.refuse(refusal)) from None
    finally:
        gate_context.close()
    for reason in reasons:
        log.info("Waiting: %s", reason)
    return need if reasons else None


def _cost(statements: Amount, pricing: Pricing) -> Spend:
    """What a shared budget holds for this much statement time on a warehouse that has to be woken."""
    seconds = statements.value / statements.measure(Spend.of(1, pricing.rate))
    return pricing.resume_cost(seconds)
