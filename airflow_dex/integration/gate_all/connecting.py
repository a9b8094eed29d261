"""A gated connection for a stock hook: with write access, and on the warehouse that it would have had."""

from __future__ import annotations

from typing import Any

from snowflake.connector.errors import Error

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.gate_all.current import WRITE, current_gate_context
from airflow_dex.integration.gate_all.observing import observes, sparing
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import account_of, parameters_of


def connect(hook: Any, arguments: dict[str, Any] | None = None) -> Any:
    """None if observe mode cannot follow this connection, which then has to be made without the gate."""
    gate_context, conn_id = current_gate_context(), hook.get_conn_id()
    # An error of the connector's is the task's own login failing. A second attempt could lock its user out.
    with sparing(gate_context, conn_id, but=Error):
        parameters = (lambda: dict(arguments)) if arguments else hook._get_conn_params
        if observing := observes(gate_context, conn_id):
            gate_context.rules(
                gate_context.account(conn_id, parameters), WRITE
            )  # In `connect`, its failure would be put on record.
        try:
            parameters_of(hook)()
        except DexRefusal as refusal:
            with gate_context.refusing(WRITE):
                if not observing:
                    raise
                gate_context.gate.mode.note(gate_context.gate.usage, refusal)
        return gate_context.connect(conn_id, parameters, WRITE, keep_warehouse=True)
    return None


def can_follow(gate_context: GateContext, conn_id: str) -> bool:
    """False if observe mode has to leave the task alone, because the gate could not start. Nothing logs in."""
    if not observes(gate_context, conn_id):
        return True
    with sparing(gate_context, conn_id):
        gate_context.rules(account_of(gate_context, conn_id), WRITE)
        return True
    return False
