"""The gate inside a container: `python -m airflow_dex.container run ...` in place of `dbt run ...`.

It needs nothing that dbt-snowflake does not bring, so an image installs airflow-dex with --no-deps.
"""
