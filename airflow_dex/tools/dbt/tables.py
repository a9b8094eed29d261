"""Reads table names from parsed SQL."""

from __future__ import annotations

from sqlglot import exp

from airflow_dex.guard import Name


def name_of(table: exp.Table) -> Name | None:
    """Return a table's name as Snowflake stores it, or None for a table function."""
    if not all(isinstance(part, exp.Identifier) for part in table.parts):
        return None
    return tuple(part.name if part.args.get("quoted") else part.name.upper() for part in table.parts)
