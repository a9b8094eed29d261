"""Inside dbt, asks airflow-dex's gate before each statement.

dbt imports every top-level module whose name starts with ``dbt_``. This one needs nothing that
dbt-snowflake does not bring, so it runs in whichever virtualenv dbt lives.
"""

import os

ADDRESS = "AIRFLOW_DEX_GATE"
"""The environment variable with the path of the gate's socket."""

if __name__ == "dbt_airflow_dex" and ADDRESS in os.environ:
    from .names import require

    require()  # Before the import below, which needs some of those names.

    from .patches import install

    install()
