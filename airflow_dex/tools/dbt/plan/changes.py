"""Finds the nodes that have changed since an earlier version of the project, for `plan --against`."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.compiling import compiled_for_free
from airflow_dex.tools.dbt.manifest import Manifest, Node, macros_called
from airflow_dex.tools.dbt.plan import variables
from airflow_dex.tools.dbt.workspace import workspace


@dataclass(frozen=True)
class Difference:
    before: Manifest
    changes: dict[str, str]
    not_compared: dict[str, list[str]]
    """The nodes that may have changed, each with the variables that it reads."""


def difference(build: Build, context: ToolContext, against: Path) -> Difference:
    """Compare a build with an earlier project. `against` is that project's manifest or folder."""
    if against.is_dir():
        with workspace(replace(build.project, folder=against), context, build.target) as dbt:
            dbt.run("parse")
            before = dbt.manifest()
    else:
        before = Manifest.read(against)
    found = _by_manifest(before, build.manifest)
    reads = {
        node: names
        for node in build.manifest.ordered
        if node.id not in found
        and (names := variables.in_sql(build.manifest, node) | variables.in_config(node))
    }
    if against.is_dir() and build.project.folder:
        differing = variables.differing(against, build.project.folder) - build.project.vars.keys()
        changed = {
            n: bool(names & differing or (differing and variables.ANY in names)) for n, names in reads.items()
        }
    else:
        changed = _by_compiled_sql(build, context, before, list(reads))
    return Difference(
        before,
        found | {node.id: "variable" for node, is_changed in changed.items() if is_changed},
        {node.id: sorted(names) for node, names in reads.items() if node not in changed},
    )


def _by_compiled_sql(
    build: Build, context: ToolContext, before: Manifest, nodes: list[Node]
) -> dict[Node, bool]:
    """Say for each node whether its compiled SQL has changed. Leave out the nodes that cannot be compared."""
    old = {node: sql for node in nodes if (sql := before.nodes[node.id].raw.get("compiled_code"))}
    new, changed = compiled_for_free(build, context, old), {}
    for node in (node for node in old if node.id in new):
        now = variables.comparable(build.manifest, new[node.id])
        differs = old[node].strip() != new[node.id].strip() and variables.comparable(before, old[node]) != now
        # An incremental model that does not read itself may have been compiled without its incremental part.
        is_partial = node.materialized == "incremental" and node.id not in now
        if differs or not (is_partial or variables.in_config(node)):
            changed[node] = differs
    return changed


def _by_manifest(before: Manifest, after: Manifest) -> dict[str, str]:
    """Map each changed node's id to what changed: added, removed, code, config or macro."""
    macros = _changed_macros(before.raw["macros"], after.raw["macros"])
    found = {key: "removed" for key in before.nodes if key not in after.nodes}
    for key, node in after.nodes.items():
        if (old := before.nodes.get(key)) is None:
            found[key] = "added"
        elif old.raw.get("checksum") != node.raw.get("checksum"):
            found[key] = "code"
        elif _config(old) != _config(node):
            found[key] = "config"
        elif not macros.isdisjoint(macros_called(node.raw)):
            found[key] = "macro"
    return found


def _config(node: Node) -> list[Any]:
    """Return a node's unrendered config, so that a different target does not count as a change."""
    written = {
        k: v
        for k, v in (node.raw.get("unrendered_config") or {}).items()
        if k not in ("tags", "docs", "meta")
    }
    return [written, *map(node.raw.get, ("identifier", "unrendered_database", "unrendered_schema"))]


def _changed_macros(before: dict[str, Any], after: dict[str, Any]) -> set[str]:
    """Return the macros whose SQL changed, and every macro that calls one."""
    callers = defaultdict(set)
    for key, macro in after.items():
        for called in macros_called(macro):
            callers[called].add(key)
    pending = [
        key for key, macro in after.items() if before.get(key, {}).get("macro_sql") != macro["macro_sql"]
    ]
    changed = set(pending)
    for key in pending:
        pending += callers[key] - changed
        changed |= callers[key]
    return changed
