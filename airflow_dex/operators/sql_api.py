"""The stock SQL API operator, on a budget."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow.providers.snowflake.operators.snowflake import SnowflakeSqlApiOperator

from airflow_dex.integration import lineage
from airflow_dex.integration.requests import deferring
from airflow_dex.integration.requests.hook import GatedSqlApiHook, hook_of
from airflow_dex.integration.task.options import OnRefusal, Options, Written, check_early

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.guard import Access
    from airflow_dex.integration.requests.task import RequestTask


class DexSnowflakeSqlApiOperator(deferring.Deferring, SnowflakeSqlApiOperator):
    """SnowflakeSqlApiOperator on a budget. It takes the stock arguments too.

    :param access: "read" or "write". By default, the policy's ``snowflake.default_access``.
    :param budget: The most statement time for one try: seconds, "15m", "2 credits" or "$5". By default,
        ``budget.ceiling``. Templated.
    :param scope: Databases or schemas that narrow the policy's ``snowflake.databases``. Templated.
    :param on_refusal: If the task does not fit its budgets: "fail", "skip", "ask" for an approval, or "wait"
        for room. By default, the policy's ``budget.on_refusal``.
    :param ignore_estimate: Run up to the budget even if the estimate does not fit.
    :param timeout: Seconds after which the request is stopped, if that is sooner than its budget says.
    :param durable: Unless the task defers, a retry reconnects to an earlier try's request.
    :param cancel_on_kill: Cancel the request if the task is killed.
    """

    template_fields: Sequence[str] = (*SnowflakeSqlApiOperator.template_fields, "budget", "scope")

    def __init__(
        self,
        *,
        access: Access | None = None,
        budget: Written = None,
        scope: str | Sequence[str] | None = None,
        on_refusal: OnRefusal = None,
        ignore_estimate: bool = False,
        timeout: int | None = None,
        durable: bool | None = True,
        cancel_on_kill: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # Older providers lack these three, so they are not passed on.
        self.timeout, self.durable, self.cancel_on_kill = timeout, durable is not False, cancel_on_kill
        self.access, self.budget, self.scope = access, budget, scope
        self.on_refusal, self.ignore_estimate = on_refusal, ignore_estimate
        check_early(budget, access=access, on_refusal=on_refusal)

    @cached_property
    def _hook(self) -> GatedSqlApiHook:
        return hook_of(self)

    def execute(self, context: Context) -> Any:
        return deferring.run(self.request_task(context), deferrable=self.deferrable, durable=self.durable)

    def request_task(self, context: Context) -> RequestTask:
        from airflow_dex.integration.requests.statements import Statements

        options = Options(self.access, self.budget, self.scope, self.on_refusal, self.ignore_estimate)
        return Statements(self, context, self._hook, options)

    def get_openlineage_facets_on_start(self) -> Any:
        return lineage.facets_on_start(self)
