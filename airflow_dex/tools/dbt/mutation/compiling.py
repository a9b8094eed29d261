"""Finds the models between a model and its tests, and has dbt compile them all."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from sqlglot.errors import SqlglotError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.options import Options
from airflow_dex.tools.dbt.compiling import selecting
from airflow_dex.tools.dbt.manifest import Manifest, Node
from airflow_dex.tools.dbt.mutation.mutants import Query
from airflow_dex.tools.dbt.workspace import Workspace
from airflow_dex.tools.words import some


def compile_model(dbt: Workspace, name: str, options: Options) -> tuple[Manifest, Node, Query]:
    """Compile a model and its tests, as for a full refresh. A macro may query, but not write."""
    manifest = _compile(dbt, [f"--select={name}"], options)
    models = [node for node in manifest.ordered if node.kind == "model"]
    found = [node for node in models if node.name == name and node.raw.get("compiled_code")]
    if len(found) != 1:
        raise DexRefusal(
            "bad_argument",
            f"{name!r} is not the name of one model. There are: {some(m.name for m in models)}.",
        )
    [model] = found
    if children := list(filter(can_be_inlined, models_between(manifest, model, manifest.tests_of(model)))):
        manifest = _compile(dbt, selecting([model, *children]), options)
    try:
        if model.raw.get("language") != "sql":
            raise SqlglotError
        return manifest, model, Query(model.raw["compiled_code"].strip().removesuffix(";"))
    except (SqlglotError, RecursionError):
        raise DexRefusal(
            "bad_argument", f"{name} is not SQL that sqlglot can parse, so it cannot be mutated."
        ) from None


def _compile(dbt: Workspace, selection: list[str], options: Options) -> Manifest:
    flags = ("--full-refresh", "--indirect-selection=eager")
    dbt.run("compile", *selection, *flags, gated=replace(options, access="read"))
    return dbt.manifest()


def models_between(manifest: Manifest, model: Node, tests: Iterable[Node]) -> list[Node]:
    """List the models between a model and its tests, parents first. A build would remake them before the tests ran."""
    below, found = manifest.with_descendants([model.id]) - {model.id}, set()
    pending = [key for test in tests for key in test.parents]
    for key in pending:
        if key in below and key not in found:
            found.add(key)
            pending += manifest.nodes[key].parents
    return [node for node in manifest.ordered if node.id in found]


def can_be_inlined(node: Node) -> bool:
    """True if a node's rows come from its query alone. A snapshot or an incremental model keeps earlier rows."""
    is_sql = node.kind == "model" and node.raw.get("language") == "sql"
    return is_sql and node.materialized in ("view", "table", "ephemeral")
