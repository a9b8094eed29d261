"""The trigger of the SQL API operator, and of the operators for work inside Snowflake."""

from airflow_dex.integration.requests.trigger import DexSqlApiTrigger

__all__ = ["DexSqlApiTrigger"]
