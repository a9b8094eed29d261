"""Keeps OpenLineage from reading Snowflake's INFORMATION_SCHEMA, which it does from a fork of the task."""

from __future__ import annotations

import logging
from collections.abc import Callable
from inspect import signature
from types import ModuleType
from typing import Any

from airflow_dex.integration import patches
from airflow_dex.integration.gate_all.hook import replace

log = logging.getLogger(__name__)


def patch(module: ModuleType) -> None:
    """Unpatched, the look-ups still pass the gate and are charged, so nothing needs to be refused."""
    if refusal := patches.missing("OpenLineage"):
        log.warning("OpenLineage's look-ups may wake a warehouse after each task. %s", refusal.message)
    else:
        replace(module, "SQLParser", "generate_openlineage_metadata_from_sql", _from_the_sql_alone)


def _from_the_sql_alone(stock: Callable[..., Any], parser: Any, *args: Any, **kwargs: Any) -> Any:
    arguments = signature(stock).bind(parser, *args, **kwargs).arguments
    if arguments["database_info"].scheme == "snowflake":
        arguments["use_connection"] = False
    return stock(**arguments)
