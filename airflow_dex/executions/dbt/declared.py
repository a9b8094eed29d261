"""What a project declares of a node that its statements do not show beforehand: hooks, grants, a seed's file."""

from __future__ import annotations

import csv
import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from airflow_dex.guard import Name, parse_name
from airflow_dex.guard.lexer import stored

Raw = dict[str, Any]

_CHANGES_NOTHING = ("meta", "tags", "docs", "group", "access", "enabled")
_VARIABLE = re.compile(r"\b(env_)?var\s*\(\s*(?:['\"](\w+)['\"])?")
_QUOTE = '"'
_JINJA = re.compile(r"\{[{%].*?[%}]\}", re.DOTALL)
_DIFFERS_BY_RUN = re.compile(
    r"\b(run_query|statement|load_\w+|adapter|api|model|config|graph|modules|run_started_at|invocation_\w+|results"
    r"|(database_)?schemas|selected_resources|flags|is_incremental|should_\w+|builtins|context|dbt|target|random"
    r"|thread_id|ref|source|DBT_ENV_SECRET\w*)\b(?!\.(schema|database)\b)"
)
_OF_SNAPSHOTS = re.compile(r"(\w+__)?(snapshot_|materialization_snapshot)")
_OF_SEEDS = re.compile(
    r"materialization_seed_\w+|(\w+__)?(load_csv_rows|(create|reset)_csv_table|get_seed_column_quoted_csv"
    r"|get_binding_char|truncate_relation)"
)
_OF_USERS = re.compile(r"macro\.(?!dbt\.|dbt_snowflake\.)")


