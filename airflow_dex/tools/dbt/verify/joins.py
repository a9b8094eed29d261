"""Finds every join in a model's SQL, and what the rest of the model does with the joined rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlglot import exp

from airflow_dex.guard import Name
from airflow_dex.tools.dbt.verify import sums
from airflow_dex.tools.dbt.verify.conditions import has_key, is_nested
from airflow_dex.tools.dbt.verify.probes import Probe, RowUse, probe
from airflow_dex.tools.dbt.verify.scopes import Resolver, columns_in, items, source
from airflow_dex.tools.dbt.verify.shape import adds_one_row, step_of


class Joins(NamedTuple):
    probes: tuple[Probe, ...] = ()
    unchecked: str = ""
    """Why some join has no probe."""


def joins_of(tree: exp.Expr, filtered: Collection[Name], resolver: Resolver) -> Joins:
    probes, covered, reached = [], set(), set()
    unchecked = ""
    for select, use in _selects(tree, RowUse(), resolver, set()):
        reached.add(id(select))
        joins = select.args.get("joins") or []
        if any(map(has_key, joins)) and _can_run_alone(select, resolver):
            probes.append(probe(step_of(select, filtered), use, resolver))
        else:
            joins = [join for join in joins if not has_key(join)]
        covered |= {id(join) for join in joins if has_key(join) or adds_one_row(join)}
        if _sums_one_row(select, use, resolver):
            unchecked = "A cross join repeats a single row, and a SUM or an AVG may count the repeats."
    for join in tree.find_all(exp.Join):
        cte = join.find_ancestor(exp.CTE)
        is_used = not cte or any(id(select) in reached for select in cte.find_all(exp.Select))
        if is_used and id(join) not in covered:
            return Joins(
                tuple(probes),
                "A join was not checked: it has no key, or is natural, lateral, ASOF, nested, recursive or correlated.",
            )
    return Joins(tuple(probes), unchecked)


def _sums_one_row(select: exp.Select, use: RowUse, resolver: Resolver) -> bool:
    single = {number for number, join in enumerate(select.args.get("joins") or (), 1) if adds_one_row(join)}
    owners = ({resolver.owner(select, column) for column in total.values} for total in use.sums)
    return bool(single) and any(each <= single for each in owners)


def _selects(
    query: exp.Expr, use: RowUse, resolver: Resolver, seen: set[tuple[int, RowUse]]
) -> Iterator[tuple[exp.Select, RowUse]]:
    """Walk from the model's result to each SELECT that feeds it. A CTE comes once for each different use."""
    query = query.unnest()
    if (id(query), use) in seen:
        return
    seen.add((id(query), use))
    if isinstance(query, exp.SetOperation):
        use = use._replace(merges=use.merges or bool(query.args.get("distinct")))
        for branch in (query.left, query.right):
            passed_on = tuple(sums.for_branch(query, branch, resolver, each) for each in use.sums)
            is_read = branch is query.left or isinstance(query, exp.Union)
            yield from _selects(branch, use._replace(sums=passed_on) if is_read else _ASIDE, resolver, seen)
    if not isinstance(query, exp.Select):
        return
    merges, where = step_of(query).merges, query.args.get("where")
    later = [total for each in use.sums for total in sums.inherited(query, resolver, each)]
    is_numbered = any(each.find(exp.RowNumber) for each in query.expressions)
    tests = where.find_all(exp.Is) if where else ()
    use = RowUse(
        merges=use.merges or merges or (use.is_filtered and is_numbered),
        is_aside=use.is_aside,
        is_filtered=use.is_filtered or bool(where),
        seeks_nulls=use.seeks_nulls or any(not isinstance(test.parent, exp.Not) for test in tests),
        sums=tuple(dict.fromkeys([*sums.own(query, resolver), *later])),
    )
    yield query, use
    for number, item in enumerate(items(query)):
        if inner := source(item):
            passed = (sums.passed_down(query, resolver, each, number) for each in use.sums)
            totals = dict.fromkeys([*filter(None, passed), *sums.of_pivots(item, inner, resolver)])
            merges = use.merges or bool(item.args.get("pivots"))
            inner_use = (_ASIDE if number else use._replace(merges=merges))._replace(sums=tuple(totals))
            yield from _selects(inner, inner_use, resolver, seen)
    inputs = {id(item) for item in items(query)}
    for node in query.walk(prune=lambda each: each is not query and isinstance(each, (exp.Query, exp.With))):
        if node is not query and isinstance(node, exp.Query) and id(node) not in inputs:
            yield from _selects(node, _ASIDE, resolver, seen)


_ASIDE = RowUse(merges=True, is_aside=True)
"""Rows that a joined query multiplies show in the probe of the join to it."""


def _can_run_alone(select: exp.Select, resolver: Resolver) -> bool:
    cte = select.find_ancestor(exp.CTE)
    tables = [item for item in items(select) if isinstance(item, exp.Table) and not item.db]
    is_recursive = cte and any(t.name.upper() == cte.alias.upper() and not source(t) for t in tables)
    tested = columns_in([select.args.get("where"), *(join.args.get("on") for join in select.args["joins"])])
    is_correlated = any(column.table and resolver.owner(select, column) is None for column in tested)
    is_special = is_nested(items(select)[0]) or any(map(select.args.get, ("connect", "match", "laterals")))
    return not (is_recursive or is_correlated or is_special)
