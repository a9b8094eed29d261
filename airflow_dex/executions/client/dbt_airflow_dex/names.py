"""Finds out whether another library still has a name that the gate relies on, and lists those used inside dbt."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from . import ADDRESS

IN_DBT = (
    (
        "snowflake-connector-python",
        "snowflake.connector.connection:SnowflakeConnection",
        ("cmd_query(sql, sequence_counter, request_id, statement_params, _no_results)", "close"),
    ),
    (
        "snowflake-connector-python",
        "snowflake.connector.connection:SnowflakeConnection",
        ("_next_sequence_counter",),
    ),
    ("snowflake-connector-python", "snowflake.connector", ("connect",)),
    ("dbt-snowflake", "dbt.adapters.snowflake.connections:SnowflakeCredentials", ("auth_args",)),
    (
        "dbt-snowflake",
        "dbt.adapters.snowflake.connections:SnowflakeConnectionManager",
        ("add_query(sql, auto_begin)", "commit", "release"),
    ),
    (
        "dbt-snowflake",
        "dbt.adapters.snowflake.connections:SnowflakeConnectionManager",
        ("_stripped_queries", "get_if_exists"),
    ),
    ("dbt-core", "dbt.task.base:ConfiguredTask", ("__init__", "manifest")),
    ("dbt-common", "dbt_common.events.contextvars", ("get_node_info",)),
)
"""The groups `connector` and `dbt` of `airflow_dex.integration.patches`, which dbt cannot import."""


def require() -> None:
    """Stops dbt before it logs in. The reason is left beside the gate's socket, for the task to report."""
    if fault := next(filter(None, (missing(*row) for row in IN_DBT)), None):
        if (address := Path(os.environ.get(ADDRESS, ""))).is_socket():
            _note(str(address)).write_text(fault, encoding="utf-8")
        raise RuntimeError(f"[not_gated] {fault}")


def left_by_dbt(address: str) -> str | None:
    """Why the dbt that was given this address could not be gated, if it could not."""
    with suppress(OSError):
        return _note(address).read_text(encoding="utf-8")
    return None


def missing(library: str, where: str, names: Iterable[str], *, defined_there: bool = False) -> str | None:
    """The message for the first name that is gone. None if all are there, or the library is not installed.

    `where` is `module` or `module:Class`. A name may list parameters that it must take, as in `f(a, b)`.
    With `defined_there`, a class that the module only imports from another counts as gone.
    """
    module, _, kind = where.partition(":")
    try:
        owner: Any = import_module(module)
    except ImportError as error:
        installed = _version(library)
        return installed and _message(library, f"has no module {module} that can be imported ({error})")
    if kind:
        if (owner := getattr(owner, kind, None)) is None:
            return _message(library, f"has no {module}.{kind}")
        if defined_there and owner.__module__ != module:
            return _message(library, f"has moved {module}.{kind} to {owner.__module__}")
    gone = next((name for name in names if not _has(owner, name)), None)
    return gone and _message(library, f"has no {where.replace(':', '.')}.{gone}")


def _has(owner: Any, written: str) -> bool:
    name, _, listed = written.rstrip(")").partition("(")
    if not hasattr(owner, name):
        return not listed and any(name in _set_later(base) for base in getattr(owner, "__mro__", [owner]))
    if not listed:
        return True
    taken = inspect.signature(getattr(owner, name)).parameters
    # Somebody else's wrapper, such as a tracer's, hides the parameters behind **kwargs.
    takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    return takes_any or set(listed.split(", ")) <= taken.keys()


def _set_later(kind: Any) -> set[str]:
    """What a class or a module declares, or a constructor mentions. No instance is at hand to ask."""
    constructor = inspect.unwrap(vars(kind).get("__init__", object.__init__))
    mentioned = constructor.__code__.co_names if inspect.isfunction(constructor) else ()
    return {*mentioned, *getattr(kind, "__annotations__", ())}


def _message(library: str, fault: str) -> str:
    return (
        f"{library} {_version(library) or '(version unknown)'} {fault}, which the gate relies on. "
        f"Install a version of {library} that airflow-dex supports, or upgrade airflow-dex."
    )


def _version(library: str) -> str | None:
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        return metadata.version(library)
    return None


def _note(address: str) -> Path:
    return Path(f"{address}.not_gated")
