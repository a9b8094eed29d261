"""COPY INTO a table, from a stage's CSV files."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data import csv_files
from airflow_dex.sandbox.data.catalog import Stage, StagedFile
from airflow_dex.sandbox.data.columns import quote
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements import stages

_HEADER = (
    "file, status, rows_parsed:int, rows_loaded:int, error_limit:int, errors_seen:int, first_error, "
    "first_error_line:int, first_error_character:int, first_error_column_name"
)


@handles("COPY INTO")
def copy_into(run: Execution, reader: Reader) -> Result:
    reader.expect("COPY INTO")
    table = run.writable_table(run.qualify(reader.path()), "INSERT")
    columns = (
        [Reader(each).name() for each in reader.group()]
        if reader.at("(")
        else [c.name for c in table.columns]
    )
    reader.expect("FROM")
    stage, prefix = stages.location(run, reader)
    options = _options(run, reader)
    run.use_warehouse()
    file_format = options.get("FILE_FORMAT", stage.file_format)
    with run.writing() as transaction:
        loaded = set() if options.get("FORCE") else transaction.loaded_files(table)
        files = {
            name: file
            for name, file in _files(stage, prefix, options).items()
            if (name, file.md5) not in loaded
        }
        parsed = {
            name: csv_files.rows(name, file.content, file_format, len(columns))
            for name, file in files.items()
        }
        records = [record for each in parsed.values() for record in each]
        arrays = [pa.array([record[n] for record in records], pa.string()) for n in range(len(columns))]
        run.cursor.register("staged", pa.table(arrays, columns))
        run.duck(
            f"INSERT INTO {transaction.for_insert(table).name} ({', '.join(map(quote, columns))}) FROM staged"
        )
        transaction.loaded[table] |= {(name, file.md5) for name, file in files.items()}
    if not files:
        return Result.status("Copy executed with 0 files processed.")
    common = {"status": "LOADED", "error_limit": 1, "errors_seen": 0}
    return Result.of(
        _HEADER,
        (
            {"file": name, "rows_parsed": len(rows), "rows_loaded": len(rows), **common}
            for name, rows in parsed.items()
        ),
    )


def _options(run: Execution, reader: Reader) -> dict[str, Any]:
    options: dict[str, Any] = {}
    while not reader.done:
        key = reader.expect("FILES", "PATTERN", "FILE_FORMAT", "FORCE", "ON_ERROR")
        reader.expect("=")
        if key == "FILE_FORMAT":
            options[key] = stages.file_format(run, reader)
        else:
            options[key] = reader.strings() if key == "FILES" else reader.value()
        reader.accept(",")
    if str(options.get("ON_ERROR", "ABORT_STATEMENT")).upper() != "ABORT_STATEMENT":
        raise errors.not_modelled("ON_ERROR other than ABORT_STATEMENT")
    return options


def _files(stage: Stage, prefix: str, options: dict[str, Any]) -> dict[str, StagedFile]:
    if "FILES" not in options:
        return stages.matching(stage, prefix, options.get("PATTERN", ".*"))
    paths = [prefix + name for name in options["FILES"]]
    if absent := [path for path in paths if path not in stage.files]:
        raise errors.SqlError(100112, "22000", f"Remote file '{stage.url}{absent[0]}' was not found.")
    return {stage.url + path: stage.files[path] for path in paths}
