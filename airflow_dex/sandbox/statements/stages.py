"""Stages and file formats: CREATE, DROP and LIST. A test puts the files in with Sandbox.stage_file()."""

from __future__ import annotations

import re
from email.utils import formatdate
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data import csv_files
from airflow_dex.sandbox.data.catalog import Stage, StagedFile
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader, parse_path
from airflow_dex.sandbox.statements.ddl import CREATE, Creation, drop_from_schema


@handles(f"{CREATE} STAGE", ddl=True)
def create_stage(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "STAGE"), run.qualify(reader.path())
    stage = Stage(f"{name.name.lower()}/")
    while not reader.done:
        if reader.expect("URL =", "FILE_FORMAT =") == "URL =":
            stage.url = reader.take("string").value.rstrip("/") + "/"
        else:
            stage.file_format = file_format(run, reader)
    stages = run.catalog.schema(name, write=True).stages
    if kept := creation.keeps(name.name, exists=name.name in stages):
        return kept
    stages[name.name] = stage
    return Result.status(f"Stage area {name.name} successfully created.")


@handles(f"{CREATE} FILE FORMAT", ddl=True)
def create_file_format(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "FORMAT"), run.qualify(reader.path())
    options, formats = _format_options(run, reader), run.catalog.schema(name, write=True).file_formats
    reader.end()
    if kept := creation.keeps(name.name, exists=name.name in formats):
        return kept
    formats[name.name] = options
    return Result.status(f"File format {name.name} successfully created.")


@handles("DROP STAGE", ddl=True)
def drop_stage(run: Execution, reader: Reader) -> Result:
    return drop_from_schema(run, reader, "Stage", lambda schema: schema.stages)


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
        for name, file in matching(stage, prefix, pattern).items()
    )
    return Result.of("name, size:int, md5, last_modified", rows)


def location(run: Execution, reader: Reader) -> tuple[Stage, str]:
    """The stage and the prefix of ``@stage/prefix``."""
    text = reader.take("stage", "string").value
    if not text.startswith("@") or text.startswith(("@~", "@%")):
        raise errors.not_modelled("locations other than a named stage")
    name, _, prefix = text[1:].partition("/")
    return run.catalog.stage(run.qualify(parse_path(name))), prefix


def matching(stage: Stage, prefix: str, pattern: str) -> dict[str, StagedFile]:
    """The files by their full names."""
    files = sorted(stage.files.items())
    return {
        stage.url + path: file
        for path, file in files
        if path.startswith(prefix) and re.fullmatch(pattern, path)
    }


def file_format(run: Execution, reader: Reader) -> dict[str, Any]:
    """What follows ``FILE_FORMAT =``: options in parentheses, or a format's name."""
    if not reader.accept("("):
        return _named_format(run, reader)
    options = _format_options(run, reader)
    reader.expect(")")
    return options


def _named_format(run: Execution, reader: Reader) -> dict[str, Any]:
    name = run.qualify(reader.path_or_string())
    formats = run.catalog.schema(name).file_formats
    if name.name not in formats:
        raise errors.missing("File format", str(name))
    return formats[name.name]


def _format_options(run: Execution, reader: Reader) -> dict[str, Any]:
    options: dict[str, Any] = {}
    while not reader.done and not reader.at(")"):
        key = reader.expect("FORMAT_NAME", *csv_files.DEFAULTS)
        reader.expect("=")
        if key == "FORMAT_NAME":
            options |= _named_format(run, reader)
        else:
            options[key] = reader.strings() if key == "NULL_IF" else reader.value()
        reader.accept(",")
    if str(options.get("TYPE", "CSV")).upper() != "CSV":
        raise errors.not_modelled("file formats other than CSV")
    return options
