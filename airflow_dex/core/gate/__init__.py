"""Reserves, watches and settles a task's work. Start at gate.py. It knows neither Airflow nor dbt."""
