"""Resolves the names in a model's SQL: the query behind a CTE, and the relation that a column comes from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from sqlglot import exp

from airflow_dex.guard import Name
from airflow_dex.tools.dbt.tables import name_of

_T = TypeVar("_T")


def items(select: exp.Expr) -> list[exp.Expr]:
    """List the relations in FROM, and then the joined ones."""
    return [each.this for each in (select.args.get("from_"), *(select.args.get("joins") or ())) if each]


def source(item: exp.Expr) -> exp.Query | None:
    """Find the CTE or subquery that an item of FROM stands for. A recursive reference has none."""
    if isinstance(item, exp.Subquery):
        return query if isinstance(query := item.unnest(), exp.Query) else None
    node = item
    while isinstance(item, exp.Table) and not item.db and (parent := node.parent):
        ctes = parent.args.get("with_")
        visible = ctes.expressions if ctes and ctes is not node else []
        for cte in parent.expressions[: node.index] if isinstance(parent, exp.With) else visible:
            if cte.alias.upper() == item.name.upper():
                query = cte.this.unnest()
                return query if isinstance(query, exp.Query) else None
        node = parent
    return None


def columns_in(expressions: Iterable[exp.Expr | None]) -> list[exp.Column]:
    """List the columns that the expressions name, outside their subqueries."""
    return [
        node
        for expression in filter(None, expressions)
        for node in expression.walk(prune=lambda each: isinstance(each, exp.Query))
        if isinstance(node, exp.Column) and not node.is_star
    ]


@dataclass(frozen=True)
class Resolver:
    columns_of: Callable[[Name], list[str]]
    """A table's or view's column names, in order."""
    _memo: dict[tuple[str, int], tuple[exp.Expr, Any]] = field(default_factory=dict)

    def owner(self, select: exp.Expr, column: exp.Expr) -> int | None:
        """Find the position in `items(select)` of the relation that has the column."""
        table, name = column.text("table").upper(), column.name.upper()
        for number, item in enumerate(items(select)):
            if item.alias_or_name.upper() == table if table else name in self._positions(item):
                return number
        return None

    def position(self, item: exp.Expr, column: exp.Expr) -> int | None:
        """Find a column's position in the output of the query that an item of FROM stands for."""
        return self._positions(item).get(column.name.upper())

    def outputs(self, query: exp.Expr) -> list[exp.Expr]:
        """List a query's columns, with its stars expanded. A star leaves out columns that are not known."""
        while isinstance(query, (exp.SetOperation, exp.Subquery)):
            query = query.this
        return self._once(
            "outputs", query, lambda: [c for each in query.expressions for c in self._starred(query, each)]
        )

    def expanded(self, select: exp.Expr, expression: exp.Expr, before: int | None = None) -> exp.Expr:
        """Replace the aliases of a SELECT's own list by their expressions, and unknown columns by placeholders."""
        is_named = isinstance(expression, exp.Column) and isinstance(expression.this, exp.Identifier)
        if is_named and self.owner(select, expression) is not None:
            return expression  # A wide DISTINCT has hundreds of these, and copies are slow.
        holder, outputs = exp.Paren(this=expression.copy()), self.outputs(select)[:before]
        for column in columns_in([holder]):
            if not isinstance(column.this, exp.Identifier):
                column.replace(exp.Placeholder())
            elif self.owner(select, column) is None:
                at = None if column.table else _numbered(map(_output_name, outputs)).get(column.name.upper())
                column.replace(
                    exp.Placeholder() if at is None else self.expanded(select, outputs[at].unalias(), at)
                )
        return holder.this

    def _once(self, kind: str, node: exp.Expr, compute: Callable[[], _T]) -> _T:
        """Remember a result by the node's id. The node is kept too, so that no other takes its id."""
        if (kind, id(node)) not in self._memo:
            self._memo[kind, id(node)] = node, compute()
        return cast(_T, self._memo[kind, id(node)][1])

    def _positions(self, item: exp.Expr) -> dict[str, int]:
        return self._once("positions", item, lambda: _numbered(self._names(item)))

    def _names(self, item: exp.Expr) -> list[exp.Identifier]:
        query = source(item)
        cte = query.find_ancestor(exp.CTE) if query and isinstance(item, exp.Table) else None
        for alias in (each.args.get("alias") for each in (item, cte) if each):
            if alias and alias.columns:
                return alias.columns if not query or len(alias.columns) == len(self.outputs(query)) else []
        if query:
            return list(map(_output_name, self.outputs(query)))
        name = name_of(item) if isinstance(item, exp.Table) else None
        return [exp.Identifier(this=each, quoted=True) for each in (self.columns_of(name) if name else ())]

    def _starred(self, select: exp.Expr, column: exp.Expr) -> Iterator[exp.Expr]:
        star, table = column.this if isinstance(column, exp.Column) else column, column.text("table").upper()
        if not isinstance(star, exp.Star):
            yield column
            return
        read = [item for item in items(select) if table in ("", item.alias_or_name.upper())]
        if star.args.get("ilike") or any(item.args.get("pivots") for item in read):
            yield exp.Placeholder()
            return
        # USING puts its columns first, and once.
        joins = () if table else select.args.get("joins") or ()
        shared = {
            n.name.upper(): n.find(exp.Identifier) for join in joins for n in join.args.get("using") or ()
        }
        found = [exp.column(name) for name in shared.values()]
        for item in read:
            names = (name for name in self._names(item) if name.name.upper() not in shared)
            found += [exp.column(name, table=name_in_query(item)) for name in names]
        excluded = {each.name.upper() for each in star.args.get("except_") or ()}
        replaced = {each.alias.upper(): each.this for each in star.args.get("replace") or ()}
        renamed = {each.this.name.upper(): each.args["alias"] for each in star.args.get("rename") or ()}
        for each in found:
            if (key := each.name.upper()) not in excluded:
                value = replaced.get(key, each).copy() if each.name else exp.Placeholder()
                yield exp.Alias(this=value, alias=renamed.get(key, each.this).copy())


def _output_name(column: exp.Expr) -> exp.Identifier:
    """Give the name of a column of a SELECT. An expression with no alias has an empty one."""
    name = column.this if isinstance(column, exp.Column) else column.args.get("alias")
    return name if isinstance(name, exp.Identifier) else exp.Identifier(this="", quoted=True)


def _numbered(names: Iterable[exp.Identifier]) -> dict[str, int]:
    """Map each name, in upper case, to its first position."""
    return {name.name.upper(): at for at, name in reversed(list(enumerate(names)))}


def name_in_query(item: exp.Expr) -> exp.Identifier | None:
    name = (item.args.get("alias") or item).this
    return name if isinstance(name, exp.Identifier) else None
