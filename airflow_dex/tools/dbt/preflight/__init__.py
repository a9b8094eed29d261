"""Finds, for free, what would stop a dbt build."""
