"""Sends the stock SnowflakeHook's connections through the gate. Every stock SQL operator uses that hook."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.client.dbt_airflow_dex.wrap import wrap
from airflow_dex.integration import lineage
from airflow_dex.integration.gate_all import checking, reach, running


def patch(module: ModuleType) -> None:
    methods: dict[str, Callable[..., Any]] = {
        "get_conn": _get_conn,
        "get_sqlalchemy_engine": _get_engine,
        "get_df": _get_df,
        "get_uri": _get_uri,
        "get_snowpark_session": _get_snowpark_session,
        "get_openlineage_database_specific_lineage": _get_lineage,
    }
    for name, gated in methods.items():
        replace(module, "SnowflakeHook", name, gated)


def replace(module: ModuleType, kind: str, name: str, gated: Callable[..., Any]) -> None:
    """Within a task and with gate_all on, `gated` is called instead.

    A name that is gone must not break the module's import. `checking` refuses the work that would need it.
    """
    if hasattr(owner := getattr(module, kind, None), name):
        wrap(owner, name, gated, lambda *_: running.context() is not None)


def _get_conn(stock: Callable[..., Any], hook: Any) -> Any:
    if not checking.can_gate(hook.get_conn_id(), *checking.HOOK):
        return stock(hook)
    from airflow_dex.integration.gate_all.connecting import connect

    return connect(hook) or stock(hook)


def _get_engine(stock: Callable[..., Any], hook: Any, *args: Any, **kwargs: Any) -> Any:
    """The stock engine with its URL, pool and arguments. Only the login is ours."""
    if not checking.can_gate(hook.get_conn_id(), *checking.HOOK):
        return stock(hook, *args, **kwargs)
    from sqlalchemy import event

    from airflow_dex.integration.gate_all.connecting import connect

    engine = stock(hook, *args, **kwargs)
    event.listen(engine, "do_connect", lambda _dialect, _record, _args, arguments: connect(hook, arguments))
    return engine


def _get_df(stock: Callable[..., Any], hook: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return stock(hook, *args, **kwargs)
    except Exception as error:
        # Wrapped in pandas's own error, a final refusal would be retried.
        raise error.__cause__ if isinstance(error.__cause__, DexRefusal) else error  # noqa: B904


def _get_uri(stock: Callable[..., str], hook: Any) -> str:
    # Airflow's own callers want only the dialect or the host.
    if not sys._getframe(2).f_globals["__name__"].startswith(("airflow.providers.", "airflow_dex.")):
        running.say_ungated(reach.OWN_LOGIN)
    return stock(hook)


def _get_snowpark_session(stock: Callable[..., Any], hook: Any) -> Any:
    running.say_ungated(reach.SNOWPARK)
    return stock(hook)


def _get_lineage(stock: Callable[..., Any], hook: Any, task_instance: Any) -> None:
    """The stock method reads the query history, which would wake the warehouse after the task."""
    lineage.emit_query_events(hook, task_instance)
