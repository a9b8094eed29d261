"""The table functions of INFORMATION_SCHEMA. They take named arguments only."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.history import QUERIES, query_history
from airflow_dex.sandbox.privileges import Access
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.tasks import history

#: The header, the rows and the default RESULT_LIMIT.
_FUNCTIONS: dict[str, tuple[str, Callable[..., list[dict[str, Any]]], int]] = {
    "QUERY_HISTORY": (QUERIES, query_history, 100),
    "TASK_HISTORY": (history.TASKS, history.task_history, 100),
    "CURRENT_TASK_GRAPHS": (history.CURRENT, history.current_task_graphs, 1000),
    "COMPLETE_TASK_GRAPHS": (history.COMPLETE, history.complete_task_graphs, 1000),
}


def call(account: Account, access: Access, name: str, arguments: dict[str, Any]) -> Result:
    if name not in _FUNCTIONS:
        raise errors.not_modelled(f"the table function {name}")
    header, rows, limit = _FUNCTIONS[name]
    limit = arguments.pop("result_limit", limit)
    if limit not in range(1, 10_001):
        raise errors.invalid_value(limit, "RESULT_LIMIT")
    if unknown := arguments.keys() - inspect.signature(rows).parameters:
        raise errors.not_modelled(f"the argument {min(unknown).upper()} of {name}")
    values = {key: _plain(value) for key, value in arguments.items()}
    with account.changed:
        if "TASK" in name:
            found = [row for row in rows(account.graph_runs, **values) if history.is_visible(row, access)]
        else:
            found = [row for row in rows(account, **values) if _is_visible_query(row, access)]
    return Result.of(header, found[:limit])


def _is_visible_query(row: dict[str, Any], access: Access) -> bool:
    """The user's own, and any on a warehouse that the role monitors or operates."""
    is_own = access.session and access.session.user == row["user_name"]
    warehouse = row["warehouse_name"] or ""
    return bool(is_own) or any(access.may(each, "WAREHOUSE", warehouse) for each in ("MONITOR", "OPERATE"))


def _plain(value: Any) -> Any:
    return value.replace(tzinfo=value.tzinfo or UTC).timestamp() if isinstance(value, datetime) else value
