"""The little that exploring needs from dbt's manifest.json: declared keys and joins, and what is downstream."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, parse_name


@dataclass
class Manifest:
    keys: list[tuple[Name, tuple[str, ...]]] = field(default_factory=list)
    joins: list[tuple[Name, str, Name, str]] = field(default_factory=list)
    """The child and its column, then the parent and its."""
    ids: dict[Name, list[str]] = field(default_factory=lambda: defaultdict(list))
    children: dict[str, list[str]] = field(default_factory=dict)

    def downstream(self, relation: Name) -> list[str]:
        """The unique ids of the models and snapshots that are built from it, directly or not."""
        pending = list(self.ids.get(relation, ()))
        seen: set[str] = set()
        while pending:
            new = set(self.children.get(pending.pop(), ())) - seen
            seen |= new
            pending += new
        return sorted(node for node in seen if node.startswith(("model.", "snapshot.")))


def read(path: str | Path | None) -> Manifest:
    if path is None:
        return Manifest()
    try:
        return _parse(json.loads(Path(path).read_bytes()))
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
    except (ValueError, KeyError, TypeError, AttributeError):
        cause = "is not a dbt manifest"
    raise DexRefusal(
        "bad_argument", f"{path} {cause}. Give the target/manifest.json that `dbt parse` writes."
    )


def _parse(document: dict[str, Any]) -> Manifest:
    nodes, manifest = document["nodes"] | document["sources"], Manifest(children=document["child_map"])
    for unique_id, node in nodes.items():
        with suppress(ValueError):  # An ephemeral model has no relation, and a test can be on an expression.
            if node["resource_type"] != "test":
                manifest.ids[_relation(node)].append(unique_id)
            elif node.get("test_metadata") and not node["config"].get("where"):
                _declare(manifest, node, [nodes[i] for i in node["depends_on"]["nodes"] if i in nodes])
    return manifest


def _declare(manifest: Manifest, test: dict[str, Any], parents: list[dict[str, Any]]) -> None:
    kind, given = test["test_metadata"]["name"], test["test_metadata"]["kwargs"]
    if kind not in ("unique", "unique_combination_of_columns", "relationships"):
        return
    subject = _relation(_meant(given.get("model", ""), parents))
    columns = tuple(map(_column, given.get("combination_of_columns") or [given.get("column_name")]))
    if kind == "relationships":
        parent = _relation(_meant(given.get("to", ""), parents))
        manifest.joins.append((subject, columns[0], parent, _column(given.get("field"))))
    else:
        manifest.keys.append((subject, columns))


def _meant(call: str, nodes: list[dict[str, Any]]) -> dict[str, Any]:
    """The node that a ref() or source() names. dbt records which one a test is on for models only."""
    quoted = re.findall(r"""['"]([^'"]+)['"]""", call)
    for node in nodes:
        source = node.get("source_name")
        if [source, node["name"]] == quoted if "source(" in call else not source and node["name"] in quoted:
            return node
    raise ValueError(call)


def _relation(node: dict[str, Any]) -> Name:
    return parse_name(node.get("relation_name") or "")


def _column(written: str | None) -> str:
    [name] = parse_name(written or "")
    return name