class Declared:
    """A project's manifest with its variables: `variables` from --vars, `project_variables` from dbt_project.yml."""

    def __init__(
        self,
        manifest: Raw,
        variables: Mapping[str, Any] | None = None,
        project_variables: Any = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.nodes: dict[str, Raw] = manifest["nodes"] | manifest.get("functions", {})
        self._source_nodes: dict[str, Raw] = manifest.get("sources", {})
        self._macros = {key: raw for key, raw in manifest.get("macros", {}).items() if _OF_USERS.match(key)}
        self._version = manifest.get("metadata", {}).get("dbt_version")
        self._variables, self._project_variables, self._env = variables or {}, project_variables, env or {}
        self._hooks, self._with_macros = cache(self._read_hooks), cache(self._find_macros)
        self._checksum = cache(_checksum)
        self._code: dict[str, str] = {}

    def config(self, node_id: str) -> str:
        """A hash of what dbt does around the node's build. Hooks are rendered only when they run."""
        node = self.nodes[node_id]
        config = node.get("config") or {}
        docs = config.get("persist_docs") and [node.get("description"), node.get("columns")]
        hooks = [self._hooks(self._hooks_of(key))[0] for key in (node_id, *self._operations)]
        return _digest(self._version, _settings(node), docs, hooks)

    def grants(self, node_id: str) -> frozenset[str]:
        given = (self.nodes[node_id].get("config") or {}).get("grants") or {}
        return frozenset(
            f"{privilege.lstrip('+').upper()} to {stored(role if role.startswith(_QUOTE) else role.upper())}"
            for privilege, roles in given.items()
            for role in ([roles] if isinstance(roles, str) else roles or ())
        )

    def steady(self, node_id: str) -> tuple[str, ...]:
        """Which of this node and the operations have hooks that depend on nothing that `config` leaves out."""
        steady = {key for key in (node_id, *self._operations) if self._hooks(self._hooks_of(key))[1]}
        unnamed = (
            [""] if self._operations and steady.issuperset(self._operations) else []
        )  # As dbt 1 sends them.
        return (*sorted(steady), *unnamed)

    def code(self, node_id: str) -> str:
        """A hash of the node's source, and of that of the views and ephemeral models that it reads."""
        pending = [node_id]
        while pending:
            node = self.nodes[pending[-1]]
            views = [key for key in _depends_on(node, "nodes") if self._is_view(key)]
            if unknown := [key for key in views if key not in self._code]:
                pending += unknown
                continue
            own = [node.get(key) for key in ("raw_code", "checksum", "test_metadata")]
            macros = self._sources(_depends_on(node, "macros"))
            under = [self._code[key] for key in sorted(views)]
            self._code[pending.pop()] = _digest(own, _settings(node), macros, under)
        return self._code[node_id]

    def seed_file(self, node_id: str, project: Path, unchanged_since: float = math.inf) -> str:
        """A hash of the seed's file, or nothing if it cannot be read. dbt's own checksum leaves out files over 1 MB.

        Nothing, too, where the file does not tell what the load is: if it has changed since that time, if the project
        has its own macros for seeds, or if it has no rows. dbt then sends no load, and a hook could be taken for one.
        """
        node = self.nodes[node_id]
        path = project / (node.get("root_path") or "") / node["original_file_path"]
        try:
            if any(map(_OF_SEEDS.fullmatch, self._by_name)) or not _has_rows(path):
                return ""
            checksum = self._checksum(path, path.stat().st_ctime_ns)
            return checksum if path.stat().st_ctime <= unchanged_since else ""
        except (OSError, csv.Error):
            return ""

    def is_stock_snapshot(self, node_id: str) -> bool:
        strategy = (self.nodes[node_id].get("config") or {}).get("strategy")
        return strategy in ("check", "timestamp") and not any(map(_OF_SNAPSHOTS.match, self._by_name))

    def always_refreshes(self, node_id: str) -> bool:
        return (self.nodes[node_id].get("config") or {}).get("full_refresh") is True

    def materialized(self, node_id: str) -> str:
        return str((self.nodes.get(node_id, {}).get("config") or {}).get("materialized"))

    def relation(self, node_id: str) -> Name:
        return relation_of(self.nodes[node_id])

    def parents(self, node_id: str) -> list[str]:
        return [key for key in _depends_on(self.nodes[node_id], "nodes") if key in self.nodes]

    def sources_of(self, node_id: str) -> list[Name]:
        keys = (key for key in _depends_on(self.nodes[node_id], "nodes") if key in self._source_nodes)
        return [relation for key in keys if (relation := relation_of(self._source_nodes[key]))]

    def macros_named(self, names: Iterable[str]) -> list[str]:
        """The source of the macros with these names, and of those that they call."""
        return self._sources(key for name in names for key in self._by_name.get(name, ()))

    def overrides(self, prefix: str) -> bool:
        """True if the project or a package has a macro whose name starts so."""
        return any(name.startswith(prefix) for name in self._by_name)

    def code_texts(self, node_id: str) -> list[str]:
        """The node's source, and that of the macros that it calls."""
        node = self.nodes[node_id]
        return [node.get("raw_code") or "", *self._sources(_depends_on(node, "macros"))]

    def variables_of(self, node_id: str) -> str:
        """A hash of the variables that the node's source uses."""
        return _digest(self._values_in(self.code_texts(node_id)))

    def hook_texts(self, node_id: str) -> list[str]:
        """The node's hooks and `sql_header`, and the macros that those call."""
        header = (self.nodes[node_id].get("config") or {}).get("sql_header")
        return self._with_macros((*self._hooks_of(node_id), *filter(None, [header])))

    @cached_property
    def _operations(self) -> tuple[str, ...]:
        """on-run-start and on-run-end."""
        return tuple(sorted(key for key in self.nodes if key.startswith("operation.")))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        ids: dict[str, list[str]] = {}
        for key, macro in self._macros.items():
            ids.setdefault(macro["name"], []).append(key)
        return ids

    def _hooks_of(self, node_id: str) -> tuple[str, ...]:
        node = self.nodes[node_id]
        if node_id.startswith("operation."):
            return (node.get("raw_code", ""),)
        config = node.get("config") or {}
        return tuple(hook["sql"] for key in ("pre-hook", "post-hook") for hook in config.get(key) or ())

    def _read_hooks(self, hooks: tuple[str, ...]) -> tuple[str, bool]:
        """A hash of the hooks with their macros and variables, and whether that is all that they depend on."""
        texts = self._with_macros(hooks)
        jinja = " ".join(part for text in texts for part in _JINJA.findall(text))
        return _digest(texts, self._values_in(texts)), not _DIFFERS_BY_RUN.search(jinja)

    def _find_macros(self, hooks: tuple[str, ...]) -> list[str]:
        return [*hooks, *self.macros_named(re.findall(r"\w+", " ".join(hooks)))]

    def _values_in(self, texts: list[str]) -> list[object]:
        values: list[object] = []
        for is_env, name in sorted(set(_VARIABLE.findall(" ".join(texts)))):
            if is_env:
                values.append(None if name.startswith("DBT_ENV_SECRET") else self._env.get(name))
            else:
                values.append(
                    [self._variables.get(name) if name else self._variables, self._project_variables]
                )
        return values

    def _sources(self, macros: Iterable[str]) -> list[str]:
        """The source of these macros and of those that they call, leaving out dbt's own."""
        found: dict[str, str] = {}
        for key in (pending := list(macros)):
            if key in self._macros and key not in found:
                found[key] = self._macros[key].get("macro_sql", "")
                pending += _depends_on(self._macros[key], "macros")
        return [found[key] for key in sorted(found)]

    def _is_view(self, node_id: str) -> bool:
        return self.materialized(node_id) in ("view", "ephemeral")


def relation_of(node: Raw) -> Name:
    """The node's table or view. Empty if it has none."""
    try:
        return parse_name(node.get("relation_name") or "")
    except ValueError:
        return ()


def _checksum(seed: Path, changed_at: int) -> str:
    """Hash a seed's file. `changed_at` is in the cache's key, so that an edited file is hashed anew."""
    with seed.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _has_rows(seed: Path) -> bool:
    with seed.open(encoding="utf-8", errors="replace", newline="") as file:
        return len(list(islice(filter(None, csv.reader(file)), 2))) == 2


def _settings(node: Raw) -> Raw:
    return {key: value for key, value in (node.get("config") or {}).items() if key not in _CHANGES_NOTHING}


def _depends_on(raw: Raw, kind: str) -> list[str]:
    return list((raw.get("depends_on") or {}).get(kind) or ())


def _digest(*parts: object) -> str:
    return hashlib.blake2b(
        json.dumps(parts, sort_keys=True, default=str).encode(), digest_size=16
    ).hexdigest()
