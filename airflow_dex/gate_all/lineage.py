"""Keeps OpenLineage from reading Snowflake's INFORMATION_SCHEMA, which it does from a fork of the task."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature
from types import ModuleType
from typing import Any

from airflow_dex.gate_all.hook import replace


def patch(module: ModuleType) -> None:
    replace(module.SQLParser, "generate_openlineage_metadata_from_sql", _from_the_sql_alone)


def _from_the_sql_alone(stock: Callable[..., Any], parser: Any, *args: Any, **kwargs: Any) -> Any:
    arguments = signature(stock).bind(parser, *args, **kwargs).arguments
    if arguments["database_info"].scheme == "snowflake":
        arguments["use_connection"] = False
    return stock(**arguments)
