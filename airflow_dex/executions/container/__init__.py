"""dbt in a container. The worker prepays one window, and a gate in the container spends it.

All of this runs in the image too, so it needs nothing that dbt-snowflake does not bring.
"""

COMMAND = ["python", "-m", "airflow_dex.container"]

RESERVATION, PROFILES, LOGIN = "AIRFLOW_DEX_RESERVATION", "AIRFLOW_DEX_PROFILES", "AIRFLOW_DEX_LOGIN"
"""The environment variables that the task passes. Only the last is secret."""

FROM_STDIN = "-"
"""As the value of LOGIN: the login is the first line of standard input."""
