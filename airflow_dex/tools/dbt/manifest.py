"""The parts of dbt's manifest.json that the tools read."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.dbt.declared import relation_of
from airflow_dex.executions.dbt.settings import NodeSettings
from airflow_dex.guard import Name

TESTS = ("test", "unit_test")
DBTS_MACROS = ("macro.dbt.", "macro.dbt_snowflake.")
BUILT = ("model", "seed", "snapshot")


@dataclass(frozen=True, eq=False)
class Node:
    id: str
    name: str
    kind: str
    parents: tuple[str, ...]
    config: dict[str, Any]
    raw: dict[str, Any]
    """The node's whole entry in the manifest."""

    @property
    def materialized(self) -> str:
        return self.config.get("materialized") or self.kind

    @property
    def is_view(self) -> bool:
        """True for a view or an ephemeral model: dbt computes no row to build it, and its readers do the work."""
        return self.materialized in ("view", "ephemeral")

    @property
    def builds(self) -> bool:
        """True if dbt leaves a table or a view for the node."""
        return self.kind in BUILT and self.relation is not None

    @cached_property
    def settings(self) -> NodeSettings:
        return NodeSettings.of(self.id, self.raw)

    @cached_property
    def relation(self) -> Name | None:
        name = relation_of(self.raw)
        return name if len(name) == 3 else None


def macros_called(raw: dict[str, Any]) -> list[str]:
    """Return the ids of the macros that a node or a macro calls directly."""
    return list((raw.get("depends_on") or {}).get("macros", ()))


class Manifest:
    def __init__(self, raw: dict[str, Any]) -> None:
        self.raw, self.metadata = raw, raw["metadata"]
        self.generated_at = datetime.fromisoformat(self.metadata["generated_at"]).timestamp()
        found = {**raw["sources"], **raw["nodes"], **raw.get("unit_tests", {})}
        self.nodes = {
            key: Node(
                key,
                node["name"] + (f"_v{node['version']}" if node.get("version") else ""),
                node["resource_type"],
                tuple(
                    parent for parent in (node.get("depends_on") or {}).get("nodes", ()) if parent in found
                ),
                node.get("config") or {},
                node,
            )
            for key, node in found.items()
        }
        order = TopologicalSorter({key: node.parents for key, node in self.nodes.items()}).static_order()
        self.ordered = [self.nodes[key] for key in order]
        """All nodes, parents before their children."""

    @classmethod
    def read(cls, path: Any) -> Manifest:
        """Read a manifest.json from a Path or from Airflow's ObjectStoragePath."""
        try:
            return cls(json.loads(path.read_bytes()))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            cause = getattr(error, "strerror", None) or f"it is not a manifest ({type(error).__name__})"
            raise DexRefusal(
                "bad_argument",
                f"{path} cannot be read: {cause}. Give the target/manifest.json that `dbt parse` writes.",
            ) from None

    @cached_property
    def children(self) -> dict[str, list[str]]:
        children = defaultdict(list)
        for node in self.nodes.values():
            for parent in node.parents:
                children[parent].append(node.id)
        return children

    def with_descendants(self, ids: Iterable[str]) -> set[str]:
        found = set(ids)
        pending = list(found)
        while pending:
            new = set(self.children[pending.pop()]) - found
            found |= new
            pending += new
        return found

    def downstream(self, relation: Name) -> list[str]:
        """Return the ids of the models and snapshots that are built from a relation, directly or not."""
        children = [child for key in self._ids_by_relation.get(relation, ()) for child in self.children[key]]
        found = self.with_descendants(children)
        return sorted(key for key in found if self.nodes[key].kind in ("model", "snapshot"))

    @cached_property
    def _ids_by_relation(self) -> dict[Name | None, list[str]]:
        ids = defaultdict(list)
        for node in self.nodes.values():
            ids[node.relation].append(node.id)
        return ids

    def tests_of(self, node: Node) -> list[Node]:
        return [self.nodes[key] for key in self.children[node.id] if self.nodes[key].kind in TESTS]

    @cached_property
    def ids_by_written_name(self) -> dict[str, str]:
        """Node ids, by the relation's name as it appears in compiled SQL."""
        return {name: node.id for node in self.nodes.values() if (name := node.raw.get("relation_name"))}

    def macros_of(self, node: Node) -> set[str]:
        """Return the ids of the macros that a node calls, directly or not. dbt's own macros are not followed."""
        found, pending = set(), list(macros_called(node.raw))
        for key in pending:
            if key not in found:
                found.add(key)
                if not key.startswith(DBTS_MACROS):
                    pending += macros_called(self.raw["macros"].get(key, {}))
        return found

    def is_own(self, raw: dict[str, Any]) -> bool:
        """True if a node or macro belongs to the project, and not to a package."""
        return bool(raw.get("package_name") == self.metadata.get("project_name"))

    def built_relations(self) -> set[Name]:
        return {node.relation for node in self.nodes.values() if node.relation and node.kind != "source"}
