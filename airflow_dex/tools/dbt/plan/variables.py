"""Tells whether a project variable has changed a node. A manifest does not hold the variables' values."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from airflow_dex.integration.dbt_files import read_yaml
from airflow_dex.tools.dbt.manifest import Manifest, Node

ANY = "*"
"""Stands for a variable whose name is computed."""

_READ = re.compile(r"""(?<![\w.])var\s*\(\s*(?:\\?['"]([^'"\\]+)\\?['"]\s*[,)])?""")
_RENAMED = re.compile(r"=\s*var\s*-?%\}()")
_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_RELATION = re.compile(r'(?:"[^"]*"|[\w$]+)(?:\.(?:"[^"]*"|[\w$]+)){2}')


def in_sql(manifest: Manifest, node: Node) -> set[str]:
    """Return the variables that a node's code, test arguments and macros read."""
    macros = (manifest.raw["macros"].get(key, {}).get("macro_sql", "") for key in manifest.macros_of(node))
    arguments = (node.raw.get("test_metadata") or {}).get("kwargs")
    return _read_by([node.raw.get("raw_code") or "", json.dumps(arguments), *macros])


def in_config(node: Node) -> set[str]:
    """Return the variables that a node's hooks and other settings read. Compiled SQL does not show them."""
    settings = (
        node.raw.get(key) for key in ("unrendered_config", "unrendered_database", "unrendered_schema")
    )
    return _read_by([json.dumps(each) for each in settings if each])


def differing(before: Path, after: Path) -> set[str]:
    """Return the variables whose values differ between two project folders."""
    old, new = _values(before), _values(after)
    return {key[-1] for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def comparable(manifest: Manifest, sql: str) -> str:
    """Replace relations in compiled SQL with node ids, so that a different target does not count as a change."""
    return _RELATION.sub(lambda name: manifest.ids_by_written_name.get(name[0], name[0]), sql).strip()


def _read_by(texts: list[str]) -> set[str]:
    tags = (tag for text in texts if "var" in text for tag in _TAG.findall(text))
    return {name or ANY for tag in tags for name in (*_READ.findall(tag), *_RENAMED.findall(tag))}


def _values(folder: Path) -> dict[tuple[str, ...], Any]:
    """Read a project's variables. A mapping may be one value or a package's variables, so it is listed both ways."""
    values: dict[tuple[str, ...], Any] = {}
    for path in filter(Path.exists, (folder / "dbt_project.yml", folder / "vars.yml")):
        for name, value in (read_yaml(path, may_be_empty=True).get("vars") or {}).items():
            values[name,] = value
            if isinstance(value, dict):
                values |= {(name, key): each for key, each in value.items()}
    return values
