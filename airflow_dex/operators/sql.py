"""The stock SQL operator, on a budget."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

from airflow_dex.integration import lineage
from airflow_dex.integration.task.options import OnRefusal, Options, Written, check_early

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.guard import Access
    from airflow_dex.hooks.snowflake import DexSnowflakeHook


class DexSQLExecuteQueryOperator(SQLExecuteQueryOperator):
    """SQLExecuteQueryOperator on a budget. It takes the stock arguments too.

    :param conn_id: The Airflow connection to Snowflake.
    :param access: "read" or "write". By default, the policy's ``snowflake.default_access``.
    :param budget: The most statement time for one try: seconds, "15m", "2 credits" or "$5". By default,
        ``budget.ceiling``. Templated.
    :param scope: Databases or schemas that narrow the policy's ``snowflake.databases``. Templated.
    :param on_refusal: If the task does not fit its budgets: "fail", "skip", "ask" for an approval, or "wait"
        for room. By default, the policy's ``budget.on_refusal``.
    :param ignore_estimate: Run up to the budget even if the estimate does not fit.
    :param reuse_unchanged: Leave a build unsent if nothing that it depends on has changed. By default, the policy's
        ``snowflake.reuse_unchanged``.
    """

    template_fields: Sequence[str] = (*SQLExecuteQueryOperator.template_fields, "budget", "scope")

    def __init__(
        self,
        *,
        conn_id: str = "snowflake_default",
        access: Access | None = None,
        budget: Written = None,
        scope: str | Sequence[str] | None = None,
        on_refusal: OnRefusal = None,
        ignore_estimate: bool = False,
        reuse_unchanged: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, **kwargs)
        self.access, self.budget, self.scope = access, budget, scope
        self.on_refusal, self.ignore_estimate = on_refusal, ignore_estimate
        self.reuse_unchanged = reuse_unchanged
        check_early(budget, access=access, on_refusal=on_refusal, reuse_unchanged=reuse_unchanged)

    def get_hook(self, conn_id: str, hook_params: dict[str, Any] | None = None) -> DexSnowflakeHook:  # type: ignore[override]
        from airflow_dex.hooks.snowflake import DexSnowflakeHook

        options = Options(
            self.access, self.budget, self.scope, self.on_refusal, self.ignore_estimate, self.reuse_unchanged
        )
        return DexSnowflakeHook(**{**(hook_params or {}), "snowflake_conn_id": conn_id, **vars(options)})

    def execute(self, context: Context) -> Any:
        from airflow_dex.integration.task.task_context import gate_context_of

        gate_context = gate_context_of(self, context)
        with gate_context.running(Options(on_refusal=self.on_refusal)):
            self._hook.gate_context = gate_context
            return super().execute(context)

    def get_openlineage_facets_on_start(self) -> Any:
        return lineage.facets_on_start(self)
