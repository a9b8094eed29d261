"""Operators for work that runs inside Snowflake. Their charges are approximate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.providers.common.compat.sdk import conf
from airflow.sdk import BaseOperator

from airflow_dex.integration.requests import deferring
from airflow_dex.integration.task.options import OnRefusal, Options, Written, check_early

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.integration.requests.task import RequestTask


class _InsideOperator(deferring.Deferring, BaseOperator):
    """The arguments that all operators for work inside Snowflake share.

    :param snowflake_conn_id: The Airflow connection to Snowflake. Templated.
    :param role: The role to use in place of the connection's.
    :param budget: The most statement time for one try: seconds, "15m", "2 credits" or "$5". By default,
        ``budget.ceiling``. Templated.
    :param on_refusal: If the task does not fit its budgets: "fail", "skip", "ask" for an approval, or "wait"
        for room. By default, the policy's ``budget.on_refusal``.
    :param deferrable: Wait in the triggerer, and free the worker.
    :param poll_interval: The longest wait between two polls, in seconds.
    :param cancel_on_kill: Cancel the work in Snowflake if the task is killed.
    """

    template_fields: Sequence[str] = ("snowflake_conn_id", "budget")
    task_class: ClassVar[str]

    def __init__(
        self,
        *,
        snowflake_conn_id: str = "snowflake_default",
        role: str | None = None,
        budget: Written = None,
        on_refusal: OnRefusal = None,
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
        return deferring.run(self.request_task(context), deferrable=self.deferrable)

    def request_task(self, context: Context) -> RequestTask:
        from airflow_dex.integration.requests import inside
        from airflow_dex.integration.requests.hook import GatedSqlApiHook

        hook = GatedSqlApiHook(self.snowflake_conn_id, role=self.role)
        options = Options("write", self.budget, on_refusal=self.on_refusal)
        task: RequestTask = getattr(inside, self.task_class)(self, context, hook, options)
        return task


class DexExecuteTaskOperator(_InsideOperator):
    """Runs a Snowflake task or task graph to its end, finalizer included, if its own timeouts fit the budget.

    :param root_task: The name of the task, or of the graph's root. Templated.
    """

    template_fields: Sequence[str] = (*_InsideOperator.template_fields, "root_task")
    task_class = "ExecuteTask"

    def __init__(self, *, root_task: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.root_task = root_task


class DexRefreshDynamicTableOperator(_InsideOperator):
    """Refreshes a dynamic table and those upstream, if their warehouses' timeouts fit the budget.

    :param table: The dynamic table's name. Templated.
    """

    template_fields: Sequence[str] = (*_InsideOperator.template_fields, "table")
    task_class = "RefreshDynamicTable"

    def __init__(self, *, table: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.table = table


class DexExecuteDbtProjectOperator(_InsideOperator):
    """Runs EXECUTE DBT PROJECT. These four arguments are templated.

    :param project: The name of the dbt project object.
    :param profile_warehouse: The warehouse that the project's profile names, which Snowflake does not show.
    :param dbt_args: The dbt command and its flags, such as "build --select orders".
    :param warehouse: The warehouse for the statement itself. By default, ``profile_warehouse``.
    """

    template_fields: Sequence[str] = (
        *_InsideOperator.template_fields, "project", "dbt_args", "profile_warehouse", "warehouse",
    )  # fmt: skip
    task_class = "ExecuteDbtProject"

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
