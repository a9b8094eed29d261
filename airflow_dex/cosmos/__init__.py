"""Gates Cosmos's dbt tasks."""

from airflow_dex.cosmos import wrapping
from airflow_dex.cosmos.mapping import DexSnowflakeProfileMapping

wrapping.install()

__all__ = ["DexSnowflakeProfileMapping"]
