"""Gates the stock SQL API operator, whose requests use no connection of the hook's."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from airflow_dex.integration.gate_all import checking, reach, refusing, running
from airflow_dex.integration.gate_all.hook import replace
from airflow_dex.integration.task import kinds


def gate(context: Any) -> None:
    if not checking.can_gate(context["ti"].task.snowflake_conn_id, *checking.SQL_API):
        return
    from airflow_dex.integration.gate_all.connecting import can_follow
    from airflow_dex.integration.requests.adoption import adopt
    from airflow_dex.integration.requests.task import is_under_way
    from airflow_dex.integration.task.task_context import gate_context_of

    ti = context["ti"]
    # Resume with our handler only if we deferred the task.
    resumes_in = getattr(ti._ti_context_from_server, "next_method", None)
    ours = resumes_in == "dex_complete" or (resumes_in == "__fail__" and is_under_way(context))
    if ours or (not resumes_in and can_follow(gate_context_of(ti.task, context), ti.task.snowflake_conn_id)):
        adopt(ti.task)


def patch(module: ModuleType) -> None:
    replace(module, "SnowflakeSqlApiHook", "execute_query", _execute_query)


def _execute_query(stock: Callable[..., Any], hook: Any, *args: Any, **kwargs: Any) -> Any:
    if "airflow_dex" not in kinds.lineage(hook):
        running.say_ungated(reach.SQL_API_HOOK)
        refusing.refuse_if_wanted(reach.SQL_API_HOOK, hook.snowflake_conn_id)
    return stock(hook, *args, **kwargs)
