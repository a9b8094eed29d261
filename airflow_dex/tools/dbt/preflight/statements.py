"""Puts a project's models, tests and hooks through the guard."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial

from airflow_dex.core.snowflake import catalog
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Known, Sources, check, relations, split
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.manifest import Node
from airflow_dex.tools.dbt.preflight.finding import Finding, error, warning
from airflow_dex.tools.dbt.preflight.templates import UNKNOWN, Renderer
from airflow_dex.tools.words import some

_CREATES = {"dynamic_table": "dynamic table", "materialized_view": "materialized view"}


def guarded(context: ToolContext, build: Build) -> Iterator[Finding]:
    listed, target, renderer = context.policy.snowflake, build.target, Renderer(build)
    # The check of the sources names each declared one that is not listed.
    own = {node.relation for node in build.manifest.nodes.values() if node.relation}
    exists = cache(partial(catalog.has, context.account.metadata))
    operations = [node for node in build.manifest.nodes.values() if node.kind == "operation"]
    refused: dict[str, dict[str, None]] = defaultdict(dict)
    partly: dict[str, None] = {}
    for node in (*build.nodes, *operations):
        variables: dict[str, str | None] = {}
        for where, sql, is_whole in _sent_by(node, renderer):
            partly |= {} if is_whole else {node.name: None}
            try:
                for statement in split(sql):
                    read = relations(statement, target.database, target.schema) if listed.readable else ()
                    own |= {name for name in read if UNKNOWN in " ".join(name).upper()}
                    verdict = check(
                        statement,
                        "write",
                        warehouses=listed.warehouses,
                        allow=listed.allow_outside_spend,
                        sources=Sources(listed.readable, target.database, target.schema, own),
                        known=Known(variables.get, exists),
                    )
                    variables.update(verdict.variables)
                    own.update(verdict.creates)
            except DexRefusal as refusal:
                if UNKNOWN in refusal.message.upper() or (refusal.code == "sql_malformed" and not is_whole):
                    partly[node.name] = None
                else:  # The line would be one of the rendered text, which nobody has seen.
                    refused[f"[{refusal.code}] {refusal.message.partition(': ')[2]}"][where] = None
    for message, places in refused.items():
        yield error(f"The guard would refuse {some(places)}: {context.policy.located(message)}")
    if partly:
        yield warning(
            f"The SQL of {some(partly)} depends on what only a run knows, so it was checked in part. "
            "Run it in observe mode, and then `airflow-dex replay`."
        )


def _sent_by(node: Node, renderer: Renderer) -> Iterator[tuple[str, str, bool]]:
    """Each text with where it stands, and whether all of it could be rendered."""
    config, name = node.config, node.raw.get("relation_name")
    code = node.raw.get("raw_code") if node.raw.get("language", "sql") == "sql" else ""
    templates = [
        (f"the sql_header of {node.name}", config.get("sql_header")),
        *((f"a pre-hook of {node.name}", hook["sql"]) for hook in config.get("pre-hook") or ()),
        (node.name, code),
        *((f"a post-hook of {node.name}", hook["sql"]) for hook in config.get("post-hook") or ()),
    ]
    for where, template in templates:
        for is_incremental in {False, node.materialized == "incremental"} if template else ():
            texts, is_whole = renderer.render(node, str(template), is_incremental=is_incremental)
            yield from ((where, text, is_whole) for text in texts)
    if compiled := code and node.raw.get("compiled_code"):
        yield node.name, compiled, True
    if kind := _CREATES.get(node.materialized):
        yield node.name, f"create or replace {kind} {name} as select 1", True
    if config.get("automatic_clustering") and config.get("cluster_by"):
        yield node.name, f"alter table {name} resume recluster", True
