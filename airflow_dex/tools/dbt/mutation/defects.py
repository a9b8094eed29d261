"""The defects that can be planted in a query."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

_Swaps = dict[type[exp.Expr], type[exp.Expr]]

_OPPOSITE: _Swaps = {
    exp.GT: exp.LT,
    exp.GTE: exp.LTE,
    exp.LT: exp.GT,
    exp.LTE: exp.GTE,
    exp.EQ: exp.NEQ,
    exp.NEQ: exp.EQ,
}
_OFF_BY_ONE: _Swaps = {exp.GT: exp.GTE, exp.GTE: exp.GT, exp.LT: exp.LTE, exp.LTE: exp.LT}
_AGGREGATES: _Swaps = {exp.Sum: exp.Max, exp.Avg: exp.Max, exp.Max: exp.Min, exp.Min: exp.Max}
_FILTERS = (exp.Where, exp.Having, exp.Qualify)


@dataclass(frozen=True)
class Defect:
    kind: str
    words: str
    """The description, with a `{}` for each expression in `shown`."""
    node: exp.Expr
    replacement: exp.Expr
    shown: tuple[exp.Expr, ...]


def defects(query: exp.Expr) -> Iterator[Defect]:
    """Yield each defect that can be planted in a query. Skip dbt's own CTEs, which hold other models or fixtures."""
    for node in query.dfs(
        prune=lambda n: isinstance(n, exp.CTE) and n.alias.lower().startswith("__dbt__cte__")
    ):
        for find in (_comparisons, _filters, _joins, _branches, _arithmetic, _frames):
            yield from find(node)


def _swap(kind: str, node: exp.Expr, replacement: exp.Expr) -> Defect:
    return Defect(kind, "`{}` became `{}`", node, replacement, (node, replacement))


def _comparisons(node: exp.Expr) -> Iterator[Defect]:
    # sqlglot reads NOT IN (query) as <> ALL (query).
    if type(node) not in _OPPOSITE or (isinstance(node, exp.NEQ) and isinstance(node.expression, exp.All)):
        return
    clause = node.find_ancestor(exp.Join, exp.Select, *_FILTERS)
    is_equality = isinstance(node, (exp.EQ, exp.NEQ))
    # Flipping a join's keys makes nearly a cross join, and one such mutant would use up the budget.
    if isinstance(clause, exp.Join) and _between_columns(node):
        return
    if not (is_equality and (_is_filter(node) or _joins_tables(node))):
        yield _swap("comparison", node, _OPPOSITE[type(node)](**node.copy().args))
    if not is_equality:
        yield _swap("boundary", node, _OFF_BY_ONE[type(node)](**node.copy().args))


def _between_columns(node: exp.Expr) -> bool:
    return isinstance(node, exp.EQ) and all(side.find(exp.Column) for side in (node.this, node.expression))


def _joins_tables(node: exp.Expr) -> bool:
    """True for an equality in WHERE that does the work of ON."""
    select = node.parent_select
    by_comma = (
        any(not (j.args.get("on") or j.args.get("using")) for j in select.args.get("joins") or ())
        if select
        else False
    )
    return by_comma and _between_columns(node) and node.find_ancestor(exp.Where, exp.Select) is not select


def _is_filter(node: exp.Expr) -> bool:
    """True for one of the conditions that a WHERE, HAVING or QUALIFY joins with AND."""
    parent = node.parent
    while isinstance(parent, (exp.And, exp.Paren)):
        parent = parent.parent
    return isinstance(parent, _FILTERS) and not isinstance(node, (exp.And, exp.Paren))


def _filters(node: exp.Expr) -> Iterator[Defect]:
    if _is_filter(node) and node.find(exp.Column, exp.Func, exp.Select) and not _joins_tables(node):
        yield Defect("filter_dropped", "the filter `{}` was dropped", node, exp.true(), (node,))
        negated = exp.Not(this=exp.Paren(this=node.copy()))
        yield Defect("filter_negated", "the filter `{}` was negated", node, negated, (node,))


def _joins(node: exp.Expr) -> Iterator[Defect]:
    if isinstance(node, exp.Join) and not node.method and (node.args.get("on") or node.args.get("using")):
        side, other = node.side.lower() or "inner", node.copy()
        other.set("side", None if node.side else "LEFT")
        other.set("kind", "INNER" if node.side else None)
        words = f"the {side} join to `{{}}` became {'an inner' if node.side else 'a left'} join"
        yield Defect(
            "join_type",
            words,
            node,
            other,
            (exp.to_identifier(node.this.alias_or_name or "subquery", False),),
        )


def _branches(node: exp.Expr) -> Iterator[Defect]:
    if isinstance(node, exp.Case):
        for number, branch in enumerate(node.args["ifs"]):
            rest: exp.Expr = node.copy()
            rest.args["ifs"][number].pop()
            if not rest.args["ifs"]:
                rest = exp.Paren(this=rest.args.get("default") or exp.null())
            yield Defect("case_branch", "the CASE branch for `{}` was dropped", node, rest, (branch.this,))


def _arithmetic(node: exp.Expr) -> Iterator[Defect]:
    if isinstance(node, exp.Div):
        top, bottom = (
            exp.Paren(this=side.copy()) if isinstance(side, exp.Binary) else side.copy()
            for side in (node.this, node.expression)
        )
        yield _swap("division", node, exp.Div(**{**node.args, "this": bottom, "expression": top}))
    elif isinstance(node, exp.Anonymous) and node.name.upper() in ("DIV0", "DIV0NULL"):
        swapped = [side.copy() for side in reversed(node.expressions)]
        yield _swap("division", node, exp.Anonymous(this=node.this, expressions=swapped))
    elif type(node) in _AGGREGATES:
        yield _swap("aggregate", node, _AGGREGATES[type(node)](this=node.this.copy()))
    elif isinstance(node, exp.Count) and isinstance(node.this, exp.Distinct):
        yield _swap("aggregate", node, exp.Count(this=node.this.expressions[0].copy()))


def _frames(node: exp.Expr) -> Iterator[Defect]:
    if not isinstance(node, exp.WindowSpec) or str(node.args.get("kind")).upper() != "ROWS":
        return
    for bound in ("start", "end"):
        shifted, value = node.copy(), node.args.get(bound)
        if isinstance(value, exp.Literal) and value.is_int:
            shifted.set(bound, exp.Literal.number(int(value.name) + 1))
        elif str(value).upper() == "CURRENT ROW":
            shifted.set(bound, exp.Literal.number(1))
            shifted.set(f"{bound}_side", "PRECEDING" if bound == "start" else "FOLLOWING")
        else:
            continue
        yield _swap("window_frame", node, shifted)
