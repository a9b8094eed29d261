"""Stages and file formats: CREATE, DROP, LIST and REMOVE."""

from __future__ import annotations

from email.utils import formatdate
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data import csv_files, parquet_files
from airflow_dex.sandbox.data.catalog import Name, Schema
from airflow_dex.sandbox.data.stage import Stage
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql import locations
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.ddl import CREATE, Creation, already_dropped

_CREATE = f"{CREATE}( (SCOPED )?(TEMP|TEMPORARY|VOLATILE))?"


@handles(f"{_CREATE} STAGE", ddl=True)
def create_stage(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "STAGE"), run.qualify(reader.path())
    stage = Stage(f"{name.name.lower()}/")
    while not reader.done:
        if reader.expect("URL =", "FILE_FORMAT =") == "URL =":
            stage.url = reader.take("string").value.rstrip("/") + "/"
            stage.external = True
        else:
            stage.file_format = file_format(run, reader)
    stages = _home(run, creation, name).stages
    if kept := creation.keeps(name.name, exists=name.name in stages):
        return kept
    stages[name.name] = stage
    return Result.status(f"Stage area {name.name} successfully created.")


@handles(f"{_CREATE} FILE FORMAT", ddl=True)
def create_file_format(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "FORMAT"), run.qualify(reader.path())
    options, formats = _format_options(run, reader), _home(run, creation, name).file_formats
    reader.end()
    if kept := creation.keeps(name.name, exists=name.name in formats):
        return kept
    formats[name.name] = options
    return Result.status(f"File format {name.name} successfully created.")


def _home(run: Execution, creation: Creation, name: Name) -> Schema:
    schema = run.catalog.schema(name, write=True)
    return locations.temporary(run, name) if creation.temporary else schema


@handles("DROP (STAGE|FILE FORMAT)", ddl=True)
def drop(run: Execution, reader: Reader) -> Result:
    reader.expect("DROP")
    kind, optional = reader.expect("STAGE", "FILE FORMAT"), reader.accept("IF EXISTS")
    name = run.qualify(reader.path())
    reader.end()
    for schema in (locations.temporary(run, name), run.catalog.schema(name, write=True)):
        if (schema.stages if kind == "STAGE" else schema.file_formats).pop(name.name, None) is not None:
            return Result.status(f"{name.name} successfully dropped.")
    return already_dropped(kind.capitalize(), str(name), optional)


@handles("LIST|LS")
def list_files(run: Execution, reader: Reader) -> Result:
    reader.expect("LIST", "LS")
    stage, prefix = location(run, reader)
    pattern = reader.assignments(only=("PATTERN",)).get("PATTERN", ".*")
    rows = (
        {
            "name": name,
            "size": len(file.content),
            "md5": file.md5,
            "last_modified": formatdate(file.staged, usegmt=True),
        }
        for name, file in stage.files(prefix, pattern).items()
    )
    return Result.of("name, size:int, md5, last_modified", rows)


@handles("REMOVE|RM")
def remove_files(run: Execution, reader: Reader) -> Result:
    reader.expect("REMOVE", "RM")
    stage, prefix = location(run, reader)
    files = stage.files(prefix, reader.assignments(only=("PATTERN",)).get("PATTERN", ".*"))
    for file in files.values():
        stage.remove(file)
    return Result.of("name, result", ({"name": name, "result": "removed"} for name in files))


def location(run: Execution, reader: Reader) -> tuple[Stage, str]:
    return locations.location(run, reader.take("stage", "string").value)


def file_format(run: Execution, reader: Reader) -> dict[str, Any]:
    """Read what follows ``FILE_FORMAT =``: options in parentheses, or a format's name."""
    if not reader.accept("("):
        return locations.file_format(run, reader.path_or_string())
    options = _format_options(run, reader)
    reader.expect(")")
    return options


def _format_options(run: Execution, reader: Reader) -> dict[str, Any]:
    options: dict[str, Any] = {}
    while not reader.done and not reader.at(")"):
        key = reader.expect("FORMAT_NAME", *csv_files.DEFAULTS, *parquet_files.OPTIONS)
        reader.expect("=")
        if key == "FORMAT_NAME":
            options |= locations.file_format(run, reader.path_or_string())
        else:
            options[key] = reader.strings() if key == "NULL_IF" else reader.value()
        reader.accept(",")
    if str(options.get("TYPE", "CSV")).upper() not in ("CSV", "PARQUET"):
        raise errors.not_modelled("file formats other than CSV and Parquet")
    return options
