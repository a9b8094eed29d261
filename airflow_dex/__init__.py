"""Hard Snowflake budgets for Airflow SQL tasks and Cosmos dbt tasks."""

__version__ = "0.3.0"
