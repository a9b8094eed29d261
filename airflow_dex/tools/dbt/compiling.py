"""Gets nodes' compiled SQL, where that needs no warehouse."""

from __future__ import annotations

import logging
from collections.abc import Iterable

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.options import Options
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.manifest import Manifest, Node
from airflow_dex.tools.dbt.workspace import workspace

log = logging.getLogger(__name__)

_QUERYING_MACROS = {"macro.dbt.run_query", "macro.dbt.statement"}

_MAX_NAMED = 200
"""The most nodes to select by name. dbt searches the project for each, so beyond this, compiling all is quicker."""


def compiled_for_free(build: Build, context: ToolContext, nodes: Iterable[Node]) -> dict[str, str]:
    """Return compiled SQL by node id, from the manifest or else from dbt. Skip nodes whose macros send queries."""
    nodes = list(nodes)
    found = {node.id: node.raw["compiled_code"] for node in nodes if node.raw.get("compiled_code")}
    wanted = [node for node in nodes if node.id not in found and not _sends_queries(build.manifest, node)]
    if not (wanted and build.project.folder and build.project.executable()):
        return found
    try:
        with workspace(build.project, context, build.target) as dbt:
            dbt.run(
                "compile",
                *_flags(build.manifest, wanted),
                "--indirect-selection=empty",
                gated=Options("read", 0),
            )
            compiled = dbt.manifest().nodes
    except DexRefusal as refusal:
        if refusal.retryable:
            raise
        log.warning("dbt could not compile the project for free: %s", refusal)
        return found
    for node in wanted:
        again = compiled.get(node.id)
        # A folder that has changed since the manifest was written holds some other SQL.
        if again and again.raw.get("compiled_code") and again.raw["checksum"] == node.raw["checksum"]:
            found[node.id] = again.raw["compiled_code"]
    return found


def selecting(nodes: Iterable[Node], flag: str = "select") -> list[str]:
    """Return dbt's flags for exactly these nodes. A bare name would also select a folder or another's unit test."""
    return [
        f"--{flag}=fqn:{'.'.join(node.raw['fqn']).replace(' ', '?')},resource_type:{node.kind}"
        for node in nodes
    ]


def _flags(manifest: Manifest, wanted: list[Node]) -> list[str]:
    if len(wanted) <= _MAX_NAMED:
        return selecting(wanted)
    kinds = {node.kind for node in wanted}
    querying = (node for node in manifest.ordered if node.kind in kinds and _sends_queries(manifest, node))
    return [*(f"--select=resource_type:{kind}" for kind in kinds), *selecting(querying, "exclude")]


def _sends_queries(manifest: Manifest, node: Node) -> bool:
    """True if compiling the node sends a query. dbt's own macros do not count: they read only metadata."""
    ephemeral = (
        manifest.nodes[key] for key in node.parents if manifest.nodes[key].materialized == "ephemeral"
    )
    return not _QUERYING_MACROS.isdisjoint(manifest.macros_of(node)) or any(
        _sends_queries(manifest, p) for p in ephemeral
    )
