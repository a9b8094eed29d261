"""Gates the stock SQL API operator, whose requests use no connection of the hook's."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from airflow_dex.gate_all import reach, running
from airflow_dex.gate_all.hook import replace
from airflow_dex.runtime import kinds


def gate(context: Any) -> None:
    from airflow_dex.gate_all.connecting import can_follow
    from airflow_dex.operators.sql_api import adopt
    from airflow_dex.runtime.task import job_of
    from airflow_dex.sql_api.errand import is_under_way

    ti = context["ti"]
    # A deferral has to end in the hands that began it.
    resumes_in = getattr(ti._ti_context_from_server, "next_method", None)
    ours = resumes_in == "dex_complete" or (resumes_in == "__fail__" and is_under_way(context))
    if ours or (not resumes_in and can_follow(job_of(ti.task, context), ti.task.snowflake_conn_id)):
        adopt(ti.task)


def patch(module: ModuleType) -> None:
    replace(module.SnowflakeSqlApiHook, "execute_query", _execute_query)


def _execute_query(stock: Callable[..., Any], hook: Any, *args: Any, **kwargs: Any) -> Any:
    if "airflow_dex" not in kinds.lineage(hook):
        running.say_ungated(reach.SQL_API_HOOK)
    return stock(hook, *args, **kwargs)
