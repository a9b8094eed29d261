"""The base classes of the operators that explore and watch the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_dex.integration.task.options import OnRefusal, Options, Written, check_early

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.tools.context import ToolContext


class ExploringOperator(BaseOperator):
    """The base of the exploring operators. Each returns what its command prints with --json.

    :param conn_id: The Airflow connection to Snowflake. Templated.
    :param scope: Databases or schemas that narrow the policy's ``snowflake.databases``. Templated.
    """

    template_fields: Sequence[str] = ("conn_id", "scope")

    def __init__(
        self, *, conn_id: str = "snowflake_default", scope: str | Sequence[str] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id, self.scope = conn_id, scope

    def execute(self, context: Context) -> dict[str, Any]:

        from airflow_dex.integration.task.logins import parameters_for
        from airflow_dex.integration.task.task_context import gate_context_of
        from airflow_dex.tools.context import ToolContext

        gate_context, options = gate_context_of(self, context), self.options()
        with gate_context.running(options):
            parameters = parameters_for(self.conn_id)
            return self.explore(ToolContext(gate_context, self.conn_id, parameters, options), context)

    def options(self) -> Options:
        return Options(scope=self.scope)

    def explore(self, tool_context: ToolContext, context: Context) -> dict[str, Any]:
        raise NotImplementedError


class SpendingOperator(ExploringOperator):
    """The base of the exploring operators that can wake a warehouse.

    :param budget: The most statement time for one try: seconds, "15m", "2 credits" or "$5". By default,
        ``budget.ceiling``. Templated.
    :param on_refusal: If the task does not fit its budgets: "fail", "skip", "ask" for an approval, or "wait"
        for room. By default, the policy's ``budget.on_refusal``.
    :param ignore_estimate: Run up to the budget even if the estimate does not fit.
    """

    template_fields: Sequence[str] = (*ExploringOperator.template_fields, "budget")

    def __init__(
        self,
        *,
        budget: Written = None,
        on_refusal: OnRefusal = None,
        ignore_estimate: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.budget, self.on_refusal, self.ignore_estimate = budget, on_refusal, ignore_estimate
        check_early(budget, on_refusal=on_refusal)

    def options(self) -> Options:
        return Options("read", self.budget, self.scope, self.on_refusal, self.ignore_estimate)
