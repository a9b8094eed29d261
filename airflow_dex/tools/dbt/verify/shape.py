"""Which relations a model takes its rows from, and whether its SQL means to change their number."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from airflow_dex.guard import Name
from airflow_dex.tools.dbt.tables import name_of
from airflow_dex.tools.dbt.verify.conditions import has_key, is_nested, keys_and_filters, with_explicit_joins
from airflow_dex.tools.dbt.verify.scopes import items, source

_FILTERING = ("where", "having", "qualify", "limit", "offset", "sample")
_MERGING = ("group", "distinct", "qualify")


@dataclass(frozen=True)
class Step:
    """One SELECT on the way from the driver to the model's rows."""

    select: exp.Select
    filters: bool
    merges: bool
    """True if the query makes one row of several, so a join up to here may be meant to multiply them."""
    narrowed: tuple[bool, ...]
    """For the first relation and each joined one, whether its rows have been filtered, here or in another model."""


@dataclass(frozen=True)
class Branch:
    """One way from a relation to the model's rows. A union has several."""

    driver: Name | None
    """The first relation in FROM, followed through CTEs and subqueries. None where the SQL does not tell."""
    steps: tuple[Step, ...] = ()
    is_distinct: bool = False
    """A UNION removes its repeats."""

    @property
    def filters(self) -> bool:
        return any(step.filters for step in self.steps)

    @property
    def joins(self) -> list[exp.Join]:
        return [join for step in self.steps for join in step.select.args.get("joins") or ()]


@dataclass(frozen=True)
class Shape:
    branches: tuple[Branch, ...]

    @property
    def drivers(self) -> list[Name]:
        return [branch.driver for branch in self.branches if branch.driver]

    @property
    def is_known(self) -> bool:
        return all(branch.driver for branch in self.branches)

    @property
    def merges(self) -> bool:
        return any(b.is_distinct or any(step.merges for step in b.steps) for b in self.branches)

    @property
    def shrinks(self) -> bool:
        """True if the query is written to return fewer rows. `grows` is the opposite."""
        return self.merges or any(branch.filters for branch in self.branches)

    @property
    def grows(self) -> bool:
        groups = filter(None, (step.select.args.get("group") for b in self.branches for step in b.steps))
        return any(group.find(exp.Cube, exp.Rollup, exp.GroupingSets) for group in groups)

    @property
    def joins(self) -> list[exp.Join]:
        return [join for branch in self.branches for join in branch.joins]


def parsed(sql: str | None) -> exp.Expr | None:
    try:
        return with_explicit_joins(sqlglot.parse_one(sql, dialect="snowflake")) if sql else None
    except (SqlglotError, RecursionError):
        return None


def shape_of(tree: exp.Expr, filtered: Collection[Name] = ()) -> Shape:
    """Trace a model's rows to their relations. `filtered` are the models that leave some of their input out.

    >>> sql = "with paid as (select * from d.s.orders where paid) select * from paid join i using (id)"
    >>> shape = shape_of(parsed(sql))
    >>> shape.drivers, shape.shrinks, len(shape.joins)
    ([('D', 'S', 'ORDERS')], True, 1)
    """
    return Shape(tuple(_trace(tree, filtered)))


def step_of(select: exp.Select, filtered: Collection[Name] = ()) -> Step:
    narrowed = tuple(
        _is_filtered(source(item)) or (isinstance(item, exp.Table) and name_of(item) in filtered)
        for item in items(select)
    )
    joins = enumerate(select.args.get("joins") or (), 1)
    by_join = any(
        not join.side and (narrowed[number] or keys_and_filters(join)[1])
        for number, join in joins
        if not adds_one_row(join)
    )
    is_sampled = any(item.args.get("sample") for item in items(select)[:1])
    filters = by_join or any(map(select.args.get, _FILTERING)) or is_sampled
    return Step(select, filters, any(map(select.args.get, _MERGING)) or _aggregates(select), narrowed)


def adds_one_row(join: exp.Join) -> bool:
    """Tell whether a join is a cross join to a single row, which can neither drop nor multiply rows."""
    query, on = source(join.this), join.args.get("on")
    is_cross = not (join.method or join.args.get("using")) and (not on or on.sql() in ("TRUE", "1 = 1"))
    if not (query and is_cross and join.side in ("", "LEFT")) or is_nested(join.this):
        return False
    return _has_one_row(query) and (not items(query) or any(map(has_aggregate, query.expressions)))


def has_aggregate(column: exp.Expr) -> bool:
    """Tell whether a column of a SELECT calls a known aggregate, outside its subqueries and not as a window."""
    windowed = {id(window.this.find(exp.AggFunc)) for window in column.find_all(exp.Window) if window.this}
    nodes = column.walk(prune=lambda each: isinstance(each, exp.Query))
    return any(isinstance(node, exp.AggFunc) and id(node) not in windowed for node in nodes)


def _has_one_row(query: exp.Expr | None) -> bool:
    if not isinstance(query, exp.Select):
        return False
    return not items(query) or (_aggregates(query) and not query.args.get("group"))


def _trace(query: exp.Expr, filtered: Collection[Name]) -> list[Branch]:
    select = query.unnest()
    if isinstance(select, exp.Union) and not any(map(select.args.get, _FILTERING)):
        branches = [*_trace(select.left, filtered), *_trace(select.right, filtered)]
        return [replace(b, is_distinct=True) for b in branches] if select.args.get("distinct") else branches
    if not isinstance(select, exp.Select) or not items(select):
        return [Branch(None)]
    first, joins = items(select)[0], select.args.get("joins") or []
    reshapes = [*map(select.args.get, ("connect", "match", "laterals")), first.args.get("pivots")]
    follows_first = (adds_one_row(join) or (has_key(join) and join.side in ("", "LEFT")) for join in joins)
    if any(reshapes) or is_nested(first) or not all(follows_first):
        return [Branch(None)]
    step = step_of(select, filtered)
    if inner := source(first):
        return [replace(branch, steps=(*branch.steps, step)) for branch in _trace(inner, filtered)]
    return [Branch(name_of(first) if isinstance(first, exp.Table) else None, (step,))]


def _is_filtered(query: exp.Expr | None) -> bool:
    """QUALIFY is left out, since it usually keeps one row for every key."""
    if query is None:
        return False
    if _has_one_row(query) or any(query.args.get(key) for key in _FILTERING if key != "qualify"):
        return True
    if isinstance(query, exp.Union):
        return _is_filtered(query.left.unnest()) or _is_filtered(query.right.unnest())
    if not isinstance(query, exp.Select):
        return True
    by_join = any(keys_and_filters(join)[1] for join in query.args.get("joins") or () if not join.side)
    return by_join or any(_is_filtered(source(item)) for item in items(query))


def _aggregates(select: exp.Select) -> bool:
    """A function that sqlglot does not know may be an aggregate, unless a column stands outside every such call."""
    if any(map(has_aggregate, select.expressions)):
        return True
    read = [part for column in select.expressions for part in column.find_all(exp.Column, exp.Star)]
    return bool(read) and all(
        isinstance(p.find_ancestor(exp.Anonymous, exp.Select), exp.Anonymous) for p in read
    )
