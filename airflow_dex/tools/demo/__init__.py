"""The demo: the example DAGs, run by Airflow against the sandbox."""
