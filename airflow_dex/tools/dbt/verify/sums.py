"""Follows each SUM and AVG back to the joins that could repeat its values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

from sqlglot import exp

from airflow_dex.tools.dbt.verify.conditions import keys_and_filters
from airflow_dex.tools.dbt.verify.scopes import Resolver, columns_in, items, source
from airflow_dex.tools.dbt.verify.shape import has_aggregate, step_of

_OPAQUE = (
    exp.Placeholder,
    exp.Parameter,
    exp.DynamicIdentifier,
    exp.Window,
    exp.Rand,
    exp.Uuid,
    exp.Seq4,
    exp.Seq8,
)
"""Values that do not follow from one row's columns. A placeholder stands for a column that was not found."""

_TERMS = (exp.Add, exp.Sub, exp.Case, exp.If, exp.Coalesce, exp.Nvl2, exp.DecodeCase, exp.Greatest, exp.Least)
"""Each operand of these can be the amount that is added up, whatever the others are."""

_PICKING = ("having", "qualify", "limit", "offset")


class Sum(NamedTuple):
    """A SUM or an AVG, in terms of the columns of one SELECT's relations.

    On the way from one SELECT to a query that it reads, each column is a position in that query's output.
    """

    values: tuple[exp.Expr, ...] = ()
    """Empty if the amount could not be traced, so that it may come from any relation."""
    apart: tuple[exp.Expr, ...] = ()
    """Grouping and join columns. Two repeats that differ in one of these may never be added together."""
    tested: tuple[exp.Expr, ...] = ()
    """The columns of later filters and of the sum's own conditions, which may pick one repeat."""
    grain: tuple[exp.Expr, ...] | None = None
    """The keys of a GROUP BY or DISTINCT before the sum. Repeats that agree in all of them are added once."""
    is_sure: bool = True
    """False if a repeat may be meant, or be removed in a way that cannot be followed, as by ROW_NUMBER."""

    def mapped(self, restate: Callable[[Sequence[exp.Expr]], Iterable[exp.Expr]]) -> Sum:
        values, apart, tested = (tuple(restate(some)) for some in (self.values, self.apart, self.tested))
        grain = None if self.grain is None else tuple(restate(self.grain))
        return Sum(values, apart, tested, grain, self.is_sure)


def own(select: exp.Select, resolver: Resolver) -> Iterator[Sum]:
    """Find the sums in any clause of a SELECT. `sum(iff(paid, 1, 0))` counts rows, so it is left out."""
    for call in select.walk(
        prune=lambda each: each is not select and isinstance(each, (exp.Query, exp.With, exp.Pivot))
    ):
        if not isinstance(call, (exp.Sum, exp.Avg)) or isinstance(call.this, exp.Distinct):
            continue
        if isinstance(call.parent, exp.Window):
            total = Sum((call.this,), tuple(call.parent.args.get("partition_by") or ()))
            total = total._replace(grain=_grouping(select, resolver))
        else:
            total = Sum((call.this,), _grouping(select, resolver) or ())
        yield from _resolved(select, resolver, total)


def of_pivots(item: exp.Expr, query: exp.Expr, resolver: Resolver) -> Iterator[Sum]:
    """Find the sums of a PIVOT on an item of FROM, in terms of the output of the item's query."""
    for pivot in item.args.get("pivots") or ():
        for call in pivot.find_all(exp.Sum, exp.Avg):
            total = _by_position(item, resolver, Sum(tuple(columns_in([call]))))
            # A PIVOT groups or filters by every other column.
            yield total._replace(tested=_positions(query, resolver))


def inherited(select: exp.Select, resolver: Resolver, later: Sum) -> Iterator[Sum]:
    """Restate a later sum, which names this SELECT's output, in terms of its input."""
    outputs = [each.unalias() for each in resolver.outputs(select)]
    total = later.mapped(lambda positions: (outputs[int(each.name)] for each in positions))
    grain = _grouping(select, resolver)
    is_sure = not any(map(select.args.get, _PICKING))
    if grain is None and select.args.get("distinct"):
        grain = tuple(outputs)
    elif select.args.get("distinct") or (grain is None and step_of(select).merges):
        is_sure = False
    if (picked := _one_for_each(select, resolver)) is not None:
        grain = picked
    grain = grain if total.grain is None else total.grain
    return _resolved(select, resolver, total._replace(grain=grain, is_sure=total.is_sure and is_sure))


def passed_down(select: exp.Select, resolver: Resolver, total: Sum, number: int) -> Sum | None:
    """Restate a sum for the output of the SELECT's relation at `number`, if any of its values come from there."""
    joins = [keys_and_filters(join) for join in select.args.get("joins") or ()]
    shared = (name for join in select.args.get("joins") or () for name in join.args.get("using") or ())
    keys = [*columns_in(key for keys, _ in joins for key in keys), *(exp.column(n.name) for n in shared)]
    tested = columns_in([select.args.get("where"), *(each for _, filters in joins for each in filters)])
    whole = total._replace(apart=(*total.apart, *keys), tested=(*total.tested, *tested))
    part = whole.mapped(lambda columns: (c for c in columns if resolver.owner(select, c) == number))
    if total.values and not part.values:
        return None
    if part.grain != total.grain:
        part = part._replace(grain=None, is_sure=False)
    is_sure = part.is_sure and part.values == total.values
    return _by_position(items(select)[number], resolver, part._replace(is_sure=is_sure))


