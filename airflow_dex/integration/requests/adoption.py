"""Gates the stock SQL API operator and the stock SQL API hook, under gate_all."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from airflow.providers.snowflake.operators.snowflake import SnowflakeSqlApiOperator

from airflow_dex.integration import lineage, version_compat
from airflow_dex.integration.requests import deferring
from airflow_dex.integration.requests.hook import GatedSqlApiHook, hook_of
from airflow_dex.integration.requests.statements import Adopted
from airflow_dex.integration.requests.task import RequestTask, is_under_way
from airflow_dex.integration.task import callbacks
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import account_of
from airflow_dex.integration.task.options import WRITE
from airflow_dex.integration.task.running import RunningTask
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
        start_gate_if_observing(gate_context, conn_id)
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


def execute_query(
    task: RunningTask,
    hook: Any,
    sql: str,
    statement_count: int,
    query_tag: str = "",
    bindings: dict[str, Any] | None = None,
    timeout: int | None = None,
) -> list[str]:
    """Send a stock hook's request and return at once, as the stock method does. The watchdog follows it to its end."""
    gated: Any = GatedSqlApiHook(hook.snowflake_conn_id)
    vars(gated).update(vars(hook), http_request_kwargs=gated.http_request_kwargs | hook.http_request_kwargs)
    # A subclass may have its own credential.
    vars(gated).update(get_headers=hook.get_headers, _get_conn_params=hook._get_conn_params)
    arguments = {"sql": sql, "statement_count": statement_count, "bindings": bindings, "timeout": timeout}
    operator = SimpleNamespace(**arguments, poll_interval=1.0, cancel_on_kill=True)
    request = Adopted(operator, task.context, gated, WRITE)
    request.tag, request.cancels_when_observing, task.has_clients = query_tag, False, True
    hook.query_ids = request.send_unattended()
    return list(hook.query_ids)


def start_gate_if_observing(gate_context: GateContext, conn_id: str) -> None:
    """In observe mode, raise now if the gate cannot start, while the stock code can still run in its place."""
    if gate_context.observes(conn_id):
        gate_context.rules(account_of(gate_context, conn_id), WRITE)


# On the class, so that a subclass's own `execute` still runs around it.
wrap(
    SnowflakeSqlApiOperator,
    "execute",
    lambda stock, operator, context, **_: operator._dex_execute(context),
    when=lambda operator, *_: hasattr(operator, "_dex_execute"),
)
