"""COPY INTO a table, from a stage's CSV or Parquet files."""

from __future__ import annotations

import re
from typing import Any

import pyarrow as pa

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data import csv_files, parquet_files
from airflow_dex.sandbox.data.columns import quote
from airflow_dex.sandbox.data.stage import Stage, StagedFile
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql import locations
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.sql.translate import parse, to_duckdb
from airflow_dex.sandbox.statements import stages

_HEADER = (
    "file, status, rows_parsed:int, rows_loaded:int, error_limit:int, errors_seen:int, first_error, "
    "first_error_line:int, first_error_character:int, first_error_column_name"
)
#: ``$2`` or ``$1:field``, or else a string, which is matched only to be passed over.
_REFERENCE = re.compile(r"""'(?:\\.|[^'\\])*'|\$(\d+)(?::("(?:[^"]|"")*"|\w+))?""")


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
    selected, stage, prefix = _source(run, reader)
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
        queries, counts = [], {}
        for number, (name, file) in enumerate(files.items()):
            if locations.is_parquet(file_format):
                rows = parquet_files.read(name, file.content)
                values = selected or _by_name(rows, columns, options)
            else:
                rows = _csv(name, file, file_format, None if selected else len(columns))
                values = selected or "*"
            run.cursor.register(f"staged{number}", rows)
            queries.append(_query(values, rows, f"staged{number}", locations.is_parquet(file_format)))
            counts[name] = rows.num_rows
        if queries:
            target = f"{transaction.for_insert(table).name} ({', '.join(map(quote, columns))})"
            run.duck(f"INSERT INTO {target} {' UNION ALL '.join(queries)}")
        transaction.loaded[table] |= {(name, file.md5) for name, file in files.items()}
    if not files:
        return Result.status("Copy executed with 0 files processed.")
    for file in files.values() if options.get("PURGE") else ():
        stage.remove(file)
    common = {"status": "LOADED", "error_limit": 1, "errors_seen": 0}
    return Result.of(
        _HEADER, ({"file": name, "rows_parsed": n, "rows_loaded": n, **common} for name, n in counts.items())
    )


def _source(run: Execution, reader: Reader) -> tuple[str | None, Stage, str]:
    """The select list of a transformation, if there is one, and the location."""
    if not reader.accept("( SELECT"):
        return None, *stages.location(run, reader)
    first = last = reader.take()
    while not reader.accept("FROM"):
        last = reader.take()
    location = stages.location(run, reader)
    reader.expect(")")
    return reader.sql[first.start : last.end], *location


def _options(run: Execution, reader: Reader) -> dict[str, Any]:
    options: dict[str, Any] = {}
    while not reader.done:
        key = reader.expect(
            "FILES", "PATTERN", "FILE_FORMAT", "FORCE", "ON_ERROR", "PURGE", "MATCH_BY_COLUMN_NAME"
        )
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
        return stage.files(prefix, options.get("PATTERN", ".*"))
    present, names = stage.files(prefix), [stage.url + prefix + name for name in options["FILES"]]
    if absent := [name for name in names if name not in present]:
        raise errors.SqlError(100112, "22000", f"Remote file '{absent[0]}' was not found.")
    return {name: present[name] for name in names}


def _csv(name: str, file: StagedFile, file_format: dict[str, Any], width: int | None) -> pa.Table:
    records = csv_files.rows(name, file.content, file_format, width)
    positions = range(width or max(map(len, records), default=1))
    fields = {f"${n + 1}": [each[n] if n < len(each) else None for each in records] for n in positions}
    return pa.table({key: pa.array(values, pa.string()) for key, values in fields.items()})


def _by_name(rows: pa.Table, columns: list[str], options: dict[str, Any]) -> str:
    """The select list that loads a Parquet file without a transformation."""
    match = str(options.get("MATCH_BY_COLUMN_NAME", "NONE")).upper()
    if match == "NONE":
        if len(columns) > 1:
            message = (
                "SQL compilation error:\nPARQUET file format can produce one and only one column of type "
                "variant, object, or array."
            )
            raise errors.SqlError(2019, "0A000", message)
        return "$1"
    fold = str.upper if match == "CASE_INSENSITIVE" else str
    fields = {fold(field): field for field in rows.column_names}
    return ", ".join(f"$1:{quote(fields.get(fold(column), column))}" for column in columns)


def _query(values: str, rows: pa.Table, source: str, parquet: bool) -> str:
    """DuckDB's query for a select list over one file. A field that the file lacks is NULL."""

    def column(match: re.Match[str]) -> str:
        position, field = match.groups()
        if position is None:
            return match[0]
        if parquet and position == "1" and not field:
            return f"TO_JSON({source})"
        if parquet and position == "1":
            name = field[1:-1].replace('""', '"') if field.startswith('"') else field
        elif field:
            raise errors.not_modelled(f"{match[0]} in this COPY")
        else:
            name = f"${position}"
        return quote(name) if name in rows.column_names else "NULL"

    return to_duckdb(parse(f"SELECT {_REFERENCE.sub(column, values)} FROM {source}"))
