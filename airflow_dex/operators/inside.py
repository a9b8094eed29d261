"""Operators for work that runs inside Snowflake. Their charges are approximate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseOperator
from airflow.sdk.configuration import conf

from airflow_dex.operators import deferring
from airflow_dex.runtime.options import OnRefusal, Options, Written, check_early

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.sql_api.errand import Errand


class _InsideOperator(deferring.Deferring, BaseOperator):
    template_fields: Sequence[str] = ("snowflake_conn_id", "budget")
    errand_name: ClassVar[str]

    def __init__(
        self,
        *,
        snowflake_conn_id: str = "snowflake_default",
        role: str | None = None,
        budget: Written = None,
        on_refusal: OnRefusal = "fail",
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        poll_interval: float = 5,
        cancel_on_kill: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.snowflake_conn_id, self.role = snowflake_conn_id, role
        self.budget, self.on_refusal = budget, on_refusal
        self.deferrable, self.poll_interval, self.cancel_on_kill = deferrable, poll_interval, cancel_on_kill
        check_early(budget, on_refusal=on_refusal)

    def execute(self, context: Context) -> Any:
        from airflow_dex.triggers.inside import DexInsideTrigger

        return deferring.run(self.errand(context), DexInsideTrigger if self.deferrable else None)

    def errand(self, context: Context) -> Errand:
        from airflow_dex.hooks.sql_api import SqlApiHook
        from airflow_dex.inside import errands

        hook = SqlApiHook(self.snowflake_conn_id, role=self.role)
        options = Options("write", self.budget, on_refusal=self.on_refusal)
        return getattr(errands, self.errand_name)(self, context, hook, options)


class DexExecuteTaskOperator(_InsideOperator):
    """Runs a task or a task graph to its end, finalizer included, if its own timeouts fit the budget."""

    template_fields: Sequence[str] = (*_InsideOperator.template_fields, "root_task")
    errand_name = "ExecuteTask"

    def __init__(self, *, root_task: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.root_task = root_task


class DexRefreshDynamicTableOperator(_InsideOperator):
    """Refreshes a dynamic table and those upstream, if their warehouses' timeouts fit the budget."""

    template_fields: Sequence[str] = (*_InsideOperator.template_fields, "table")
    errand_name = "RefreshDynamicTable"

    def __init__(self, *, table: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.table = table


class DexExecuteDbtProjectOperator(_InsideOperator):
    """Runs EXECUTE DBT PROJECT.

    Snowflake does not show which warehouse the project's profile names, so `profile_warehouse` must say.
    The statement itself runs there too, unless `warehouse` names another.
    """

    template_fields: Sequence[str] = (
        *_InsideOperator.template_fields, "project", "dbt_args", "profile_warehouse", "warehouse",
    )  # fmt: skip
    errand_name = "ExecuteDbtProject"

    def __init__(
        self,
        *,
        project: str,
        profile_warehouse: str,
        dbt_args: str = "",
        warehouse: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.project, self.dbt_args = project, dbt_args
        self.profile_warehouse, self.warehouse = profile_warehouse, warehouse
