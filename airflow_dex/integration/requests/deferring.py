"""The shared code of the operators that can hand their reservation to a trigger."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow_dex.integration.version_compat import deferral_errors

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.integration.requests.task import RequestTask

DEFERRAL_FAILED = deferral_errors()


class Deferring:
    """A mixin that resumes a deferred request. List it before the operator among the bases."""

    def request_task(self, context: Context) -> RequestTask:
        raise NotImplementedError

    def dex_complete(self, context: Context, event: dict[str, str]) -> Any:
        return self.request_task(context).resume(event)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)  # type: ignore[misc]
        except DEFERRAL_FAILED:
            self.request_task(context).give_up()
            raise


def run(task: RequestTask, *, deferrable: bool, durable: bool = True) -> Any:
    if not deferrable:
        return task.run(None, reconnect=durable)
    from airflow_dex.integration.requests.trigger import DexSqlApiTrigger

    def defer(request: str) -> None:
        timeout = task.operator.execution_timeout
        task.operator.defer(trigger=DexSqlApiTrigger(request), method_name="dex_complete", timeout=timeout)

    return task.run(defer, reconnect=False)
