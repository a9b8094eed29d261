"""Finds out whether another library still has a name that the gate relies on."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import Any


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
    """The attributes that a class or a module declares or its constructor mentions. There is no instance to ask."""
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
