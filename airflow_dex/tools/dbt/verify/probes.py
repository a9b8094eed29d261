"""Builds the query that counts what one SELECT's joins do to its rows, apart from its filters and grouping."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlglot import exp
from sqlglot.errors import ErrorLevel

from airflow_dex.tools.dbt.verify.conditions import has_key, keys_and_filters
from airflow_dex.tools.dbt.verify.scopes import Resolver, columns_in, items, name_in_query
from airflow_dex.tools.dbt.verify.shape import Step, adds_one_row
from airflow_dex.tools.dbt.verify.sums import Sum, is_of_totals


class RowUse(NamedTuple):
    """What a SELECT, and the SELECTs that read it, do with its joined rows."""

    merges: bool = False
    is_aside: bool = False
    """The rows are looked up or tested against, and are not the model's own."""
    is_filtered: bool = False
    seeks_nulls: bool = False
    """A filter has IS NULL, as an anti-join does."""
    sums: tuple[Sum, ...] = ()


class Joined(NamedTuple):
    """Counts of the rows of the first relation, and then of the rows that the joins make of them."""

    rows: int
    matched: int
    wanted: int
    """The rows that pass the filters, whether or not they have a match."""
    kept: int
    result: int


class Matches(NamedTuple):
    """One join's matches, and the rows on each side that have a key."""

    found: int
    left: int
    right: int


class Repeats(NamedTuple):
    """The rows that one sum adds up."""

    added: int
    distinct: int
    explained: int
    """The most rows that the sum could add if no join repeated a row within one group."""


class Link(NamedTuple):
    name: str
    may_miss: bool
    """A filter, an anti-join or a full join can explain that nothing matches."""


class Probe(NamedTuple):
    sql: str
    links: tuple[Link, ...]
    may_multiply: bool
    is_aside: bool
    is_narrowed: bool

    def read(self, row: Sequence[int]) -> tuple[Joined, list[Matches], list[Repeats]]:
        triples, joins = [row[at : at + 3] for at in range(5, len(row), 3)], len(self.links)
        return (
            Joined(*row[:5]),
            [Matches(*each) for each in triples[:joins]],
            [Repeats(*each) for each in triples[joins:]],
        )


def probe(step: Step, use: RowUse, resolver: Resolver) -> Probe:
    select, joins = step.select, step.select.args["joins"]
    keyed = {number: join for number, join in enumerate(joins, 1) if has_key(join)}
    reshapes = not all(has_key(join) or adds_one_row(join) for join in joins)
    sums = () if reshapes else use.sums
    columns: list[exp.Expr] = []
    tests = ("true", "dex_matches", "dex_passes", "dex_matches and dex_passes")
    counts = [*(_distinct(test, [0]) for test in tests), _count(tests[-1])]
    for number, join in keyed.items():
        left, right = _key_columns(select, resolver, number)
        columns.append(exp.alias_(_all_set(left), f"dex_keyed_{number}"))
        other_side = exp.select("count(*)").from_(join.this.copy()).where(_all_set(right))
        has_left = " or ".join(f"dex_row_{each} is not null" for each in (0, *keyed) if each < number)
        counts += [
            _count(f"dex_row_{number} is not null and ({has_left})"),
            _count(f"dex_keyed_{number} and ({has_left})"),
            f"({_text(other_side)})",
        ]
    last_numbered = 0
    named: dict[exp.Expr, str] = {}
    repeats = []
    for total in sums:
        for owners in _owners(select, resolver, total, [0, *keyed]):
            for column in (*total.apart, *(total.grain or ())):
                named.setdefault(column, f"dex_group_{len(named)}")
            repeats.append(_repeats(select, resolver, total, owners, named))
            last_numbered = max(last_numbered, owners[-1])
    columns += [exp.alias_(column.copy(), name) for column, name in named.items()]
    counts += [count for each in dict.fromkeys(repeats) for count in each]
    sql = f"select {', '.join(counts)} from ({_text(_marked(step, columns, last_numbered))}) dex_joins"
    for holder in _with_ctes(select):
        sql = f"{_text(holder.args['with_'])} select * from ({sql}) dex_inner"
    return Probe(
        sql,
        tuple(_link(step, use, number, join) for number, join in keyed.items()),
        may_multiply=use.merges or reshapes or any(join.side in ("RIGHT", "FULL") for join in joins),
        is_aside=use.is_aside,
        is_narrowed=any(step.narrowed[number] and not join.side for number, join in keyed.items()),
    )


def _owners(select: exp.Select, resolver: Resolver, total: Sum, relations: list[int]) -> list[list[int]]:
    """List the relations that a sum's amount comes from. An untraced amount is tried as each relation's."""
    if not total.values:
        return [[number] for number in relations]
    owners = {resolver.owner(select, column) for column in total.values}
    return list(filter(None, [[number for number in relations if number in owners]]))


