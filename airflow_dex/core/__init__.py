"""The gate, the ledger and their arithmetic. Nothing here imports Airflow."""
