"""The stock Bash operator, with a budgeted way to Snowflake."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.providers.standard.operators.bash import BashOperator

from airflow_dex.integration.task.options import OnRefusal, Options, Written, check_early
from airflow_dex.integration.wrap import overriding

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.guard import Access


class DexBashOperator(BashOperator):
    """BashOperator whose command reaches Snowflake through the task's proxy. It takes the stock arguments too.

    The command gets ``SNOWFLAKE_*`` variables, a ``connections.toml`` and a dbt profile, and no credential.

    :param conn_id: The Airflow connection to Snowflake.
    :param warehouse: A listed warehouse, in place of the policy's pin. Templated.
    :param access: "read" or "write".
    :param budget: The most statement time for one try: seconds, "15m", "2 credits" or "$5". By default,
        ``budget.ceiling``. Templated.
    :param scope: Databases or schemas that narrow the policy's ``snowflake.databases``. Templated.
    :param on_refusal: If the task does not fit its budgets: "fail", "skip", "ask" for an approval, or "wait"
        for room. By default, the policy's ``budget.on_refusal``.
    :param ignore_estimate: Run up to the budget even if the estimate does not fit.
    :param reuse_unchanged: Leave a build unsent if nothing that it depends on has changed. By default, the policy's
        ``snowflake.reuse_unchanged``.
    """

    template_fields: Sequence[str] = (*BashOperator.template_fields, "warehouse", "budget", "scope")

    def __init__(
        self,
        *,
        conn_id: str = "snowflake_default",
        warehouse: str | None = None,
        access: Access = "write",
        budget: Written = None,
        scope: str | Sequence[str] | None = None,
        on_refusal: OnRefusal = None,
        ignore_estimate: bool = False,
        reuse_unchanged: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id, self.warehouse = conn_id, warehouse
        self.access, self.budget, self.scope = access, budget, scope
        self.on_refusal, self.ignore_estimate = on_refusal, ignore_estimate
        self.reuse_unchanged = reuse_unchanged
        check_early(budget, access=access, on_refusal=on_refusal, reuse_unchanged=reuse_unchanged)

    def execute(self, context: Context) -> Any:
        from airflow.sdk.log import mask_secret

        from airflow_dex.integration.commands import gated_command
        from airflow_dex.integration.task.logins import parameters_for
        from airflow_dex.integration.task.task_context import gate_context_of

        task, parameters = gate_context_of(self, context), parameters_for(self.conn_id)
        options = Options(
            self.access, self.budget, self.scope, self.on_refusal, self.ignore_estimate, self.reuse_unchanged
        )
        command, env = str(self.bash_command), self.get_env(context)
        with (
            task.running(options, runs_client=True),
            gated_command(task, self.conn_id, parameters, options, command, env, self.warehouse) as gated,
            overriding(self, get_env=lambda _: gated),
        ):
            mask_secret(gated["SNOWFLAKE_PASSWORD"])
            return super().execute(context)
