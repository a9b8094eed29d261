"""The views of INFORMATION_SCHEMA that describe the catalog."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data import partitions
from airflow_dex.sandbox.data.catalog import Catalog, Name, Table, View
from airflow_dex.sandbox.privileges import OWNERSHIP
from airflow_dex.sandbox.results import OWNER, Result

Rows = Iterator[dict[str, Any]]


def view(catalog: Catalog, name: Name) -> pa.Table:
    catalog.database(name.database)
    if name.name not in _VIEWS:
        raise errors.not_modelled(f"INFORMATION_SCHEMA.{name.name}")
    header, rows = _VIEWS[name.name]
    return Result.of(header, rows(catalog, name.database)).as_view()


def _relations(catalog: Catalog, database: str) -> Iterator[tuple[dict[str, Any], Table | View]]:
    for name, relation in sorted(catalog.relations((database,)).items()):
        row = {"table_catalog": database, "table_schema": name.schema, "table_name": name.name}
        row |= {"table_owner": OWNER}
        times = {"created": relation.created_on, "last_altered": relation.created_on}
        yield {**row, **times, "comment": relation.comment or None}, relation


def _databases(catalog: Catalog, _: str) -> Rows:
    for name, database in sorted(catalog.databases.items()):
        if catalog.access.sees("DATABASE", name):
            yield {"database_name": name, "database_owner": OWNER, "created": database.created_on}


def _schemata(catalog: Catalog, database: str) -> Rows:
    for (_, name), schema in sorted(catalog.schemas((database,)).items()):
        yield {
            "catalog_name": database,
            "schema_name": name,
            "schema_owner": OWNER,
            "created": schema.created_on,
        }


def _tables(catalog: Catalog, database: str) -> Rows:
    for row, relation in _relations(catalog, database):
        row |= {"table_type": "VIEW", "is_dynamic": "NO", "is_iceberg": "NO", "is_temporary": "NO"}
        if isinstance(relation, Table):
            size = partitions.size(catalog.engine, relation)
            row |= {"table_type": "BASE TABLE", "row_count": size.rows, "bytes": size.bytes}
            row |= {"is_dynamic": "YES" if relation.dynamic else "NO"}
            row |= {"is_transient": "YES" if relation.kind == "TRANSIENT" else "NO"}
            row |= {"clustering_key": relation.cluster_by or None, "last_altered": relation.last_altered}
        yield row


def _views(catalog: Catalog, database: str) -> Rows:
    for row, relation in _relations(catalog, database):
        if isinstance(relation, View):
            is_owner = catalog.access.may(OWNERSHIP, "VIEW", database, row["table_schema"], row["table_name"])
            yield {
                **row,
                "view_definition": relation.text if is_owner or not relation.secure else None,
                "is_secure": "YES" if relation.secure else "NO",
            }


def _columns(catalog: Catalog, database: str) -> Rows:
    for row, relation in _relations(catalog, database):
        for position, column in enumerate(relation.columns, 1):
            number = column.family == "FIXED"
            yield row | {
                "column_name": column.name,
                "ordinal_position": position,
                "column_default": column.default,
                "is_nullable": "YES" if column.nullable else "NO",
                "data_type": column.data_type,
                "character_maximum_length": column.length,
                "numeric_precision": column.precision if number else None,
                "numeric_scale": column.scale if number else None,
                "is_identity": "NO",
                "comment": column.comment,
            }


_VIEWS: dict[str, tuple[str, Callable[[Catalog, str], Rows]]] = {
    "DATABASES": ("database_name, database_owner, comment, created:time", _databases),
    "SCHEMATA": ("catalog_name, schema_name, schema_owner, created:time, comment", _schemata),
    "TABLES": (
        "table_catalog, table_schema, table_name, table_owner, table_type, is_transient, clustering_key, "
        "row_count:int, bytes:int, created:time, last_altered:time, comment, is_temporary, is_iceberg, "
        "is_dynamic",
        _tables,
    ),
    "VIEWS": (
        "table_catalog, table_schema, table_name, table_owner, view_definition, is_secure, created:time, "
        "last_altered:time, comment",
        _views,
    ),
    "COLUMNS": (
        "table_catalog, table_schema, table_name, column_name, ordinal_position:int, column_default, "
        "is_nullable, data_type, character_maximum_length:int, numeric_precision:int, numeric_scale:int, "
        "is_identity, identity_generation, identity_start, identity_increment, identity_cycle, "
        "identity_ordered, data_type_alias, comment",
        _columns,
    ),
}
