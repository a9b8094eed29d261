"""Approximates a model's SQL from an uncompiled manifest. The result is analysed, and never run."""

from __future__ import annotations

from typing import Any

from jinja2 import StrictUndefined
from jinja2.sandbox import SandboxedEnvironment

from airflow_dex.tools.dbt.manifest import Manifest, Node


class _Macro(StrictUndefined):
    """Renders an unknown macro as a value. If the macro writes or chooses a clause, rendering or parsing fails."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _PROBED:
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self

    def __str__(self) -> str:  # type: ignore[override]
        return "(1 + 1)"


_PROBED = ("unsafe_callable", "alters_data", "jinja_pass_arg")
"""The attributes that Jinja looks up on anything that it calls."""

_JINJA = SandboxedEnvironment(undefined=_Macro, extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])


def rendered(node: Node, manifest: Manifest) -> str | None:
    """As for a full refresh, with each parent named by its id in double quotes. None if rendering fails."""
    parents = [manifest.nodes[key] for key in node.parents]

    def ref(*names: str, **version: Any) -> str:
        return next(f'"{p.id}"' for p in parents if p.kind != "source" and p.raw["name"] == names[-1])

    def source(source_name: str, name: str) -> str:
        return next(f'"{p.id}"' for p in parents if (p.raw.get("source_name"), p.name) == (source_name, name))

    try:
        return _JINJA.from_string(node.raw["raw_code"]).render(
            ref=ref, source=source, config=lambda *_, **__: "", is_incremental=lambda: False, this="this"
        )
    except Exception:  # A template can raise anything.
        return None
