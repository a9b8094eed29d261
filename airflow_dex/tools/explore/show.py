"""Reads databases, schemas, relations and columns with SHOW."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import partial

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.snowflake import catalog
from airflow_dex.core.snowflake.metadata import MetadataSession, Row
from airflow_dex.core.snowflake.text import literal
from airflow_dex.guard import Name, quote
from airflow_dex.tools.explore.relation import Column, Relation, shown_column


def databases(metadata: MetadataSession) -> list[str]:
    return list(_pages(metadata, "show terse databases"))


def schemas(metadata: MetadataSession, database: str) -> list[str]:
    names = _pages(metadata, f"show terse schemas in database {quote(database)}")
    return [name for name in names if name != "INFORMATION_SCHEMA"]


def relations(metadata: MetadataSession, schema: Name) -> list[Relation]:
    rows = _pages(metadata, f"show objects in schema {quote(*schema)}")
    return [_relation(schema, row) for row in rows.values()]


def relation(metadata: MetadataSession, name: Name) -> Relation | None:
    """Return a relation with its columns, or None if the role sees none of that name."""
    rows = _pages(metadata, f"show objects in schema {quote(*name[:2])} starts with {literal(name[2])}")
    return with_own_columns(metadata, _relation(name[:2], rows[name[2]])) if name[2] in rows else None


def with_schemas_columns(metadata: MetadataSession, found: list[Relation]) -> list[Relation]:
    """Add columns to one schema's relations. SHOW COLUMNS cannot page, so an answer at its row limit is ignored."""
    if not 0 < len(found) < catalog.PAGE:
        return found
    rows = _rows(metadata, f"show columns in schema {quote(*found[0].name[:2])}")
    listed = _by_table(rows) if rows and len(rows) < catalog.PAGE else {}
    return [replace(r, columns=tuple(listed[r.name[2]])) if r.name[2] in listed else r for r in found]


def with_own_columns(metadata: MetadataSession, relation: Relation) -> Relation:
    kind = "view" if relation.is_view else "table"
    rows = _rows(metadata, f"show columns in {kind} {quote(*relation.name)}")
    return replace(relation, columns=tuple(_by_table(rows)[relation.name[2]])) if rows else relation


def _by_table(rows: list[Row]) -> dict[str, list[Column]]:
    columns = defaultdict(list)
    for row in rows:
        columns[row["table_name"]].append(shown_column(row["column_name"], row["data_type"]))
    return columns


def _relation(schema: Name, row: Row) -> Relation:
    # A view shows 0 for both, which says nothing of its size.
    rows, size = (
        None if "VIEW" in row["kind"] or row.get(k) is None else int(row[k]) for k in ("rows", "bytes")
    )
    created = row.get("created_on")
    return Relation(
        (*schema, row["name"]), row["kind"], rows, size, f"{created.timestamp() if created else ''}"
    )


def _pages(metadata: MetadataSession, show: str) -> dict[str, Row]:
    return catalog.by_name(partial(_rows, metadata), show)


def _rows(metadata: MetadataSession, show: str) -> list[Row] | None:
    """Run a SHOW. Return None if the object is gone, hidden from the role or broken, and raise any other error."""
    try:
        return metadata.rows(show)
    except ProgrammingError as error:
        if str(error.sqlstate).startswith(("02", "42")):
            return None
        raise
