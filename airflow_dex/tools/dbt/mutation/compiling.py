"""Has dbt compile one model and its tests."""

from __future__ import annotations

from dataclasses import replace

from sqlglot.errors import SqlglotError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.options import Options
from airflow_dex.tools.dbt.manifest import Manifest, Node
from airflow_dex.tools.dbt.mutation.mutants import Query
from airflow_dex.tools.dbt.words import some
from airflow_dex.tools.dbt.workspace import Workspace


def compile_model(dbt: Workspace, name: str, options: Options) -> tuple[Manifest, Node, Query]:
    """An incremental model is compiled as for a full refresh. A macro may query, but not write."""
    dbt.run(
        "compile",
        f"--select={name}",
        "--full-refresh",
        "--indirect-selection=eager",
        gated=replace(options, access="read"),
    )
    manifest = dbt.manifest()
    models = [node for node in manifest.ordered if node.kind == "model"]
    found = [node for node in models if node.name == name and node.raw.get("compiled_code")]
    if len(found) != 1:
        raise DexRefusal(
            "bad_argument",
            f"{name!r} is not the name of one model. There are: {some(m.name for m in models)}.",
        )
    [model] = found
    try:
        if model.raw.get("language") != "sql":
            raise SqlglotError
        return manifest, model, Query(model.raw["compiled_code"].strip().removesuffix(";"))
    except (SqlglotError, RecursionError):
        raise DexRefusal(
            "bad_argument", f"{name} is not SQL that sqlglot can parse, so it cannot be mutated."
        ) from None
