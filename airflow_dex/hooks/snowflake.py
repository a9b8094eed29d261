"""The stock Snowflake hook, with every statement behind the gate."""

from airflow_dex.integration.hook import DexSnowflakeHook

__all__ = ["DexSnowflakeHook"]
