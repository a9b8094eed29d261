"""Gates Cosmos's dbt tasks."""

from airflow_dex.cosmos import wrapping
from airflow_dex.cosmos.adoption import adopt
from airflow_dex.cosmos.mapping import DexSnowflakeProfileMapping
from airflow_dex.cosmos.profiles import DexProfileConfig, mapping_of

wrapping.install()

__all__ = ["DexProfileConfig", "DexSnowflakeProfileMapping", "adopt", "mapping_of"]
