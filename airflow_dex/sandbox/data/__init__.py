"""Databases, the objects in them, and transactions. The rows are in DuckDB."""
