"""The keys and joins that a dbt project's tests declare."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field

from airflow_dex.guard import Name, parse_name
from airflow_dex.tools.dbt.manifest import Manifest, Node
from airflow_dex.tools.explore.joins import Join

_TESTS = ("unique", "unique_combination_of_columns", "relationships")


@dataclass(frozen=True)
class Declared:
    keys: list[tuple[Name, tuple[str, ...]]] = field(default_factory=list)
    joins: list[Join] = field(default_factory=list)


def declared_in(manifest: Manifest) -> Declared:
    """Collect the keys and joins that tests declare. A test with a `where` covers only some rows, and is skipped."""
    declared = Declared()
    for node in manifest.nodes.values():
        test = node.raw.get("test_metadata") or {}
        if test.get("name") not in _TESTS or node.config.get("where"):
            continue
        given, parents = test.get("kwargs") or {}, [manifest.nodes[key] for key in node.parents]
        with suppress(ValueError):  # An ephemeral model has no relation, and a test can be on an expression.
            subject = _relation(given.get("model", ""), parents)
            columns = tuple(map(_column, given.get("combination_of_columns") or [given.get("column_name")]))
            if test["name"] == "relationships":
                parent, key = _relation(given.get("to", ""), parents), _column(given.get("field"))
                declared.joins.append(Join(subject, columns[0], parent, key, "declared"))
            else:
                declared.keys.append((subject, columns))
    return declared


def _relation(call: str, nodes: list[Node]) -> Name:
    """Return the relation that a ref() or source() names. dbt records a test's subject only if it is a model."""
    quoted = re.findall(r"""['"]([^'"]+)['"]""", call)
    for node in nodes:
        source, name = node.raw.get("source_name"), node.raw["name"]
        is_named = [source, name] == quoted if "source(" in call else not source and name in quoted
        if is_named and node.relation:
            return node.relation
    raise ValueError(call)


def _column(written: str | None) -> str:
    [name] = parse_name(written or "")
    return name
