"""The nodes that a dbt run would build, and the target that it would build them in."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.manifest import BUILT, TESTS, Manifest, Node
from airflow_dex.tools.dbt.project import Project, Selection
from airflow_dex.tools.dbt.target import Target, target_of
from airflow_dex.tools.dbt.workspace import workspace


@dataclass(frozen=True)
class Build:
    project: Project
    target: Target
    manifest: Manifest
    nodes: list[Node]
    """The selected nodes, parents first."""


def load(project: Project, context: ToolContext) -> Build:
    """Select nodes as Cosmos would: with Cosmos's selector if given a manifest, and otherwise with `dbt ls`."""
    target, selection = target_of(project, context), project.selection
    if project.manifest:
        manifest = Manifest.read(project.manifest)
        ids = _selected_by_cosmos(manifest, selection, project.folder or Path())
    else:
        with workspace(project, context, target) as dbt:
            lines = dbt.run("ls", "--quiet", "--output=json", "--output-keys=unique_id", *_flags(selection))
            manifest = dbt.manifest()
        ids = {
            json.loads(line)["unique_id"] for line in lines.splitlines() if line.startswith('{"unique_id"')
        }
    nodes = [node for node in manifest.ordered if node.id in ids and is_run(node, selection)]
    if not nodes:
        raise DexRefusal(
            "bad_argument", "No node of the dbt project is selected. Check the selection with `dbt ls`."
        )
    return Build(project, target, manifest, nodes)


def is_run(node: Node, selection: Selection) -> bool:
    """True if a run executes the node, once selected. Tests and freshness checks can be switched off."""
    if node.kind == "source":
        limits = node.raw.get("freshness") or {}
        return selection.freshness and any(
            (limits.get(key) or {}).get("count") for key in ("warn_after", "error_after")
        )
    return selection.tests != "none" if node.kind in TESTS else node.kind in BUILT


def _flags(selection: Selection) -> list[str]:
    flags = [f"--select={text}" for text in selection.select] + [
        f"--exclude={text}" for text in selection.exclude
    ]
    return [f"--selector={selection.selector}"] if selection.selector else flags


def _selected_by_cosmos(manifest: Manifest, selection: Selection, folder: Path) -> set[str]:
    if not (selection.select or selection.exclude or selection.selector):
        return set(manifest.nodes)
    from cosmos.constants import DbtResourceType
    from cosmos.dbt.graph import DbtNode
    from cosmos.dbt.selector import YamlSelectors, select_nodes
    from cosmos.exceptions import CosmosValueError

    nodes = {
        node.id: DbtNode(
            node.id,
            DbtResourceType(node.kind),
            list(node.parents),
            folder,
            Path(node.raw["original_file_path"]),
            node.raw["package_name"],
            node.raw.get("tags") or [],
            node.config,
            fqn=node.raw["fqn"],
        )
        for node in manifest.ordered
        if node.kind != "unit_test"
    }
    try:
        select, exclude = list(selection.select), list(selection.exclude)
        if selection.selector:
            found = YamlSelectors.parse(manifest.raw.get("selectors") or {}, True).get_parsed(
                selection.selector
            )
            if not found:
                raise CosmosValueError(
                    f"The manifest has no selector {selection.selector!r} that Cosmos can use"
                )
            select, exclude = found["select"], found["exclude"]
        ids = set(select_nodes(folder, nodes, select, exclude))
    except CosmosValueError as error:
        raise DexRefusal("bad_argument", f"{error}. Correct the selection.") from None
    excluded = set(select_nodes(folder, nodes, exclude)) if exclude else set()
    return ids | {test.id for key in ids for test in manifest.tests_of(manifest.nodes[key])} - excluded
