"""Checks reuse's footing, and what a project's `fresh_for` targets add up to."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from airflow_dex.core.billing.amounts import show_seconds
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.reuse import tested
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.dbt.declared import Declared
from airflow_dex.executions.dbt.lineage import Lineage
from airflow_dex.integration.cosmos.modes import IN_CONTAINER, mode_of, own_node
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.manifest import Manifest, Node
from airflow_dex.tools.dbt.preflight.finding import Finding, error, warning
from airflow_dex.tools.dbt.workspace import RUN_HOOKS

_DIFFERS_BY_RUN = re.compile(r"\{\{[^}]*\b(run_started_at|invocation_id)\b")


def tokens(context: ToolContext, build: Build | None) -> Iterator[Finding]:
    is_on = context.gate_context.live.in_force().sets("snowflake", "reuse_unchanged")
    if build:
        is_on |= bool(build.project.options.reuse_unchanged)
        is_on |= any(node.settings.reuse_unchanged for node in build.nodes)
    found = tested.read(context.database, context.account.name) if is_on else None
    if found and found.has_failed:
        yield warning(
            "The self-test found that change tokens miss changes on this account, so nothing is reused. "
            "Run `airflow-dex selftest` again, or turn reuse_unchanged off."
        )
    elif found and not found.is_confirmed:
        yield Finding(
            "note",
            "Reuse is on, and relies on change tokens, which the self-test has not confirmed on this account. "
            "Run `airflow-dex selftest` with this ledger.",
        )


def targets(context: ToolContext, build: Build, dags: Sequence[Any]) -> Iterator[Finding]:
    """`dags` are Airflow's. Their tasks tell which override applies to which model."""
    lineage, of_tasks = Lineage(Declared(_with_run_hooks(build))), _of_tasks(context, dags)
    effective: dict[str, float] = {}
    idle: dict[str, list[str]] = defaultdict(list)
    for node in build.manifest.ordered:
        own = node.settings.fresh_for
        if node.settings.fault:
            yield error(node.settings.fault)
            continue
        inherited, why = of_tasks.get(node.id, (context.policy.snowflake.fresh_for, ""))
        is_table = node.kind == "model" and node.materialized == "table"
        seconds = inherited if own is None and is_table else own
        if not seconds:
            continue
        if why := lineage.obstacle(node.id) or why or _other_obstacle(context, node):
            idle[why].append(node.name)
        else:
            effective[node.id] = seconds
    for why, names in idle.items():
        yield warning(f"fresh_for has no effect on {', '.join(names)}, as {why}.")
    if effective:
        yield _worst_chain(build.manifest, effective)
        yield from _relationships(build.manifest, lineage, effective)


def _with_run_hooks(build: Build) -> dict[str, Any]:
    """The manifest, with the project's on-run-start and on-run-end. It is parsed without them."""
    raw, settings = build.manifest.raw, build.project.settings() if build.project.folder else {}
    hooks = {f"operation.{key}": {"raw_code": _as_text(settings.get(key))} for key in RUN_HOOKS}
    return raw | {"nodes": raw["nodes"] | hooks}


def _as_text(hooks: Any) -> str:
    return ";".join(map(str, hooks)) if isinstance(hooks, list) else str(hooks or "")


def _other_obstacle(context: ToolContext, node: Node) -> str:
    if found := _DIFFERS_BY_RUN.search(node.raw.get("raw_code", "")):
        return f"its SQL has {found[1]}, which differs in each run"
    return "" if context.policy.enforced else "observe mode skips nothing"


def _of_tasks(context: ToolContext, dags: Sequence[Any]) -> dict[str, tuple[float, str]]:
    """By node, the policy's target for the Cosmos task that runs it, and why that task skips nothing, if so."""
    in_force, found = context.gate_context.live.in_force(), dict[str, tuple[float, str]]()

    def target(task: Any) -> float:
        labels = Labels.of(task)._replace(run_type="scheduled", bundle=context.policy.labels.bundle)
        return in_force.policy(task.dag_id, context.conn_id, labels).snowflake.fresh_for

    for task in (task for dag in dags for task in dag.tasks):
        if not (node := own_node(task).get("unique_id")):
            continue
        with suppress(DexRefusal):  # The policy's own check reports that.
            runner = task.dag.task_dict.get(getattr(task, "producer_task_id", ""), task)
            seconds, why = target(runner), ""
            if not task.dag.timetable.can_be_scheduled:
                why = f"{task.dag_id} has no scheduled runs"
            elif mode_of(type(runner)) in IN_CONTAINER:
                why = "dbt in a container has no ledger"
            elif not seconds and (seconds := target(task)):
                why = f"WATCHER's producer runs it. Write the override for {runner.task_id}, or use meta.dex"
            # Of several tasks that run one model, the one that skips most decides its age.
            found[node] = max(
                found.get(node, (seconds, why)), (seconds, why), key=lambda each: (not each[1], each[0])
            )
    return found


def _worst_chain(manifest: Manifest, effective: dict[str, float]) -> Finding:
    chains: dict[str, tuple[float, tuple[str, ...]]] = {}
    for node in manifest.ordered:
        age, chain = max((chains[key] for key in node.parents), default=(0.0, ()))
        if seconds := effective.get(node.id):
            age, chain = age + seconds, (*chain, f"{node.name} ({show_seconds(seconds)})")
        chains[node.id] = age, chain
    age, chain = max(chains.values())
    return Finding(
        "note",
        f"{len(effective):,} model(s) may be skipped for their age. At worst, data is {show_seconds(age)} older than "
        f"the schedule alone would leave it, through {', then '.join(chain)}.",
    )


def _relationships(manifest: Manifest, lineage: Lineage, effective: dict[str, float]) -> Iterator[Finding]:
    for test in manifest.ordered:
        child = test.raw.get("attached_node") or _tested_source(test)
        if (test.raw.get("test_metadata") or {}).get(
            "name"
        ) != "relationships" or child not in manifest.nodes:
            continue
        for parent in (key for key in test.parents if key != child and manifest.nodes[key].kind != "source"):
            lagging = (key for key in (parent, *lineage.ancestors(parent)) if key in effective)
            if key := next((key for key in lagging if _is_fed_past(manifest, child, key)), None):
                yield warning(
                    f"{test.name} can fail on new keys: {manifest.nodes[parent].name} may be older than "
                    f"{manifest.nodes[child].name}, as {manifest.nodes[key].name} has fresh_for. Remove that target, "
                    "or have the test leave out recent rows with its `where` config."
                )


def _tested_source(test: Node) -> str:
    """dbt attaches no node to a test of a source."""
    return next((key for key in reversed(test.parents) if key.startswith("source.")), "")


def _is_fed_past(manifest: Manifest, child: str, lagging: str) -> bool:
    """True if new rows can reach the child without passing through the lagging model."""
    seen, pending = {child, lagging}, [child] if child != lagging else []
    for key in pending:
        if not (parents := set(manifest.nodes[key].parents)):
            return True
        pending += parents - seen
        seen |= parents
    return False