def _repeats(
    select: exp.Select, resolver: Resolver, total: Sum, owners: list[int], named: dict[exp.Expr, str]
) -> tuple[str, str, str]:
    """Write the three counts of `Repeats`."""
    test = f"dex_matches and dex_passes and dex_row_{owners[-1]} is not null"
    added = _count(test) if total.grain is None else _distinct(test, owners, (named[c] for c in total.grain))
    # An earlier relation repeats a looked-up value on purpose, as an order's lines do a price.
    explaining = owners if is_of_totals(select, resolver, total) else range(owners[-1] + 1)
    is_sure = total.is_sure and all(resolver.owner(select, column) in explaining for column in total.tested)
    explained = _distinct(test, explaining, (named[c] for c in total.apart)) if is_sure else added
    return added, _distinct(test, owners), explained


def _link(step: Step, use: RowUse, number: int, join: exp.Join) -> Link:
    is_explained = join.side and (join.side == "FULL" or use.seeks_nulls or keys_and_filters(join)[1])
    return Link(
        join.this.alias_or_name or "a subquery", bool(is_explained) or any(step.narrowed[: number + 1])
    )


def _key_columns(
    select: exp.Select, resolver: Resolver, number: int
) -> tuple[list[exp.Column], list[exp.Column]]:
    """Split the columns of a join's key into those of earlier relations and those of the joined one."""
    join = select.args["joins"][number - 1]
    shared = [exp.column(name.find(exp.Identifier)) for name in join.args.get("using") or ()]
    left, right = [], list(shared)
    for column in [*shared, *columns_in(keys_and_filters(join)[0])]:
        owner = resolver.owner(select, column)
        if owner == number:
            right.append(exp.column(column.this))
        elif owner is not None:
            left.append(exp.column(column.this, table=name_in_query(items(select)[owner])))
    return left, right


def _marked(step: Step, columns: list[exp.Expr], last_numbered: int) -> exp.Select:
    """Make each join keep the rows on its left, and mark its own, so that one pass gives every count."""
    select = step.select.copy()
    start, where = select.args["from_"], select.args.get("where")
    matches: list[exp.Expr] = []
    filters = [where.this] if where else []
    start.set("this", _with_mark(start.this, 0, is_numbered=True))
    marks = ["dex_row_0"]
    for number, join in enumerate(select.args["joins"], 1):
        if has_key(join) or number <= last_numbered:
            join.set("this", _with_mark(join.this, number, is_numbered=number <= last_numbered))
            marks.append(f"dex_row_{number}")
        if has_key(join) and not join.side:
            keys, more = keys_and_filters(join)
            join.set("on", exp.and_(*keys) if keys else None)
            join.set("side", "LEFT")
            join.set("kind", None)
            filters += more
            (filters if step.narrowed[number] else matches).append(exp.condition(f"{marks[-1]} is not null"))
        elif has_key(join) and join.side == "RIGHT":
            join.set("side", "FULL")
            filters.append(exp.condition(f"{marks[-1]} is not null"))
    marked = exp.select(
        *_aliases_used(select),
        *marks,
        *columns,
        exp.paren(exp.and_(exp.true(), *matches)).as_("dex_matches"),
        exp.paren(exp.and_(exp.true(), *filters)).as_("dex_passes"),
    )
    marked.set("from_", start)
    marked.set("joins", select.args["joins"])
    return marked


def _with_mark(item: exp.Expr, number: int, *, is_numbered: bool) -> exp.Subquery:
    mark = "row_number() over (order by 0)" if is_numbered else "1"
    marked = exp.select("*", f"{mark} as dex_row_{number}", dialect="snowflake").from_(item.copy())
    return marked.subquery(name_in_query(item) or f"dex_joined_{number}")


def _all_set(columns: list[exp.Column]) -> exp.Expr:
    return exp.paren(exp.and_(exp.true(), *(column.is_(exp.null()).not_() for column in columns)))


def _count(test: str) -> str:
    return f"count(iff({test}, 1, null))"


def _distinct(test: str, relations: Sequence[int], groups: Iterable[str] = ()) -> str:
    """Count the different combinations of some relations' rows and of groups. COUNT skips any with a null."""
    *earlier, last = (f"dex_row_{number}" for number in relations)
    parts = [
        *(f"coalesce({row}, 0)" for row in earlier),
        *(f"coalesce({name}::varchar, '')" for name in groups),
    ]
    return f"count(distinct {', '.join([f'iff({test}, {last}, null)', *parts])})"


def _aliases_used(select: exp.Select) -> list[exp.Expr]:
    """In Snowflake, WHERE and ON can name a column of the SELECT list, and that column an earlier one."""
    clauses = filter(None, [select.args.get("where"), *select.args["joins"]])
    names = {c.name.upper() for clause in clauses for c in clause.find_all(exp.Column) if not c.table}
    used: list[exp.Expr] = []
    for column in reversed(select.expressions):
        is_plain = isinstance(column, exp.Alias) and not column.find(exp.AggFunc, exp.Window)
        if is_plain and column.alias.upper() in names:
            used.insert(0, column)
            names |= {c.name.upper() for c in column.find_all(exp.Column) if not c.table}
    return used


def _with_ctes(node: exp.Expr | None) -> list[exp.Expr]:
    """The queries whose CTEs it can see, innermost first."""
    found = []
    while node:
        found += [node] if node.args.get("with_") else []
        node = node.parent
    return found


def _text(tree: exp.Expr) -> str:
    return tree.sql("snowflake", comments=False, unsupported_level=ErrorLevel.IGNORE)
