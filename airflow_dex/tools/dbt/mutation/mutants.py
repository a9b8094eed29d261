"""A query, and its variants with one defect each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel

from airflow_dex.tools.dbt.mutation.defects import Defect, defects

Key = tuple[str, str, int]
"""Names a defect in the model's SQL and in a unit test's copy of it, where the tables have other names."""

_LONGEST_SHOWN = 120


class Query:
    """Raises SqlglotError for SQL that cannot be parsed."""

    def __init__(self, sql: str) -> None:
        self._tree = sqlglot.parse_one(sql, dialect="snowflake")
        self.sql = _sql(self._tree)
        """The query as sqlglot writes it, so that a mutant differs only by its defect."""
        self.defects: dict[Key, Defect] = {}
        seen: Counter[tuple[str, str]] = Counter()
        for defect in defects(self._tree):
            what = "" if defect.kind == "join_type" else _words(defect, _without_tables)
            seen[defect.kind, what] += 1
            self.defects[defect.kind, what, seen[defect.kind, what]] = defect

    def mutant(self, key: Key) -> str:
        defect = self.defects[key]
        defect.node.replace(defect.replacement)
        try:
            return _sql(self._tree)
        finally:
            defect.replacement.replace(defect.node)

    def chosen(self, limit: int) -> list[Key]:
        """Takes each kind in turn, so that a cut, or the end of the budget, leaves some of every kind."""
        turns: Counter[str] = Counter()
        order = {}
        for key in self.defects:
            turns[key[0]] += 1
            order[key] = turns[key[0]]
        return sorted(order, key=order.__getitem__)[:limit]

    def describe(self, key: Key, *, literals: bool) -> str:
        defect = self.defects[key]
        words = _words(defect, (lambda node: node) if literals else _without_literals)
        cte = defect.node.find_ancestor(exp.CTE)
        return f"In {cte.alias}, {words}." if cte else f"{words[0].upper()}{words[1:]}."

    def line(self, key: Key) -> int | None:
        """The defect's line in the compiled SQL."""
        defect = self.defects[key]
        near = (defect.shown[0], defect.node, defect.node.parent or defect.node)
        return next((part.meta["line"] for node in near for part in node.dfs() if "line" in part.meta), None)


def _sql(tree: exp.Expr) -> str:
    return tree.sql("snowflake", comments=False, unsupported_level=ErrorLevel.IGNORE)


def _words(defect: Defect, change: Callable[[Any], Any]) -> str:
    shown = (_sql(node.transform(change)) for node in defect.shown)
    return defect.words.format(
        *(s if len(s) <= _LONGEST_SHOWN else s[:_LONGEST_SHOWN] + "..." for s in shown)
    )


def _without_tables(node: exp.Expr) -> exp.Expr:
    return exp.table_("t") if isinstance(node, exp.Table) else node


def _without_literals(node: exp.Expr) -> exp.Expr:
    kinds = (exp.Literal, exp.RawString, exp.HexString, exp.National, exp.ByteString, exp.UnicodeString)
    return exp.Placeholder() if isinstance(node, kinds) else node
