"""INFER_SCHEMA, for Parquet files."""

from __future__ import annotations

from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data import parquet_files
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql import locations
from airflow_dex.sandbox.sql.reader import parse_path

_HEADER = "column_name, type, nullable:bool, expression, filenames, order_id:int"


def call(run: Execution, arguments: dict[str, Any]) -> Result:
    if arguments.keys() != {"location", "file_format"}:
        raise errors.not_modelled("INFER_SCHEMA with other arguments than LOCATION and FILE_FORMAT")
    stage, prefix = locations.location(run, arguments["location"])
    if not locations.is_parquet(locations.file_format(run, parse_path(arguments["file_format"]))):
        raise errors.not_modelled("INFER_SCHEMA of formats other than Parquet")
    rows: dict[str, dict[str, Any]] = {}
    for name, file in stage.files(prefix).items():
        for field in parquet_files.read(name, file.content).schema:
            if field.name in rows:
                rows[field.name]["filenames"] += f", {file.path}"
                continue
            kind = parquet_files.snowflake_type(field.type)
            rows[field.name] = {
                "column_name": field.name,
                "type": kind,
                "nullable": field.nullable,
                "expression": f"$1:{field.name}::{kind}",
                "filenames": file.path,
                "order_id": len(rows),
            }
    return Result.of(_HEADER, rows.values())
