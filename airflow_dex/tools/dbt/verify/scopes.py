"""Resolves the names in a model's SQL: the query behind a CTE, and the relation that a column comes from."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from sqlglot import exp

from airflow_dex.guard import Name
from airflow_dex.tools.dbt.tables import name_of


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
    columns_of: Callable[[Name], Collection[str]]
    """A table's or view's column names, in upper case."""

    def owner(self, select: exp.Expr, column: exp.Column) -> int | None:
        """Find the position in `items(select)` of the relation that has the column."""
        for number, item in enumerate(items(select)):
            if (
                item.alias_or_name.upper() == column.table.upper()
                if column.table
                else self._has(item, column)
            ):
                return number
        return None

    def output(self, query: exp.Expr, column: exp.Column) -> exp.Expr | None:
        """Find the expression that a query returns under the column's name."""
        if isinstance(query, exp.SetOperation):
            return self.output(query.this.unnest(), column)
        for each in query.expressions:
            if each.alias_or_name.upper() == column.name.upper():
                return each.unalias()
        for star in (each for each in query.expressions if each.is_star):
            for item in items(query):
                if star.text("table").upper() in ("", item.alias_or_name.upper()) and self._has(item, column):
                    return exp.column(column.this, table=name_in_query(item))
        return None

    def _has(self, item: exp.Expr, column: exp.Column) -> bool:
        if query := source(item):
            return self.output(query, column) is not None
        name = name_of(item) if isinstance(item, exp.Table) else None
        return name is not None and column.name.upper() in self.columns_of(name)


def name_in_query(item: exp.Expr) -> exp.Identifier | None:
    name = (item.args.get("alias") or item).this
    return name if isinstance(name, exp.Identifier) else None
