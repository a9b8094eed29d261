"""Patches the stock hooks, which every stock SQL operator uses, and OpenLineage's look-ups."""

from __future__ import annotations

import logging
from functools import cache, partial
from inspect import signature
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from airflow_dex.integration import lineage, patches
from airflow_dex.integration.gate_all import refusals, switch
from airflow_dex.integration.hook_gate import HookGate, Stock
from airflow_dex.integration.task import kinds, parent
from airflow_dex.integration.task.options import WRITE
from airflow_dex.integration.version_compat import SQL_API_HOOK_MODULE
from airflow_dex.integration.wrap import wrap

log = logging.getLogger(__name__)


@cache
def patch_on_import() -> None:
    """Patch each hook when its module is imported, so that other tasks need not import Snowflake's provider."""
    register_post_import_hook(_patch_hook, "airflow.providers.snowflake.hooks.snowflake")
    register_post_import_hook(_patch_sql_api_hook, SQL_API_HOOK_MODULE)
    register_post_import_hook(_patch_lineage, "airflow.providers.openlineage.sqlparser")


def _patch_hook(module: ModuleType) -> None:
    if kind := getattr(module, "SnowflakeHook", None):
        # The stock property reads the name from `get_uri`, which would start the proxy.
        kind.dialect_name = "snowflake"
    for name in patches.WAYS_IN:
        _replace(kind, name, partial(_through_gate, name))
    _replace(kind, "_get_openlineage_authority", lambda stock, hook, _: lineage.authority(hook))
    _replace(
        kind,
        patches.LINEAGE,
        lambda stock, hook, task_instance: lineage.emit_query_events(hook, task_instance),
    )


def _patch_sql_api_hook(module: ModuleType) -> None:
    _replace(getattr(module, "SnowflakeSqlApiHook", None), "execute_query", _execute_query)


def _patch_lineage(module: ModuleType) -> None:
    """Stop OpenLineage's look-ups. If the patch is impossible, only warn: the look-ups are still gated."""
    if refusal := patches.missing("OpenLineage"):
        log.warning("OpenLineage's look-ups may wake a warehouse after each task. %s", refusal.message)
    else:
        _replace(module.SQLParser, "generate_openlineage_metadata_from_sql", _lineage_from_sql_alone)


def _replace(kind: type | None, name: str, gated: Stock) -> None:
    """Wrap a method if it exists. A missing name must not break the import, and `refusals` refuses the work."""
    if hasattr(kind, name):
        wrap(
            kind,
            name,
            gated,
            lambda caller, *_: "airflow_dex" not in kinds.lineage(caller) and switch.gated_task(),
        )


def _through_gate(name: str, stock: Stock, hook: Any, /, *args: Any, **kwargs: Any) -> Any:
    groups: tuple[patches.Group, ...] = (*refusals.HOOK, "proxy") if name == "get_uri" else refusals.HOOK
    if not refusals.can_gate(hook.get_conn_id(), *groups):
        return stock(hook, *args, **kwargs)
    gate = HookGate(hook, WRITE, refusals.gate_context, keeps_warehouse=True)
    return getattr(gate, name)(partial(stock, hook), *args, **kwargs)


def _execute_query(stock: Stock, hook: Any, *args: Any, **kwargs: Any) -> Any:
    task, conn_id, context = switch.gated_task(), hook.snowflake_conn_id, refusals.gate_context()
    assert task
    if parent.address:
        refusals.report(
            "a forked process calls SnowflakeSqlApiHook. Call it in the task's own process", conn_id
        )
    elif refusals.can_gate(conn_id, *refusals.SQL_API):
        from airflow_dex.integration.requests import adoption

        is_gated = False
        with context.ignore_errors_if_observing(conn_id):
            adoption.start_gate_if_observing(context, conn_id)
            is_gated = True
        if is_gated:
            return adoption.execute_query(task, hook, *args, **kwargs)
    return stock(hook, *args, **kwargs)


def _lineage_from_sql_alone(stock: Stock, parser: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep OpenLineage from reading Snowflake's INFORMATION_SCHEMA, which it does from a fork of the task."""
    arguments = signature(stock).bind(parser, *args, **kwargs).arguments
    if arguments["database_info"].scheme == "snowflake":
        arguments["use_connection"] = False
    return stock(**arguments)
