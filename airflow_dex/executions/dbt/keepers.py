"""Finds the dbt nodes that keep rows from run to run, and what they read. A skipped build would lose them rows.

The manifest has only the `ref`s, so the source of each model and hook is searched too. A doubtful match counts.
"""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache, cached_property

from jinja2 import Environment

from airflow_dex.executions.dbt.declared import Declared

ACCUMULATE = {"incremental": "an incremental model", "snapshot": "a snapshot"}
PASS_THROUGH = ("view", "ephemeral", "function")
_KEEP_NO_HISTORY = ("table", "dynamic_table", "materialized_view", "seed", "test", *PASS_THROUGH)

_WRITES = re.compile(
    r"\b(insert\s+(overwrite\s+)?(into|all|first)|update\s[^;]{1,200}?\sset|delete\s+from|(merge|copy)\s+into"
    r"|truncate\s+(?!on\b)\S+|(?<!%\s)(?<!%-\s)(?<!%)call\s+\S+|execute\s+(immediate|task|dbt)|swap\s+with"
    r"|create\s+(or\s+replace\s+)?(\w+\s+){0,2}table\s+(?!on\b)\S+)(?!\w)",
    re.IGNORECASE,
)
_SENDS_SQL = re.compile(r"\b(run_query|statement|execute|add_query)\s*\(")
_LOOKS_UP = re.compile(r"\b(get_relation|Relation\.create)\b")
_PART = r"""(?:\{\{[^{}]*\}\}|[\w$"])++"""
_WRITTEN_OUT = re.compile(
    rf"(?:\b(?:from|join|using|clone)\s+|,\s*(?={_PART}\.{_PART}\.))({_PART}(?:\.{_PART})*+)", re.IGNORECASE
)
_CTE = re.compile(r'\b(\w+)"?\s+as\s*\(', re.IGNORECASE)
_COMMENT = re.compile(r"('[^'\n]*')|--[^\n]*|/\*.*?(?:\*/|\Z)|\{#.*?(?:#\}|\Z)", re.DOTALL)
_REF = re.compile(r"""\bref\s*\((?:\s*['"]\w+['"]\s*,(?=\s*['"]))?\s*['"](\w+)""")
_PARTS_OF_A_NAME = ("name", "identifier", "table", "schema", "database")
_MAY_USE_THIS = re.compile(rf"this\b(?!\.({'|'.join(_PARTS_OF_A_NAME)})\b)")


class Keepers:
    def __init__(self, declared: Declared) -> None:
        self._declared = declared
        self._reads = cache(self._find_reads)

    def how(self, node_id: str) -> str:
        """How the node keeps rows from one run to the next, if it may."""
        declared = self._declared
        if any(map(_writes_rows, declared.hook_texts(node_id))):
            return "has a hook that writes rows"
        if node_id.startswith("operation."):
            return ""
        if (kind := declared.materialized(node_id)) not in _KEEP_NO_HISTORY:
            return f"is {ACCUMULATE.get(kind, f'materialized as {kind}')}"
        texts = declared.code_texts(node_id)
        if any(map(_SENDS_SQL.search, texts)) and any(map(_writes_rows, texts)):
            return "sends SQL that writes rows"
        if kind == "table" and (node_id in self._reads(node_id) or self._uses_this(node_id)):
            return "reads its own table"
        return ""

    def of(self, node_id: str) -> str | None:
        """A node that reads this one, directly or not, and keeps rows."""
        return self._by_node.get(node_id)

    @cached_property
    def _by_node(self) -> dict[str, str]:
        keepers: dict[str, str] = {}
        pending = [(key, key) for key in self._declared.nodes if self.how(key)]
        for key, keeper in pending:
            new = dict.fromkeys((each for each in self._reads(key) if each not in keepers), keeper)
            keepers |= new
            pending += new.items()
        return keepers

    def _find_reads(self, node_id: str) -> list[str]:
        """The nodes that this one reads through a `ref`, through a source on their table, or by name."""
        declared = self._declared
        found = declared.parents(node_id)
        for relation in declared.sources_of(node_id):
            found += (
                key for key in self._by_table[relation[-1].upper()] if declared.relation(key) == relation
            )
        hooks = declared.hook_texts(node_id)
        for text in (*declared.code_texts(node_id), *(hooks if any(map(_writes_rows, hooks)) else ())):
            found += (key for name in _REF.findall(text) for key in self._by_name[name] if key != node_id)
            for schema, table in _tables_in(text):
                found += (
                    key for key in self._by_table[table] if schema in ("", declared.relation(key)[-2].upper())
                )
        return found

    def _uses_this(self, node_id: str) -> bool:
        """True if the model's query takes `this` for more than its name. The macros of its hooks do not count."""
        source = self._declared.nodes[node_id].get("raw_code") or ""
        if not any(map(_MAY_USE_THIS.search, self._declared.code_texts(node_id))):
            return False
        for text in (source, *self._declared.macros_named(_jinja_words(source))):
            words = [*_jinja_words(text), "", ""]
            uses = (words[at + 1 : at + 3] for at, word in enumerate(words) if word == "this")
            if any(dot != "." or part not in _PARTS_OF_A_NAME for dot, part in uses):
                return True
        return "dbt.this" in source

    @cached_property
    def _by_table(self) -> dict[str, list[str]]:
        ids = defaultdict(list)
        for key in self._declared.nodes:
            if len(relation := self._declared.relation(key)) > 1:
                ids[relation[-1].upper()].append(key)
        return ids

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        ids = defaultdict(list)
        for key, node in self._declared.nodes.items():
            ids[node.get("name", "")].append(key)
        return ids


@cache
def _tables_in(text: str) -> list[tuple[str, str]]:
    """The schema and the name of each table that a template names without a `ref`. An unknown schema is empty.

    >>> _tables_in("with c as (select * from raw.a join {{ target.schema }}.b) select * from c -- from d")
    [('RAW', 'A'), ('', 'B')]
    """
    text, tables = _COMMENT.sub(lambda found: found[1] or " ", text), []
    ctes = {name.upper() for name in _CTE.findall(text)}
    for written in _WRITTEN_OUT.findall(text):
        *schema, table = re.findall(_PART, written.replace('"', "").upper())
        if schema or table not in ctes:
            tables.append((schema[-1] if schema and "{" not in schema[-1] else "", table))
    if _LOOKS_UP.search(text):
        tables += [("", name.upper()) for name in re.findall(r"""['"](\w+)['"]""", text)]
    return tables


@cache
def _jinja_words(text: str) -> tuple[str, ...]:
    """The names and operators of a template's own code, without its SQL, its strings and its comments."""
    return tuple(value for _, kind, value in Environment().lex(text) if kind in ("name", "operator"))


@cache
def _writes_rows(text: str) -> bool:
    """
    >>> _writes_rows("update {{ this }} set a = 1"), _writes_rows("grant insert, update, truncate on t to r")
    (True, False)
    """
    return bool(_WRITES.search(text))
