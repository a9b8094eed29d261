"""The table functions of INFORMATION_SCHEMA, and INFER_SCHEMA for Parquet files. All take named arguments only."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.data import parquet_files
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.history import QUERIES, query_history
from airflow_dex.sandbox.privileges import Access
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql import locations
from airflow_dex.sandbox.sql.reader import parse_path
from airflow_dex.sandbox.tasks import history

#: The header, the rows and the default RESULT_LIMIT.
_FUNCTIONS: dict[str, tuple[str, Callable[..., list[dict[str, Any]]], int]] = {
    "QUERY_HISTORY": (QUERIES, query_history, 100),
    "TASK_HISTORY": (history.TASKS, history.task_history, 100),
    "CURRENT_TASK_GRAPHS": (history.CURRENT, history.current_task_graphs, 1000),
    "COMPLETE_TASK_GRAPHS": (history.COMPLETE, history.complete_task_graphs, 1000),
}
_INFERRED = "column_name, type, nullable:bool, expression, filenames, order_id:int"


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
    """Whether a query is the user's own, or ran on a warehouse that the role monitors or operates."""
    is_own = access.session and access.session.user == row["user_name"]
    warehouse = row["warehouse_name"] or ""
    return bool(is_own) or any(access.may(each, "WAREHOUSE", warehouse) for each in ("MONITOR", "OPERATE"))


def _plain(value: Any) -> Any:
    return value.replace(tzinfo=value.tzinfo or UTC).timestamp() if isinstance(value, datetime) else value


def infer_schema(run: Execution, arguments: dict[str, Any]) -> Result:
    if arguments.keys() != {"location", "file_format"}:
        raise errors.not_modelled("INFER_SCHEMA with other arguments than LOCATION and FILE_FORMAT")
    stage, prefix = locations.location(run, arguments["location"])
    if not locations.is_parquet(locations.file_format(run, parse_path(arguments["file_format"]))):
        raise errors.not_modelled("INFER_SCHEMA of formats other than Parquet")
    rows: dict[str, dict[str, Any]] = {}
    for name, file in stage.files(prefix).items():
        for field in parquet_files.read(name, file.content).schema:
            if field.name in rows:
                rows[field.name]["filenames"] += f", {file.path}"
                continue
            kind = parquet_files.snowflake_type(field.type)
            rows[field.name] = {
                "column_name": field.name,
                "type": kind,
                "nullable": field.nullable,
                "expression": f"$1:{field.name}::{kind}",
                "filenames": file.path,
                "order_id": len(rows),
            }
    return Result.of(_INFERRED, rows.values())
