"""What the operators that can hand their reservation to a trigger have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import TaskDeferralError, TaskDeferralTimeout

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.sql_api.errand import Errand
    from airflow_dex.triggers.sql_api import DexSqlApiTrigger

DEFERRAL_FAILED = (TaskDeferralError, TaskDeferralTimeout)


class Deferring:
    """A mixin. It goes before the operator among the bases."""

    def errand(self, context: Context) -> Errand:
        raise NotImplementedError

    def dex_complete(self, context: Context, event: dict[str, str]) -> Any:
        return self.errand(context).resume(event)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)  # type: ignore[misc]
        except DEFERRAL_FAILED:
            self.errand(context).give_up()
            raise


def run(errand: Errand, trigger: type[DexSqlApiTrigger] | None, *, durable: bool = True) -> Any:
    """With no trigger, the worker waits."""
    operator = errand.operator
    if trigger is None:
        return errand.run(None, reconnect=durable)

    def defer(ticket: str) -> None:
        operator.defer(
            trigger=trigger(ticket), method_name="dex_complete", timeout=operator.execution_timeout
        )

    return errand.run(defer, reconnect=False)
