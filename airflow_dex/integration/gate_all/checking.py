"""Refuses a stock task's Snowflake work when a name that its gating relies on is gone.

A patch that waits for a renamed module is never installed, so the check cannot live in that patch. It lives
where every hook has to come for its credential.
"""

from __future__ import annotations

import re
from functools import cache, wraps
from typing import Any

from airflow_dex.integration import patches
from airflow_dex.integration.gate_all import running
from airflow_dex.integration.patches import Group

_ANY_TASK: tuple[Group, ...] = ("task start", "task context", "hook")
HOOK: tuple[Group, ...] = (*_ANY_TASK, "stock hook", "connector")
SQL_API: tuple[Group, ...] = (*HOOK, "SQL API", "stock SQL API")
COSMOS: tuple[Group, ...] = ("Cosmos", "Cosmos on the worker")


def can_gate(conn_id: str, *groups: Group) -> bool:
    """Raises the refusal if a name is gone. In observe mode it warns, and the caller goes on without the gate."""
    if refusal := patches.missing(*groups):
        from airflow_dex.integration.gate_all.current import refuse_or_spare

        refuse_or_spare(refusal, conn_id)
    return not refusal


def can_gate_dbt(task: Any) -> bool:
    """Imports nothing of ours that needs Cosmos. A task that is not known to use Snowflake is never refused."""
    mapping = getattr(getattr(task, "profile_config", None), "profile_mapping", None)
    if mapping and mapping.dbt_profile_type == "snowflake":
        return can_gate(mapping.conn_id, *_ANY_TASK, *COSMOS)
    refusal = patches.missing(*COSMOS)
    if refusal and not mapping:
        running.say_ungated(refusal.message.removesuffix("."))
    return not refusal


@cache
def check_at_each_credential() -> None:
    from airflow.providers.common.compat.sdk import BaseHook

    stock = BaseHook.get_connection.__func__  # type: ignore[attr-defined]

    @wraps(stock)
    def get_connection(kind: type, conn_id: str, *args: Any, **kwargs: Any) -> Any:
        connection = stock(kind, conn_id, *args, **kwargs)
        if (groups := _groups(kind, connection)) and running.context():
            can_gate(conn_id, *groups)
        return connection

    BaseHook.get_connection = classmethod(get_connection)  # type: ignore[assignment, method-assign]


def _groups(kind: type, connection: Any) -> tuple[Group, ...]:
    """Goes by the connection type, which users have stored and so a provider cannot rename."""
    if getattr(kind, "conn_type", None) != "snowflake":
        return ("task start",) if connection.conn_type == "snowflake" else ()
    names = [f"{base.__module__}.{base.__name__}" for base in kind.__mro__]
    if any(name.startswith("airflow_dex.") for name in names):
        return ()
    return SQL_API if any(re.search("sql_?api", name, re.IGNORECASE) for name in names) else HOOK
