"""Gates a stock SQL API operator that its DAG's author did not."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_dex.integration import lineage
from airflow_dex.integration.requests import deferring
from airflow_dex.integration.requests.hook import hook_of
from airflow_dex.integration.task import callbacks
from airflow_dex.integration.task.options import Options

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.integration.requests.task import RequestTask


def adopt(operator: Any) -> None:
    """Make a stock operator behave as ours with write access, on the warehouse that it would have used.

    Call it when the task runs and before `execute`, as from a pre-execute hook, and so again when it resumes.
    """
    if hasattr(operator, "dex_complete"):
        return

    def task(context: Context) -> RequestTask:
        from airflow_dex.integration.requests.statements import Adopted

        operator._hook = hook_of(operator)
        return Adopted(operator, context, operator._hook, Options("write"))

    def give_up(context: Context, state: str) -> None:
        if isinstance(context.get("exception"), deferring.DEFERRAL_FAILED):
            task(context).give_up()

    # Airflow has already looked `execute` up by then. Unless it defers, that only calls `execute_resumable`.
    deferrable, operator.deferrable = operator.deferrable, False
    run = partial(deferring.run, deferrable=deferrable, durable=operator.durable)
    operator.execute_resumable = lambda context: run(task(context))
    operator.dex_complete = lambda context, event: task(context).resume(event)
    operator.get_openlineage_facets_on_start = partial(lineage.facets_on_start, operator)
    callbacks.add(operator, give_up, ("failed", "up_for_retry"), first=True)
