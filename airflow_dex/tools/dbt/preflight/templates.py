"""Renders a project's SQL and hooks without dbt or Snowflake, as far as the manifest allows.

The project's and its packages' macros are expanded. What only a run could know is `UNKNOWN`: false, empty, and
written as a name. The result is checked, and never run.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

from jinja2 import ChainableUndefined
from jinja2.sandbox import SandboxedEnvironment

from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.manifest import Node

UNKNOWN = "DEX_UNKNOWN"

_TEST_BLOCK = re.compile(r"(\{%-?\s*)(end)?test\b\s*(?=\w|-?%\})")
_TAGS = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)
_PROBED = ("unsafe_callable", "alters_data", "jinja_pass_arg")
"""The attributes that Jinja looks up on anything that it calls."""


class _Unknown(ChainableUndefined):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _PROBED:
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self

    def __str__(self) -> str:
        return UNKNOWN


class _Returned(Exception):
    """dbt's `return()`."""


class _Thing(dict[str, Any]):
    """A relation, `config` or a package. It may be called, and may be written as text."""

    def __init__(self, text: str = "", find: Callable[[str], Any] | None = None, **attributes: Any) -> None:
        super().__init__(attributes)
        self._text, self._find = text, find

    def __missing__(self, key: str) -> Any:
        return (self._find and self._find(key)) or _Unknown()

    def __call__(self, *args: Any, **kwargs: Any) -> str:
        return self._text

    def __str__(self) -> str:
        return self._text

    def __bool__(self) -> bool:
        return True


class Renderer(Mapping[str, Any]):
    """Renders templates, and is their context, in which a macro is compiled when it is first named."""

    def __init__(self, build: Build) -> None:
        self._build, self._sent = build, list[str]()
        self._jinja = SandboxedEnvironment(
            undefined=_Unknown, extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"]
        )
        self._jinja.filters.update(
            dict.fromkeys(("as_number", "as_text", "as_bool", "as_native"), lambda value: value)
        )
        self._template = cache(self._jinja.from_string)
        self._macro = cache(self._compiled)
        macros = sorted((build.manifest.raw.get("macros") or {}).values(), key=build.manifest.is_own)
        self._sources = {
            key: each["macro_sql"]
            for each in macros
            for key in (each["name"], (each["package_name"], each["name"]))
        }
        settings = (build.project.folder and build.project.settings().get("vars")) or {}
        own = settings.get(build.manifest.metadata.get("project_name"))
        variables = {**settings, **(own if isinstance(own, dict) else {}), **build.project.vars}
        env = {**os.environ, **build.project.env}
        self._names: dict[str, Any] = {
            **self._jinja.globals,
            **{
                key[0]: _Thing(find=partial(self._of_package, key[0]))
                for key in self._sources
                if isinstance(key, tuple)
            },
            "var": lambda name, default=None: variables.get(name, _Unknown() if default is None else default),
            "env_var": lambda name, default=None: _unless_secret(name, env.get(name, default)),
            "target": _Thing(name=build.target.name, type="snowflake", **build.target.fields),
            "adapter": _Thing(dispatch=self._dispatch, quote=lambda name: f'"{name}"'),
            "execute": True,
            "return": _return,
            "run_query": self._send,
            "statement": lambda *_, caller, **__: self._send(caller()) or "",
            **dict.fromkeys(("log", "print"), lambda *_, **__: ""),
        }

    def render(self, node: Node, template: str, *, is_incremental: bool = False) -> tuple[list[str], bool]:
        """What a template's macros would send and then its own text, and whether the template could be followed."""
        parents = [self._build.manifest.nodes[key] for key in node.parents]

        def relation(*names: str, **version: Any) -> Any:
            found = (
                p
                for p in parents
                if p.raw["name"] == names[-1] and p.raw.get("source_name") in (None, names[0])
            )
            return _relation(next(found, None))

        self._names |= {"ref": relation, "source": relation, "this": _relation(node), "model": node.raw}
        self._names |= {"config": _Thing(**node.config), "is_incremental": lambda: is_incremental}
        arguments = (node.raw.get("test_metadata") or {}).get("kwargs") or {}
        self._names["_dbt_generic_test_kwargs"] = {**arguments, "model": _relation(next(iter(parents), None))}
        self._sent = []
        try:
            text = str(self._template(template).make_module(self, shared=True))  # type: ignore[arg-type]
        except Exception:  # A template can raise anything.
            return [
                _TAGS.sub(
                    lambda tag: UNKNOWN if tag[0].startswith("{{") and "config" not in tag[0] else " ",
                    template,
                )
            ], False
        return [*self._sent, text], True

    def __getitem__(self, name: str) -> Any:
        if name not in self._names and name in self._sources:
            return self._macro(name)
        return self._names[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def _of_package(self, package: str, name: str) -> Any:
        return self._macro((package, name)) if (package, name) in self._sources else None

    def _dispatch(self, macro_name: str, *_: Any, **__: Any) -> Any:
        names = (f"{prefix}__{macro_name}" for prefix in ("snowflake", "default"))
        return next((self._macro(name) for name in names if name in self._sources), _Unknown())

    def _compiled(self, key: str | tuple[str, str]) -> Callable[..., Any]:
        source = _TEST_BLOCK.sub(
            lambda tag: tag[1] + ("endmacro " if tag[2] else "macro test_"), self._sources[key]
        )
        module = self._template(source).make_module(self, shared=True)  # type: ignore[arg-type]
        macro = getattr(module, key if isinstance(key, str) else key[1])

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return macro(*args, **kwargs)
            except _Returned as returned:
                return returned.args[0]

        return call

    def _send(self, sql: Any) -> Any:
        self._sent.append(str(sql))
        return _Unknown()


def _relation(node: Node | None) -> Any:
    if not (node and node.relation):
        return _Unknown()
    parts = {"database": node.raw.get("database"), "schema": node.raw.get("schema")}
    name = node.raw.get("alias") or node.raw.get("identifier")
    return _Thing(node.raw["relation_name"], None, **parts, identifier=name, name=name, table=name)


def _unless_secret(name: str, value: str | None) -> Any:
    return _Unknown() if value is None or name.startswith("DBT_ENV_SECRET") else value


def _return(value: Any) -> None:
    raise _Returned(value)
