"""What each selected node waits for."""

from __future__ import annotations

from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.manifest import TESTS


def waits_for(build: Build) -> dict[str, list[str]]:
    """Nodes that are not selected stay in, at no cost, since order passes through them."""
    selected = {node.id for node in build.nodes}
    after_all = build.project.selection.tests == "all"
    graph: dict[str, list[str]] = {"built": []}
    passed = {}
    """What a node's children wait for, where that is more than the node."""
    for node in build.nodes:
        if node.kind in TESTS and len(node.parents) == 1 and not after_all:
            passed[node.parents[0]] = step = f"tested {node.parents[0]}"
            graph.setdefault(step, []).append(node.id)
    for node in build.manifest.ordered:
        if node.kind not in TESTS:
            graph[node.id] = [passed.get(key, key) for key in dict.fromkeys(node.parents)]
            graph["built"].append(node.id)
        elif node.id in selected:
            graph[node.id] = ["built"] if after_all else list(dict.fromkeys(node.parents))
    return graph


def starts_dbt(build: Build) -> set[str]:
    """The nodes that begin a task of their own. A model's tests share one task, or all tests do."""
    after_all = build.project.selection.tests == "all"
    first_tests = {() if after_all else n.parents[:1]: n.id for n in build.nodes if n.kind in TESTS}
    others = (n.id for n in build.nodes if n.kind not in TESTS and n.materialized != "ephemeral")
    return {*first_tests.values(), *others}
