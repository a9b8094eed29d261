"""dbt in a container. The worker reserves a window on each warehouse, and a gate in the container spends them.

All of this runs in the image too, so it may need only h11 and what dbt-snowflake brings.
"""

COMMAND = ["python", "-m", "airflow_dex.container"]

RESERVATION, PROFILES, LOGIN = "AIRFLOW_DEX_RESERVATION", "AIRFLOW_DEX_PROFILES", "AIRFLOW_DEX_LOGIN"
"""The environment variables that the task passes. Only the last is secret."""

FROM_STDIN = "-"
"""As the value of LOGIN: the login is the first line of standard input."""
