"""The setup and the teardown of a resize."""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import replace
from typing import Any

from airflow_dex.core.billing.rates import size_multiple
from airflow_dex.core.warehouses.resizing import SIZES, Resizer
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import account_of, listed_warehouse, parameters_for
from airflow_dex.integration.task.options import WRITE
from airflow_dex.integration.task.resize_claims import ended, holder, run_of
from airflow_dex.integration.task.task_context import TaskContext, gate_context_of

log = logging.getLogger(__name__)


def resize(operator: Any, context: Any) -> dict[str, Any]:
    gate_context = gate_context_of(operator, context)

    def run(sql: str) -> None:
        parameters = parameters_for(operator.conn_id)
        with closing(gate_context.connect(operator.conn_id, parameters, WRITE)) as connection:
            connection.cursor().execute(sql)

    with gate_context.running(WRITE):
        if not (size := size_multiple(str(operator.size))):
            raise DexRefusal(
                "bad_argument", f"size is {operator.size!r}. Use one of {', '.join(SIZES.values())}."
            )
        resizer = _resizer(gate_context, operator)
        claims = resizer.claim(
            holder(gate_context.gate.task_key, operator.task_id), size, _ended(resizer, gate_context), run
        )
        if claims.wanted > size:
            log.info(
                "%s is %s, and a resize never makes it smaller.", resizer.warehouse, SIZES[claims.wanted]
            )
        return {
            "warehouse": resizer.warehouse,
            "size": SIZES[claims.wanted],
            "original": SIZES[claims.original],
        }


def restore(operator: Any, context: Any) -> str:
    gate_context, ti = gate_context_of(operator, context), context["ti"]
    with gate_context.running(WRITE):
        resizer, task_key = _resizer(gate_context, operator), gate_context.gate.task_key
        # The resize may have come before the deployment had an identity.
        own = [holder(key, operator.resize_task_id) for key in {task_key, replace(task_key, deployment="")}]
        try:
            return SIZES[resizer.release([*own, *_ended(resizer, gate_context)])]
        except DexRefusal as refusal:
            # Other groups' claims cannot be read, and a slow group is better than a large idle warehouse.
            if refusal.code == "ledger_unreachable" and (
                noted := ti.xcom_pull(task_ids=operator.resize_task_id, map_indexes=ti.map_index)
            ):
                resizer.shrink_to(size_multiple(noted["original"]) or resizer.size())
            raise


def restore_after_run(operator: Any, context: Any) -> None:
    """Restore the sizes from the DAG's failure callback. At a `dagrun_timeout`, Airflow skips the teardown."""
    gate_context = TaskContext(operator, None)
    runs = [(key, context["run_id"]) for key in (operator.dag_id, gate_context.gate.task_key.dag_key)]
    try:
        account = account_of(gate_context, operator.conn_id)
        for warehouse in account.listed_warehouses():
            resizer = Resizer(gate_context.gate, account, warehouse)
            if left := [each for each in resizer.holders() if run_of(each) in runs]:
                log.info("%s is back at %s.", warehouse, SIZES[resizer.release(left)])
    finally:
        gate_context.close()


def _resizer(gate_context: GateContext, operator: Any) -> Resizer:
    account = account_of(gate_context, operator.conn_id)
    return Resizer(gate_context.gate, account, listed_warehouse(account, operator.warehouse))


def _ended(resizer: Resizer, gate_context: GateContext) -> list[str]:
    return ended(resizer.holders(), gate_context, or_unknown=True)
