"""Databases, tables and transactions, with their rows in DuckDB."""
