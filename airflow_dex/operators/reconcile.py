"""The operator that compares the ledger with Snowflake's own metering."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_dex.integration.task.options import Options, Written

if TYPE_CHECKING:
    from airflow.sdk import Context


class DexReconcileOperator(BaseOperator):
    """Returns, by warehouse and hour, what was metered: the ledger's credits, other people's, and our error.

    It fails if the error is more than `tolerance` of the ledger's figure; the result is in its XCom even so.
    Its queries are gated like any other.

    :param conn_id: The Snowflake connection.
    :param days: How far back to compare.
    :param tolerance: The share by which the ledger may be off.
    :param apply: Book our error and our query acceleration as corrections. Nothing is booked twice.
    :param users: Snowflake users that only ungated tasks log in as, to count in the result's `reach`.
    :param budget: The task's own, in place of ``budget.ceiling``.
    """

    def __init__(
        self,
        *,
        conn_id: str = "snowflake_default",
        days: float = 7,
        tolerance: float = 0.02,
        apply: bool = False,
        users: str | Sequence[str] = (),
        budget: Written = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id, self.days, self.tolerance, self.budget = conn_id, days, tolerance, budget
        self.apply, self.users = apply, [users] if isinstance(users, str) else list(users)
        Options(budget=budget)  # A mistake fails the DAG's import.
        if not isinstance(apply, bool):
            raise ValueError(f"apply is {apply!r}. Use True or False.")
        for name, value in (("days", days), ("tolerance", tolerance)):
            if not isinstance(value, (int, float)):
                raise ValueError(f"{name} is {value!r}. Give a number.")

    def execute(self, context: Context) -> dict[str, Any]:
        from airflow_dex.hooks.snowflake import DexSnowflakeHook
        from airflow_dex.integration.task.logins import parameters_of
        from airflow_dex.integration.task.task_context import gate_context_of
        from airflow_dex.tools.context import ToolContext
        from airflow_dex.tools.reports.metering import Reconciliation, failure

        hook = DexSnowflakeHook(snowflake_conn_id=self.conn_id, access="read", budget=self.budget)
        hook.gate_context = gate_context = gate_context_of(self, context)
        with gate_context.running(hook.options):
            plan = Reconciliation.plan(
                ToolContext(gate_context, self.conn_id, parameters_of(hook)), self.days, self.users
            )
            result = plan.run(hook.get_conn, self.tolerance, apply=self.apply)
            if not result["ok"]:
                context["ti"].xcom_push(key="return_value", value=result)
                raise failure(result)
        return result
