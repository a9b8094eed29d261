"""The stock SQL operator, on a budget."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

from airflow_dex.runtime.options import OnRefusal, Options, Written, check_early

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.guard import Access
    from airflow_dex.hooks.snowflake import DexSnowflakeHook


class DexSQLExecuteQueryOperator(SQLExecuteQueryOperator):
    """Takes the stock operator's arguments, and those of `Options`. `budget` and `scope` are templated."""

    template_fields: Sequence[str] = (*SQLExecuteQueryOperator.template_fields, "budget", "scope")

    def __init__(
        self,
        *,
        conn_id: str = "snowflake_default",
        access: Access | None = None,
        budget: Written = None,
        scope: str | Sequence[str] | None = None,
        on_refusal: OnRefusal = "fail",
        ignore_estimate: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(conn_id=conn_id, **kwargs)
        self.access, self.budget, self.scope = access, budget, scope
        self.on_refusal, self.ignore_estimate = on_refusal, ignore_estimate
        check_early(budget, access=access, on_refusal=on_refusal)

    def get_hook(self, conn_id: str, hook_params: dict[str, Any] | None = None) -> DexSnowflakeHook:  # type: ignore[override]
        from airflow_dex.hooks.snowflake import DexSnowflakeHook

        options = Options(self.access, self.budget, self.scope, self.on_refusal, self.ignore_estimate)
        return DexSnowflakeHook(**{**(hook_params or {}), "snowflake_conn_id": conn_id, **vars(options)})

    def execute(self, context: Context) -> Any:
        from airflow_dex.runtime.task import job_of

        job = job_of(self, context)
        with job.running(Options(on_refusal=self.on_refusal)):
            self._hook.job = job
            return super().execute(context)

    def get_openlineage_facets_on_start(self) -> Any:
        """Lineage from the SQL alone. The stock operator also reads INFORMATION_SCHEMA, which wakes a warehouse."""
        from airflow.providers.openlineage.sqlparser import get_openlineage_facets_with_sql

        return get_openlineage_facets_with_sql(
            self._hook, self.sql, str(self.conn_id), self.database, use_connection=False
        )
