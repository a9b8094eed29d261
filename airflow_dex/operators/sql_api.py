"""The stock SQL API operator, on a budget."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from airflow.providers.snowflake.operators.snowflake import SnowflakeSqlApiOperator

from airflow_dex.hooks.sql_api import SqlApiHook
from airflow_dex.operators import deferring
from airflow_dex.operators.sql import DexSQLExecuteQueryOperator
from airflow_dex.runtime.options import OnRefusal, Options, Written, check_early

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.guard import Access
    from airflow_dex.sql_api.errand import Errand


class DexSnowflakeSqlApiOperator(deferring.Deferring, SnowflakeSqlApiOperator):
    """Takes the stock operator's arguments, and those of `Options`. `budget` and `scope` are templated."""

    template_fields: Sequence[str] = (*SnowflakeSqlApiOperator.template_fields, "budget", "scope")
    get_openlineage_facets_on_start = DexSQLExecuteQueryOperator.get_openlineage_facets_on_start

    def __init__(
        self,
        *,
        access: Access | None = None,
        budget: Written = None,
        scope: str | Sequence[str] | None = None,
        on_refusal: OnRefusal = "fail",
        ignore_estimate: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.access, self.budget, self.scope = access, budget, scope
        self.on_refusal, self.ignore_estimate = on_refusal, ignore_estimate
        check_early(budget, access=access, on_refusal=on_refusal)

    @cached_property
    def _hook(self) -> SqlApiHook:
        return _hook_of(self)

    def execute(self, context: Context) -> Any:
        return _run(self.errand(context), self.deferrable)

    def errand(self, context: Context) -> Errand:
        from airflow_dex.sql_api.statements import Statements

        options = Options(self.access, self.budget, self.scope, self.on_refusal, self.ignore_estimate)
        return Statements(self, context, self._hook, options)


def adopt(operator: Any) -> None:
    """Make a stock operator behave as ours with write access, on the warehouse that it would have used.

    Call it when the task runs and before `execute`, as from a pre-execute hook, and so again when it resumes.
    """
    if hasattr(operator, "dex_complete"):
        return

    def errand(context: Context) -> Errand:
        from airflow_dex.sql_api.statements import Adopted

        operator._hook = _hook_of(operator)
        return Adopted(operator, context, operator._hook, Options("write"))

    def give_up(context: Context) -> None:
        if isinstance(context.get("exception"), deferring.DEFERRAL_FAILED):
            errand(context).give_up()

    # Airflow has already looked `execute` up by then. Unless it defers, that only calls `execute_resumable`.
    deferrable, operator.deferrable = operator.deferrable, False
    operator.execute_resumable = lambda context: _run(errand(context), deferrable)
    operator.dex_complete = lambda context, event: errand(context).resume(event)
    operator.get_openlineage_facets_on_start = partial(
        DexSQLExecuteQueryOperator.get_openlineage_facets_on_start, operator
    )
    for kind in ("on_failure_callback", "on_retry_callback"):
        setattr(operator, kind, [give_up, *getattr(operator, kind)])


def _hook_of(operator: Any) -> SqlApiHook:
    lifetimes = (operator.token_life_time, operator.token_renewal_delta)
    return SqlApiHook(
        operator.snowflake_conn_id, *lifetimes, operator.snowflake_api_retry_args, **operator.hook_params
    )


def _run(errand: Errand, deferrable: bool) -> Any:
    from airflow_dex.triggers.sql_api import DexSqlApiTrigger

    return deferring.run(errand, DexSqlApiTrigger if deferrable else None, durable=errand.operator.durable)
