"""Reserves, runs and settles a task's work. Start at gate.py. The gate knows neither Airflow nor dbt."""
