"""The self-test, for hosts with no shell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_dex.integration.task.options import Options, Written, check_early

if TYPE_CHECKING:
    from airflow.sdk import Context


class DexSelfTestOperator(BaseOperator):
    """Finds which reading of each assumption about Snowflake is true, runs a small gated job, and returns the report.

    It fails if the account did something that no reading foresees; the report is in its XCom even so.

    :param confirm: Until this is true, the task fails with the price, and spends nothing.
    :param budget: The most to spend, idle tail included, in place of ``budget.ceiling``.
    :param warehouse: A listed one that nobody else uses meanwhile. By default, the pin.
    :param root_task: A Snowflake task whose runs may be listed. It is not run.
    :param conn_id: The Snowflake connection.
    """

    template_fields: Sequence[str] = ("budget", "warehouse", "root_task", "conn_id")

    def __init__(
        self,
        *,
        confirm: bool = False,
        budget: Written = None,
        warehouse: str | None = None,
        root_task: str | None = None,
        conn_id: str = "snowflake_default",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.confirm, self.budget, self.warehouse = confirm, budget, warehouse
        self.root_task, self.conn_id = root_task, conn_id
        check_early(budget)
        if not isinstance(confirm, bool):
            raise ValueError(f"confirm is {confirm!r}. Use True or False.")

    def execute(self, context: Context) -> dict[str, Any]:

        from airflow_dex.core.billing.amounts import show_cost
        from airflow_dex.exceptions import DexRefusal
        from airflow_dex.integration.task.logins import parameters_for
        from airflow_dex.integration.task.task_context import gate_context_of
        from airflow_dex.tools.context import ToolContext
        from airflow_dex.tools.selftest.run import SelfTest, failure

        gate_context, options = gate_context_of(self, context), Options(budget=self.budget)
        with gate_context.running(options):
            parameters = parameters_for(self.conn_id)
            test = SelfTest(
                ToolContext(gate_context, self.conn_id, parameters), self.warehouse, self.root_task
            )
            if not self.confirm:
                raise DexRefusal(
                    "confirmation_needed",
                    f"The self-test costs up to {show_cost(test.quote)}, and nothing was spent. "
                    "To go ahead, pass confirm=True.",
                )
            report = test.run(options)
            if not report["passed"]:
                context["ti"].xcom_push(key="return_value", value=report)
                raise failure(report)
        return report
