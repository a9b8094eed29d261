"""Works out what each selected node waits for, and when each step of that graph ends."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence

from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.manifest import TESTS


def dependencies(build: Build) -> dict[str, list[str]]:
    """Map each step to the steps that it waits for. Unselected nodes stay in, at no cost, to preserve the order."""
    selected = {node.id for node in build.nodes}
    after_all = build.project.selection.tests == "all"
    graph: dict[str, list[str]] = {"built": []}
    passed = {}  # By tested node, the step that its children wait for: the end of its tests.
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


def task_starters(build: Build) -> set[str]:
    """Return the nodes that begin a task of their own. A model's tests share one task, or all tests do."""
    after_all = build.project.selection.tests == "all"
    first_tests = {() if after_all else n.parents[:1]: n.id for n in build.nodes if n.kind in TESTS}
    others = (n.id for n in build.nodes if n.kind not in TESTS and n.materialized != "ephemeral")
    return {*first_tests.values(), *others}


def finish_times(
    waits_for: Mapping[str, Sequence[str]], seconds: Mapping[str, float], slots: int
) -> dict[str, float]:
    """Return when each step ends.

    A step starts once its predecessors have ended and a slot is free. A step of 0 seconds needs no slot.

    >>> finish_times({"a": [], "b": [], "c": ["a", "b"]}, {"a": 5, "b": 3, "c": 1}, slots=2)
    {'a': 5.0, 'b': 3.0, 'c': 6.0}
    """
    waiting = {key: len(earlier) for key, earlier in waits_for.items()}
    followers: dict[str, list[str]] = {key: [] for key in waits_for}
    for key, earlier in waits_for.items():
        for other in earlier:
            followers[other].append(key)
    ready = sorted((0.0, key) for key, count in waiting.items() if not count)
    free_at = [0.0] * min(slots, len(waits_for))
    ends: dict[str, float] = {}
    while ready:
        end, key = heapq.heappop(ready)
        if took := seconds.get(key):
            end = max(end, free_at[0]) + took
            heapq.heapreplace(free_at, end)
        ends[key] = end
        for follower in followers[key]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, (max(ends[other] for other in waits_for[follower]), follower))
    return ends
