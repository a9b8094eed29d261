"""Tells whether a node will send the same SQL as in its earlier runs. Only such runs can make a plan refuse."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, NamedTuple

from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.manifest import DBTS_MACROS, Node

_VARIES = re.compile(r"\b(var|env_var|run_query|statement)\s*\(|\b(run_started_at|modules\.datetime)\b")


class _Source(NamedTuple):
    edited: float
    varies: bool


class Edits:
    """Tracks when each node's source was last edited.

    A node's source is its own file, its macros, and the source of the views and ephemeral models that it reads.
    """

    def __init__(self, build: Build) -> None:
        self._build = build
        self._edited_at = cache(self._read_mtime)
        self._macro = cache(lambda key: self._own_source(build.manifest.raw["macros"].get(key, {})))

    def last_edit(self, node: Node) -> float:
        """Return when the node's source or the project's settings were last edited."""
        return max(self._sources[node.id].edited, self._edited_at("dbt_project.yml"))

    def varies(self, node: Node) -> bool:
        """True if the node's SQL can change with no edit, as an incremental model's does after its first build."""
        return node.materialized == "incremental" or self._sources[node.id].varies

    @cached_property
    def _sources(self) -> dict[str, _Source]:
        manifest, found = self._build.manifest, dict[str, _Source]()
        for node in manifest.ordered:
            macros = (key for key in manifest.macros_of(node) if not key.startswith(DBTS_MACROS))
            views = (key for key in node.parents if manifest.nodes[key].is_view)
            parts = [self._own_source(node.raw), *map(self._macro, macros), *map(found.__getitem__, views)]
            found[node.id] = _Source(max(part.edited for part in parts), any(part.varies for part in parts))
        return found

    def _own_source(self, raw: dict[str, Any]) -> _Source:
        """Describe the source of one node or macro, without what it depends on."""
        path = raw.get("original_file_path") if self._build.manifest.is_own(raw) else None
        return _Source(
            self._edited_at(path), bool(_VARIES.search(raw.get("raw_code") or raw.get("macro_sql") or ""))
        )

    def _read_mtime(self, path: str | None) -> float:
        project = self._build.project
        if project.folder and path:
            with suppress(OSError):
                return (project.folder / path).stat().st_mtime
        return self._build.manifest.generated_at if project.manifest else 0
