"""The page of the policy in force and the switch, and the notices that every page has. Neither needs the ledger."""

from __future__ import annotations

from typing import Any

from airflow_dex.core.policy.in_force import InForce
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.deployment import switching
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.tools.reports import events
from airflow_dex.tools.reports import in_force as describing

_SWITCHES = 20


def notices(live: LivePolicy, in_force: InForce, now: float) -> list[str]:
    """Say what is wrong with the policy, and for which DAGs the budgets are off."""
    found = [live.failure.message] if live.failure else in_force.troubles(now)
    try:
        if in_force.sources and not found:
            in_force.main.read()
    except DexRefusal as refusal:
        found.append(f"No budget can be shown. {refusal.message}")
    try:
        return [*found, *switching.described(in_force)]
    except DexRefusal as refusal:
        return [*found, refusal.message]


def summary(in_force: InForce, now: float) -> dict[str, Any]:
    try:
        is_off = bool(switching.present(in_force))
    except DexRefusal:  # Switching the budgets on also removes a value that cannot be read.
        is_off = True
    return {"summary": describing.summary(in_force, now) if in_force.sources else None, "is_off": is_off}


def history(in_force: InForce) -> dict[str, Any]:
    """Return the policy's versions and switches. They load after the page, since they have to wait for the ledger."""
    database = settings.ledger(in_api_server=True).database
    return {
        "versions": describing.history(database, in_force),
        "switches": events.switches(database, in_force.scope, _SWITCHES),
    }


def applying(in_force: InForce, dag_id: str, task_id: str, conn_id: str, now: float) -> dict[str, Any]:
    labels = describing.labels_of(None, in_force, dag_id, task_id)._replace(run_type="scheduled")
    return {"rows": describing.for_task(in_force, dag_id, conn_id, labels, now)}
