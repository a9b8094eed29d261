"""The `airflow-dex` command."""
