"""The hook of our SQL API operators."""

from __future__ import annotations

from typing import Any

from airflow_dex.executions.sql_api.hook import SqlApiHook
from airflow_dex.integration.hook import DexSnowflakeHook


class GatedSqlApiHook(SqlApiHook, DexSnowflakeHook):
    """The SQL API hook. Any connection that an operator's subclass opens from the hook is gated too."""


def hook_of(operator: Any) -> GatedSqlApiHook:
    """Build the gated hook, with the arguments that a stock SQL API operator gives its own."""
    lifetimes = (operator.token_life_time, operator.token_renewal_delta)
    return GatedSqlApiHook(
        operator.snowflake_conn_id, *lifetimes, operator.snowflake_api_retry_args, **operator.hook_params
    )
