"""Parses a model's query, and writes its mutants: variants with one defect each."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from sqlglot import Dialect, exp
from sqlglot.errors import ErrorLevel, ParseError
from sqlglot.tokens import TokenType

from airflow_dex.tools.dbt.mutation.defects import Defect, defects

Key = tuple[str, str, int]
"""A defect's identity: its kind, its SQL without table names, and a number to tell identical defects apart."""

_LONGEST_SHOWN = 120
_MARK = "DEX_AS_WRITTEN_"
_MUTATED = ("SUM", "AVG", "MIN", "MAX", "COUNT")


class Query:
    """A model's parsed query, with the defects that can be planted in it. Raises SqlglotError for bad SQL."""

    def __init__(self, sql: str) -> None:
        self._tree = _parse_as_written(sql)
        self.sql = _sql(self._tree)
        """The query as sqlglot writes it, so that a mutant differs only by its defect."""
        self.defects: dict[Key, Defect] = {}
        seen: Counter[tuple[str, str]] = Counter()
        for defect in defects(self._tree):
            what = "" if defect.kind == "join_type" else _description(defect, _without_tables)
            seen[defect.kind, what] += 1
            self.defects[defect.kind, what, seen[defect.kind, what]] = defect

    def mutant(self, key: Key) -> str:
        defect = self.defects[key]
        defect.node.replace(defect.replacement)
        try:
            return _sql(self._tree)
        finally:
            defect.replacement.replace(defect.node)

    def counterparts(self, copy: Query) -> dict[Key, Key]:
        """Map each defect to the same defect in a unit test's copy of the query.

        The test's overrides may change values or whole clauses.

        Defects that look alike are paired in order, but only if both queries have equally many.
        """
        found: dict[Key, Key] = {}
        for normalize in (_without_tables, _without_constants):
            ours, theirs = self._grouped_by_shape(normalize), copy._grouped_by_shape(normalize)
            for alike, keys in ours.items():
                if len(keys) == len(theirs[alike]):
                    found |= zip(keys, theirs[alike], strict=True)
        return found

    def _grouped_by_shape(self, normalize: Callable[[Any], Any]) -> dict[tuple[str, str, str], list[Key]]:
        groups = defaultdict(list)
        for key, defect in self.defects.items():
            cte = defect.node.find_ancestor(exp.CTE)
            groups[defect.kind, cte.alias if cte else "", _sql(defect.node.transform(normalize))].append(key)
        return groups

    def chosen(self, limit: int) -> list[Key]:
        """Choose up to `limit` defects, one kind after another, so that a batch cut short still has every kind."""
        turns: Counter[str] = Counter()
        order = {}
        for key in self.defects:
            turns[key[0]] += 1
            order[key] = turns[key[0]]
        return sorted(order, key=order.__getitem__)[:limit]

    def describe(self, key: Key, *, literals: bool) -> str:
        defect = self.defects[key]
        words = _description(defect, (lambda node: node) if literals else _without_literals)
        cte = defect.node.find_ancestor(exp.CTE)
        return f"In {cte.alias}, {words}." if cte else f"{words[0].upper()}{words[1:]}."

    def line(self, key: Key) -> int | None:
        """Return the defect's line in the compiled SQL."""
        defect = self.defects[key]
        near = (defect.shown[0], defect.node, defect.node.parent or defect.node)
        return next((part.meta["line"] for node in near for part in node.dfs() if "line" in part.meta), None)


def _sql(tree: exp.Expr) -> str:
    return tree.sql("snowflake", comments=False, unsupported_level=ErrorLevel.IGNORE)


def _description(defect: Defect, change: Callable[[Any], Any]) -> str:
    shown = (_sql(node.transform(change)) for node in defect.shown)
    return defect.words.format(
        *(s if len(s) <= _LONGEST_SHOWN else s[:_LONGEST_SHOWN] + "..." for s in shown)
    )


def _without_tables(node: exp.Expr) -> exp.Expr:
    if isinstance(node, exp.Column) and (node.db or node.table.lower().startswith("__dbt__cte__")):
        return exp.Column(this=node.this.copy())
    return exp.table_("t") if isinstance(node, exp.Table) else node


def _without_constants(node: exp.Expr) -> exp.Expr:
    is_constant = isinstance(node, (exp.Condition, exp.Interval)) and not node.find(exp.Column, exp.Star)
    if (
        isinstance(node, exp.In)
        and node.expressions
        and not any(e.find(exp.Column) for e in node.expressions)
    ):
        return exp.In(this=node.this.transform(_without_constants), expressions=[exp.Placeholder()])
    return exp.Placeholder() if is_constant else _without_tables(node)


def _without_literals(node: exp.Expr) -> exp.Expr:
    kinds = (exp.Literal, exp.RawString, exp.HexString, exp.National, exp.ByteString, exp.UnicodeString)
    return exp.Placeholder() if isinstance(node, kinds) else node


def _parse_as_written(sql: str) -> exp.Expr:
    """Parse a query so that every function call stays as it is written.

    sqlglot expands some functions, DIV0 among them, into SQL that the model does not have. It leaves a function
    alone if it does not know the name, so each name is marked while the query is parsed.

    >>> _parse_as_written("select div0(a, b), nullifzero(c)").sql("snowflake")
    'SELECT DIV0(a, b), NULLIFZERO(c)'
    """
    dialect = Dialect.get_or_raise("snowflake")
    parser, tokens = dialect.parser(), dialect.tokenize(sql)
    for token, following in pairwise(tokens):
        name = token.text.upper()
        is_call = (token.token_type, following.token_type) == (TokenType.VAR, TokenType.L_PAREN)
        if is_call and name in parser.FUNCTIONS and not (name in _MUTATED or name in parser.FUNCTION_PARSERS):
            token.text = _MARK + token.text
    trees = [tree for tree in parser.parse(tokens, sql) if tree and not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1:
        raise ParseError("It is not one query.")
    for node in trees[0].walk():
        if isinstance(text := node.args.get("this"), str) and text.startswith(_MARK):
            node.set("this", text.removeprefix(_MARK))
    return trees[0]
