"""SHOW COLUMNS, SHOW PRIMARY KEYS and DESCRIBE."""

from __future__ import annotations

import json
from functools import lru_cache

from airflow_dex.sandbox.data.columns import Column
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.show import Show

_COLUMNS = (
    "table_name, schema_name, column_name, data_type, null?, default, kind, expression, comment, "
    "database_name, autoincrement, schema_evolution_record"
)
_KEYS = (
    "created_on:time, database_name, schema_name, table_name, column_name, key_sequence:int, constraint_name"
)
_DESCRIBED = (
    "name, type, kind, null?, default, primary key, unique key, check, expression, comment, policy name, "
    "privacy domain"
)


@handles("SHOW COLUMNS")
def show_columns(run: Execution, reader: Reader) -> Result:
    show = Show.read(run, reader, "COLUMNS", depth=3)
    rows = (
        {
            "database_name": name.database,
            "schema_name": name.schema,
            "table_name": name.name,
            "column_name": column.name,
            "data_type": _data_type(column),
            "null?": "true" if column.nullable else "NOT_NULL",
            "default": column.default or "",
            "kind": "COLUMN",
            "expression": "",
            "comment": column.comment or "",
            "autoincrement": "",
        }
        for name, relation in show.relations()
        for column in relation.columns
        if show.wants(column.name)
    )
    return show.answer(_COLUMNS, rows)


@handles("SHOW PRIMARY KEYS")
def show_primary_keys(run: Execution, reader: Reader) -> Result:
    show = Show.read(run, reader, "PRIMARY KEYS", depth=3)
    rows = (
        {
            "created_on": relation.created_on,
            "database_name": name.database,
            "schema_name": name.schema,
            "table_name": name.name,
            "column_name": column.name,
            "key_sequence": sequence,
            "constraint_name": f"SYS_CONSTRAINT_{name.name}",
        }
        for name, relation in show.relations()
        for sequence, column in enumerate((c for c in relation.columns if c.primary_key), 1)
    )
    return show.answer(_KEYS, rows)


@handles("(DESC|DESCRIBE) (TABLE|VIEW)")
def describe(run: Execution, reader: Reader) -> Result:
    reader.expect("DESC", "DESCRIBE")
    reader.expect("TABLE", "VIEW")
    name = run.qualify(reader.path())
    reader.accept("TYPE = COLUMNS")
    reader.end()
    rows = (
        {
            "name": column.name,
            "type": column.declared_type,
            "kind": "COLUMN",
            "null?": "Y" if column.nullable else "N",
            "default": column.default,
            "primary key": "Y" if column.primary_key else "N",
            "unique key": "N",
            "comment": column.comment,
        }
        for column in run.relation(name).columns
    )
    return Result.of(_DESCRIBED, rows)


@lru_cache(maxsize=4096)
def _data_type(column: Column) -> str:
    facts = {"precision": column.precision, "scale": column.scale, "length": column.length}
    known = {key: value for key, value in facts.items() if value is not None}
    return json.dumps({"type": column.family, **known, "nullable": column.nullable}, separators=(",", ":"))
