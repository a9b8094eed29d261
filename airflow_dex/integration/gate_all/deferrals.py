"""Keeps a stock task on its budget while it is deferred, if its trigger is one of common.sql's."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.gate_all import reach, refusals
from airflow_dex.integration.task import kinds
from airflow_dex.integration.task.options import WRITE

RESUME = "dex_resumed"
"""The name of the method in which a task resumes after our trigger."""


def gate(deferral: Any) -> None:
    """Wrap a stock SQL trigger in ours, or report a trigger that uses Snowflake past the gate."""
    stock = deferral.trigger
    if "SQLExecuteQueryTrigger" not in kinds.lineage(type(stock)):
        if why := reach.why_not_trigger(stock):
            refusals.report(why)
        return
    if not kinds.is_of_snowflake(conn_id := stock.conn_id):
        return
    from airflow_dex.core.policy.shared import portable
    from airflow_dex.guard import display
    from airflow_dex.integration.gate_all.sql_trigger import DexSqlTrigger

    context = refusals.gate_context()
    with context.ignore_errors_if_observing(conn_id), context.refusing(WRITE):
        policy = context.policy(conn_id)
        keys = portable(policy)
        keys["snowflake"]["databases"] = [display(*name) for name in policy.snowflake.readable]
        deferral.trigger = DexSqlTrigger.around(
            stock, keys, asdict(context.gate.task_key), context.gate.holder.id
        )
        deferral.kwargs = {
            "conn_id": conn_id,
            "method": deferral.method_name,
            "arguments": deferral.kwargs or {},
        }
        deferral.method_name = RESUME


def resume(task: Any, context: Any, event: Any, conn_id: str, method: str, arguments: dict[str, Any]) -> Any:
    """Add what the trigger spent to the task's figures, and go on as the stock task would."""
    from airflow_dex.integration.gate_all.sql_trigger import REFUSAL
    from airflow_dex.integration.task.logins import account_of
    from airflow_dex.integration.task.task_context import gate_context_of

    gate_context = gate_context_of(task, context)
    with gate_context.ignore_errors_if_observing(conn_id):
        gate_context.gate.recover(account_of(gate_context, conn_id), or_refuse=False)
    if REFUSAL in event:
        refusal = DexRefusal(*event[REFUSAL])
        gate_context.gate.holder.replace_refusal(refusal)  # The trigger has recorded it.
        with gate_context.running(WRITE):
            raise refusal
    return getattr(task, method)(context, event=event, **arguments)
