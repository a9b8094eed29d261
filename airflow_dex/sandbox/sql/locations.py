"""Finds stages and file formats by name. A session's temporary ones come first."""

from __future__ import annotations

from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Name, Schema
from airflow_dex.sandbox.data.stage import Stage
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.sql.reader import parse_path


def temporary(run: Execution, name: Name) -> Schema:
    """The session's temporary stages and file formats in the schema of ``name``."""
    return run.session.temporary_schemas.setdefault(name[:2], Schema())


def location(run: Execution, text: str) -> tuple[Stage, str]:
    """The stage and the prefix of ``@stage/prefix``."""
    if not text.startswith("@") or text.startswith("@%"):
        raise errors.not_modelled("locations other than a named stage or the user's")
    stage_name, _, prefix = text[1:].partition("/")
    if stage_name == "~":
        with run.account.changed:
            return run.account.user_stages[run.session.user], prefix
    name = run.qualify(parse_path(stage_name))
    return temporary(run, name).stages.get(name.name) or run.catalog.stage(name), prefix


def file_format(run: Execution, path: tuple[str, ...]) -> dict[str, Any]:
    name = run.qualify(path)
    formats = run.catalog.schema(name).file_formats | temporary(run, name).file_formats
    if name.name not in formats:
        raise errors.missing("File format", str(name))
    return formats[name.name]


def is_parquet(options: dict[str, Any]) -> bool:
    return str(options.get("TYPE")).upper() == "PARQUET"
