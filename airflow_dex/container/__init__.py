"""The gate inside a container: `python -m airflow_dex.container run ...` in place of `dbt run ...`.

It needs nothing that dbt-snowflake does not bring, so an image installs airflow-dex with --no-deps.
"""

TICKET, PROFILES, LOGIN = "AIRFLOW_DEX_TICKET", "AIRFLOW_DEX_PROFILES", "AIRFLOW_DEX_LOGIN"
"""The environment variables that the task passes. Only the last is secret."""
