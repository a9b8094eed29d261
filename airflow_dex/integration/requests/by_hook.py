"""Gates a request that a task sends with the stock SQL API hook, and then follows by itself."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from airflow_dex.integration.requests.hook import GatedSqlApiHook
from airflow_dex.integration.requests.statements import Adopted
from airflow_dex.integration.task.options import WRITE
from airflow_dex.integration.task.running import RunningTask


def execute_query(
    task: RunningTask,
    hook: Any,
    sql: str,
    statement_count: int,
    query_tag: str = "",
    bindings: dict[str, Any] | None = None,
    timeout: int | None = None,
) -> list[str]:
    """Return as soon as Snowflake has the request, as the stock method does. The watchdog sees it to its end."""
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
