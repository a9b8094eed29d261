"""Follows each SUM and AVG back to the joins that could repeat its values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from airflow_dex.tools.dbt.verify.scopes import Resolver, columns_in, items, source


class Sum(NamedTuple):
    """A SUM or an AVG, in terms of the columns of one SELECT."""

    values: tuple[exp.Column, ...]
    apart: tuple[exp.Column, ...]
    """Grouping and filter columns. Two repeats that differ in one of these may never be added together."""
    is_sure: bool = True
    """False if a repeat may be removed in a way that cannot be followed, as by ROW_NUMBER."""


def own(select: exp.Select, resolver: Resolver) -> Iterator[Sum]:
    """Find the sums over a SELECT's joined rows. `sum(iff(paid, 1, 0))` counts rows, so it is left out."""
    group = select.args.get("group")
    grouping = columns_in([group, *(each for each in select.expressions if not each.find(exp.AggFunc))])
    for clause in filter(None, [*select.expressions, select.args.get("having")]):
        for call in clause.find_all(exp.Sum, exp.Avg):
            window = call.parent if isinstance(call.parent, exp.Window) else None
            is_of_rows = not (window and (group or call.this.find(exp.AggFunc)))
            values = columns_in([call.this])
            is_amount = not isinstance(call.this, exp.Distinct) and not all(map(_is_condition, values))
            if call.parent_select is select and is_of_rows and is_amount:
                apart = columns_in(window.args.get("partition_by") or ()) if window else grouping
                yield _resolved(select, resolver, list(values), list(apart), is_sure=True)


def inherited(select: exp.Select, resolver: Resolver, later: Sum) -> Sum:
    """Restate a later sum, which names this SELECT's output, in terms of its input."""
    values, apart = ([resolver.output(select, c) for c in some] for some in (later.values, later.apart))
    return _resolved(select, resolver, values, apart, later.is_sure)


def passed_down(select: exp.Select, resolver: Resolver, total: Sum, number: int) -> Sum | None:
    """Restate a sum for the SELECT's relation at `number`, if all of its values come from there."""
    if {resolver.owner(select, column) for column in total.values} != {number}:
        return None
    joins = select.args.get("joins") or ()
    tested = columns_in([select.args.get("where"), *(join.args.get("on") for join in joins)])
    apart = [column for column in (*total.apart, *tested) if resolver.owner(select, column) == number]
    return total._replace(apart=tuple(apart))


def for_branch(union: exp.SetOperation, total: Sum) -> Sum:
    """Rename a sum's columns for the second branch of a union, which matches columns by position."""
    first, branch = union.left, union.right
    if union.args.get("by_name") or first.is_star or branch.is_star:
        return total
    names = dict(zip(map(str.upper, first.named_selects), branch.named_selects, strict=False))
    values, apart = (
        tuple(exp.column(names.get(column.name.upper(), column.name)) for column in some)
        for some in (total.values, total.apart)
    )
    return Sum(values, apart, total.is_sure)


def is_of_totals(select: exp.Select, resolver: Resolver, total: Sum) -> bool:
    """Tell whether a sum adds up a joined query's own sums or counts. Unlike a price, those must not repeat."""
    for column in total.values:
        number = resolver.owner(select, column)
        query = None if number is None else source(items(select)[number])
        output = resolver.output(query, column) if query else None
        if not (output and output.find(exp.Sum, exp.Count)):
            return False
    return True


def _is_condition(column: exp.Column) -> bool:
    node: exp.Expr = column
    while node.parent and not isinstance(node, (exp.Sum, exp.Avg)):
        if isinstance(node, exp.Predicate) or (
            isinstance(node.parent, (exp.If, exp.Case)) and node.arg_key == "this"
        ):
            return True
        node = node.parent
    return False


def _resolved(
    select: exp.Select,
    resolver: Resolver,
    values: list[exp.Expr | None],
    apart: list[exp.Expr | None],
    is_sure: bool,
) -> Sum:
    """Reduce expressions to the columns of the SELECT's relations, through the aliases of its own list."""
    found: tuple[list[exp.Column], list[exp.Column]] = ([], [])
    for pending, columns in zip((values, apart), found, strict=True):
        seen = set()
        while pending:
            expression = pending.pop()
            is_sure = is_sure and expression is not None and not expression.find(exp.Window)
            for column in columns_in([expression]):
                if resolver.owner(select, column) is not None:
                    columns.append(column)
                elif column not in seen:
                    seen.add(column)
                    pending.append(resolver.output(select, column))
                else:
                    is_sure = False
    return Sum(tuple(found[0]), tuple(found[1]), is_sure)
