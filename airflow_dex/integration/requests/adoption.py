"""Gates a stock SQL API operator that its DAG's author did not."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from airflow.providers.snowflake.operators.snowflake import SnowflakeSqlApiOperator

from airflow_dex.integration import lineage, version_compat
from airflow_dex.integration.requests import deferring
from airflow_dex.integration.requests.hook import hook_of
from airflow_dex.integration.requests.statements import Adopted
from airflow_dex.integration.requests.task import RequestTask, is_under_way
from airflow_dex.integration.task import callbacks
from airflow_dex.integration.task.logins import account_of
from airflow_dex.integration.task.options import WRITE
from airflow_dex.integration.task.task_context import gate_context_of
from airflow_dex.integration.wrap import wrap

if TYPE_CHECKING:
    from airflow.sdk import Context


def adopt_running(context: Context) -> None:
    """Adopt the running task, unless the stock operator deferred it or observe mode cannot start the gate."""
    ti: Any = context["ti"]
    gate_context, conn_id = gate_context_of(ti.task, context), ti.task.snowflake_conn_id
    if resumes_in := getattr(ti._ti_context_from_server, "next_method", None):
        if resumes_in == "dex_complete" or (resumes_in == "__fail__" and is_under_way(context)):
            adopt(ti.task)
        return
    with gate_context.ignore_errors_if_observing(conn_id):
        if gate_context.observes(conn_id):
            gate_context.rules(account_of(gate_context, conn_id), WRITE)
        adopt(ti.task)


def adopt(operator: Any) -> None:
    """Make a stock operator behave as ours with write access, on the warehouse that it would have used.

    Call it when the task runs and before `execute`, as from a pre-execute hook, and so again when it resumes.
    """
    if hasattr(operator, "dex_complete"):
        return
    for name, value in version_compat.SQL_API_OPERATOR_DEFAULTS.items():
        setattr(operator, name, getattr(operator, name, value))

    def task(context: Context) -> RequestTask:
        operator._hook = hook_of(operator)
        adopted = Adopted(operator, context, operator._hook, WRITE)
        adopted.cancels_when_observing = version_compat.STOCK_TRIGGER_CANCELS or not operator.deferrable
        return adopted

    def execute(context: Context) -> Any:
        return deferring.run(task(context), deferrable=operator.deferrable, durable=operator.durable)

    def give_up(context: Context, state: str) -> None:
        if isinstance(context.get("exception"), deferring.DEFERRAL_FAILED):
            task(context).give_up()

    # In newer providers, a subclass can call `execute_resumable` in place of the stock `execute`.
    operator._dex_execute = operator.execute_resumable = execute
    operator.dex_complete = lambda context, event: task(context).resume(event)
    operator.get_openlineage_facets_on_start = partial(lineage.facets_on_start, operator)
    callbacks.add(operator, give_up, ("failed", "up_for_retry"), first=True)


# On the class, so that a subclass's own `execute` still runs around it.
wrap(
    SnowflakeSqlApiOperator,
    "execute",
    lambda stock, operator, context, **_: operator._dex_execute(context),
    when=lambda operator, *_: hasattr(operator, "_dex_execute"),
)
