"""The reference of what DAG authors import, from docstrings and signatures."""

from __future__ import annotations

import ast
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from typing import Any

from airflow_dex import cosmos, hooks, operators, sensors
from airflow_dex.admin import admin_dag
from airflow_dex.sandbox import Sandbox
from docgen.arguments import Arguments, Row
from docgen.markdown import paragraphs


def as_markdown() -> str:
    sections: dict[str, list[tuple[str, Any]]] = {
        "Operators": list(_public_in(operators)),
        "Sensors": list(_public_in(sensors)),
        "The hook": list(_public_in(hooks)),
        "Cosmos": [
            (cosmos.__name__, cosmos.DexSnowflakeProfileMapping),
            (cosmos.__name__, cosmos.DexProfileConfig),
        ],
        "The admin DAG": [("airflow_dex.admin", admin_dag)],
        "The sandbox": [("airflow_dex.sandbox", Sandbox)],
    }
    every = (_rows(public) for members in sections.values() for _, public in members)
    arguments = Arguments(["Argument", "Default", "Meaning"], every)
    parts = [arguments.shared_section()]
    for title, members in sections.items():
        parts.append(f"## {title}")
        for module, public in members:
            name, summary = public.__name__, _docstring(public)[0]
            parts += [
                f"### {name}",
                f"`from {module} import {name}`",
                summary,
                arguments.of_entry(_rows(public)),
            ]
    return paragraphs(parts)


def _public_in(package: Any) -> Iterator[tuple[str, Any]]:
    """Each `Dex` class and each documented function, with the module to import it from."""
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        module = importlib.import_module(found.name)
        for name, member in vars(module).items():
            is_own = getattr(member, "__module__", "") == found.name or name in getattr(module, "__all__", ())
            has_params = inspect.isfunction(member) and ":param" in (member.__doc__ or "")
            if is_own and (name.startswith("Dex") or has_params):
                yield found.name, member


def _rows(public: Any) -> list[Row]:
    """With the arguments that it inherits from our own classes."""
    rows: dict[str, Row] = {}
    for owner in getattr(public, "__mro__", [public]):
        if owner.__module__.startswith("airflow_dex."):
            defaults = _defaults(owner)
            for name, meaning in _docstring(owner)[1].items():
                rows.setdefault(name, (f"`{name}`", defaults[name], meaning))
    return list(rows.values())


def _docstring(owner: Any) -> tuple[str, dict[str, str]]:
    """The summary, and the text of each `:param` line."""
    summary, *rest = re.split(
        r"^:param (\w+): ", inspect.cleandoc(owner.__doc__ or "").replace("``", "`"), flags=re.M
    )
    return summary.strip(), dict(zip(rest[::2], rest[1::2], strict=True))


def _defaults(owner: Any) -> dict[str, str]:
    """Read from the source, since a default such as `deferrable` depends on the reader's Airflow settings."""
    node: Any = ast.parse(inspect.getsource(owner)).body[0]
    found = {ast.unparse(part.target): part.value for part in node.body if isinstance(part, ast.AnnAssign)}
    for part in (node, *node.body):
        if isinstance(part, ast.FunctionDef) and part.name in ("__init__", owner.__name__):
            args = part.args
            padded = [None] * (len(args.args) - len(args.defaults)) + args.defaults + args.kw_defaults
            found |= {arg.arg: value for arg, value in zip(args.args + args.kwonlyargs, padded, strict=True)}
    return {name: _shown(value, owner) for name, value in found.items()}


def _shown(default: ast.expr | None, owner: Any) -> str:
    match default:
        case None:
            return "required"
        case ast.Call(
            func=ast.Attribute(value=ast.Name("conf")), args=[ast.Constant(section), ast.Constant(key)]
        ):
            return f"`[{section!s}] {key!s}`"
        case ast.Name(name):
            return f"`{getattr(inspect.getmodule(owner), name)!r}`"
    return f"`{ast.unparse(default)}`"
