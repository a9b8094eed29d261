"""Lists the tables and views that exist, with one SHOW for each schema."""

from __future__ import annotations

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.snowflake import catalog
from airflow_dex.core.snowflake.metadata import MetadataSession, Row
from airflow_dex.guard import Name, quote

NOT_THERE = (2003, 2043, 3001)
"""Snowflake's error numbers for an object that does not exist or is not granted."""


class Listing:
    def __init__(self, metadata: MetadataSession) -> None:
        self._metadata = metadata
        self._schemas: dict[Name, dict[str, Row] | None] = {}

    def schema(self, name: Name) -> dict[str, Row] | None:
        """Return a schema's objects by name, or None if the schema does not exist or the role cannot see it."""
        if name not in self._schemas:
            try:
                self._schemas[name] = catalog.by_name(
                    self._metadata.rows, f"show objects in schema {quote(*name)}"
                )
            except ProgrammingError as error:
                if error.errno not in NOT_THERE:
                    raise
                self._schemas[name] = None
        return self._schemas[name]

    def row(self, relation: Name | None) -> Row | None:
        return (self.schema(relation[:2]) or {}).get(relation[2]) if relation else None

    def measure(self, relation: Name | None, column: str) -> int | None:
        """Return a table's `rows` or `bytes`. A view has neither, whatever SHOW says."""
        row = self.row(relation)
        return None if not row or row["kind"] == "VIEW" or row.get(column) is None else int(row[column])