def for_branch(union: exp.SetOperation, branch: exp.Expr, resolver: Resolver, total: Sum) -> Sum:
    """Restate a sum of a set operation's output for one of its two branches."""
    positions = _positions(union, resolver)
    if union.args.get("by_name") or _positions(branch, resolver) != positions:
        return Sum(is_sure=False)
    if total.grain is None and union.args.get("distinct"):
        total = total._replace(grain=positions)
    is_whole = isinstance(union, exp.Union) and not any(map(union.args.get, _PICKING))
    return total._replace(is_sure=total.is_sure and is_whole)


def is_of_totals(select: exp.Select, resolver: Resolver, total: Sum) -> bool:
    """Tell whether a sum adds up a joined query's own sums or counts. Unlike a price, those must not repeat."""
    for column in total.values:
        item = items(select)[resolver.owner(select, column) or 0]
        query, position = source(item), resolver.position(item, column)
        if not query or position is None or not resolver.outputs(query)[position].find(exp.Sum, exp.Count):
            return False
    return True


def _positions(query: exp.Expr, resolver: Resolver) -> tuple[exp.Expr, ...]:
    return tuple(map(exp.Literal.number, range(len(resolver.outputs(query)))))


def _by_position(item: exp.Expr, resolver: Resolver, total: Sum) -> Sum:
    columns = (*total.values, *total.apart, *total.tested, *(total.grain or ()))
    if any(resolver.position(item, column) is None for column in columns):
        return Sum(is_sure=False)
    return total.mapped(lambda some: (exp.Literal.number(resolver.position(item, c)) for c in some))


def _grouping(select: exp.Select, resolver: Resolver) -> tuple[exp.Expr, ...] | None:
    """List the keys that a SELECT groups by. A lone aggregate has none. None if the SELECT does not aggregate."""
    group = select.args.get("group")
    if not (group or any(map(has_aggregate, select.expressions))):
        return None
    # The plain columns of the list cover GROUP BY ALL, positions and aliases.
    outputs = (resolver.expanded(select, each.unalias()) for each in resolver.outputs(select))
    plain = (each for each in outputs if not (has_aggregate(each) or each.find(exp.Window)))
    return (*(group.iter_expressions() if group else ()), *plain)


def _one_for_each(select: exp.Select, resolver: Resolver) -> tuple[exp.Expr, ...] | None:
    """Find the keys in `qualify row_number() over (partition by keys ...) = 1`."""
    qualify = select.args.get("qualify")
    test = resolver.expanded(select, qualify.this) if qualify else None
    if isinstance(test, exp.EQ) and test.right.is_int and isinstance(test.left.this, exp.RowNumber):
        return tuple(test.left.args.get("partition_by") or ())
    return None


def _resolved(select: exp.Select, resolver: Resolver, total: Sum) -> Iterator[Sum]:
    """Reduce a sum's expressions to the columns of the SELECT's relations. Each of its terms is a sum too."""
    total = total.mapped(lambda some: (resolver.expanded(select, each) for each in some))
    terms = _product(map(_terms, total.values)) if total.values else [()]
    amounts = tuple(dict.fromkeys(chain(*terms)))
    conditions = [column for column in columns_in(total.values) if column not in amounts]
    grain = total.grain or ()
    is_sure = (
        total.is_sure
        and not any(each.find(*_OPAQUE, exp.AggFunc) for each in (*total.values, *total.apart, *total.tested))
        # A divisor may share an amount out among its repeats.
        and not any(div.right.find(exp.Column) for each in total.values for div in each.find_all(exp.Div))
        and all(isinstance(key, exp.Column) or not key.find(exp.Column) for key in grain)
    )
    if any(key.find(*_OPAQUE) for key in grain):
        total, is_sure = total._replace(grain=None), False
    total = total._replace(tested=(*total.tested, *conditions))
    total = total.mapped(lambda some: dict.fromkeys(columns_in(some)))
    if amounts:
        yield total._replace(values=amounts, is_sure=is_sure)
    yield from (total._replace(values=term, is_sure=False) for term in terms if not term or term != amounts)


def _terms(node: exp.Expr) -> list[tuple[exp.Expr, ...]]:
    """Multiply an amount out, into the columns of each term. A term that cannot be traced has no columns.

    >>> terms = _terms(exp.maybe_parse("case when paid then (price - cost) * quantity else 0 end"))
    >>> [[column.name for column in term] for term in terms]
    [['price', 'quantity'], ['cost', 'quantity']]
    """
    if isinstance(node, exp.Column):
        return [(node,)]
    if isinstance(node, (*_OPAQUE, exp.Query)):
        return [()]
    if isinstance(node, (exp.Sum, exp.Avg, exp.Count)) and not isinstance(node.this, exp.Distinct):
        return []  # A sum of sums is as right as the inner sums, which are followed on their own.
    has_condition = isinstance(node, (exp.If, exp.Case, exp.Nvl2))
    operands = (each for each in node.iter_expressions() if not (has_condition and each.arg_key == "this"))
    parts = [] if isinstance(node, exp.Predicate) else list(map(_terms, operands))
    return list(dict.fromkeys(chain(*parts))) if isinstance(node, _TERMS) else _product(parts)


def _product(factors: Iterable[list[tuple[exp.Expr, ...]]]) -> list[tuple[exp.Expr, ...]]:
    varying = list(filter(None, factors))
    terms = (tuple(dict.fromkeys(chain(*each))) for each in product(*varying))
    return list(dict.fromkeys(terms)) if varying else []
