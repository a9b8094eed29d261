"""Gates Cosmos's dbt tasks."""

from airflow_dex.integration.cosmos import wrapping

wrapping.install()  # First, since it checks the names that the imports below need.

from airflow_dex.integration.cosmos.adoption import adopt  # noqa: E402
from airflow_dex.integration.cosmos.mapping import DexSnowflakeProfileMapping  # noqa: E402
from airflow_dex.integration.cosmos.profiles import DexProfileConfig, mapping_of  # noqa: E402

__all__ = ["DexProfileConfig", "DexSnowflakeProfileMapping", "adopt", "mapping_of"]
