"""What the operators that explore and watch the data have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_dex.runtime.options import OnRefusal, Options, Written, check_early

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.explore.explorer import Explorer


class ExploringOperator(BaseOperator):
    """Returns what its subcommand prints with --json. `scope` narrows the policy's `databases`."""

    template_fields: Sequence[str] = ("conn_id", "scope")

    def __init__(
        self, *, conn_id: str = "snowflake_default", scope: str | Sequence[str] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id, self.scope = conn_id, scope

    def execute(self, context: Context) -> dict[str, Any]:
        from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

        from airflow_dex.explore.explorer import Explorer
        from airflow_dex.runtime.logins import parameters_of
        from airflow_dex.runtime.task import job_of

        job, options = job_of(self, context), self.options()
        with job.running(options):
            parameters = parameters_of(SnowflakeHook(snowflake_conn_id=self.conn_id))
            return self.explore(Explorer(job, self.conn_id, parameters, options), context)

    def options(self) -> Options:
        return Options(scope=self.scope)

    def explore(self, explorer: Explorer, context: Context) -> dict[str, Any]:
        raise NotImplementedError


class SpendingOperator(ExploringOperator):
    """Takes `budget`, `on_refusal` and `ignore_estimate` as the SQL operator does."""

    template_fields: Sequence[str] = (*ExploringOperator.template_fields, "budget")

    def __init__(
        self,
        *,
        budget: Written = None,
        on_refusal: OnRefusal = "fail",
        ignore_estimate: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.budget, self.on_refusal, self.ignore_estimate = budget, on_refusal, ignore_estimate
        check_early(budget, on_refusal=on_refusal)

    def options(self) -> Options:
        return Options("read", self.budget, self.scope, self.on_refusal, self.ignore_estimate)
