"""The gate inside a container: `python -m airflow_dex.container run ...` in place of `dbt run ...`.

It needs only h11 and what dbt-snowflake brings, so an image installs airflow-dex with --no-deps.
"""
