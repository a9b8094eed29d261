"""Prices a dbt run before it starts."""
