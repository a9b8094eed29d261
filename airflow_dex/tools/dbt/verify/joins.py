"""Finds every join in a model's SQL, and what the rest of the model does with the joined rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlglot import exp

from airflow_dex.guard import Name
from airflow_dex.tools.dbt.verify import sums
from airflow_dex.tools.dbt.verify.conditions import has_key, is_nested
from airflow_dex.tools.dbt.verify.probes import Probe, Use, probe
from airflow_dex.tools.dbt.verify.scopes import Resolver, columns_in, items, source
from airflow_dex.tools.dbt.verify.shape import adds_one_row, step_of


class Joins(NamedTuple):
    probes: tuple[Probe, ...] = ()
    unchecked: str = ""
    """Why some join has no probe."""


def joins_of(tree: exp.Expr, filtered: Collection[Name], resolver: Resolver) -> Joins:
    probes, covered, reached = [], set(), set()
    for select, use in _selects(tree, Use(), resolver, set()):
        reached.add(id(select))
        joins = select.args.get("joins") or []
        if any(map(has_key, joins)) and _can_run_alone(select, resolver):
            probes.append(probe(step_of(select, filtered), use, resolver))
        else:
            joins = [join for join in joins if not has_key(join)]
        covered |= {id(join) for join in joins if has_key(join) or adds_one_row(join)}
    for join in tree.find_all(exp.Join):
        cte = join.find_ancestor(exp.CTE)
        is_used = not cte or any(id(select) in reached for select in cte.find_all(exp.Select))
        if is_used and id(join) not in covered:
            return Joins(
                tuple(probes),
                "A join was not checked: it has no key, or is natural, lateral, ASOF, nested, recursive or correlated.",
            )
    return Joins(tuple(probes))


def _selects(
    query: exp.Expr, use: Use, resolver: Resolver, seen: set[tuple[int, Use]]
) -> Iterator[tuple[exp.Select, Use]]:
    """Walk from the model's result to each SELECT that feeds it. A CTE comes once for each different use."""
    query = query.unnest()
    if (id(query), use) in seen:
        return
    seen.add((id(query), use))
    if isinstance(query, exp.SetOperation):
        if query.args.get("distinct"):
            use = use._replace(merges=True, sums=())
        yield from _selects(query.left, use, resolver, seen)
        use = use._replace(sums=tuple(sums.for_branch(query, each) for each in use.sums))
        yield from _selects(query.right, use if isinstance(query, exp.Union) else _ASIDE, resolver, seen)
    if not isinstance(query, exp.Select):
        return
    merges, where = step_of(query).merges, query.args.get("where")
    later = [] if merges else [sums.inherited(query, resolver, each) for each in use.sums]
    is_numbered = any(each.find(exp.RowNumber) for each in query.expressions)
    tests = where.find_all(exp.Is) if where else ()
    use = Use(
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
            inner_use = (_ASIDE if number else use)._replace(sums=tuple(filter(None, passed)))
            yield from _selects(inner, inner_use, resolver, seen)
    inputs = {id(item) for item in items(query)}
    for node in query.walk(prune=lambda each: each is not query and isinstance(each, (exp.Query, exp.With))):
        if node is not query and isinstance(node, exp.Query) and id(node) not in inputs:
            yield from _selects(node, _ASIDE, resolver, seen)


_ASIDE = Use(merges=True, is_aside=True)
"""Rows that a joined query multiplies show in the probe of the join to it."""


def _can_run_alone(select: exp.Select, resolver: Resolver) -> bool:
    cte = select.find_ancestor(exp.CTE)
    tables = [item for item in items(select) if isinstance(item, exp.Table) and not item.db]
    is_recursive = cte and any(t.name.upper() == cte.alias.upper() and not source(t) for t in tables)
    tested = columns_in([select.args.get("where"), *(join.args.get("on") for join in select.args["joins"])])
    is_correlated = any(column.table and resolver.owner(select, column) is None for column in tested)
    is_special = is_nested(items(select)[0]) or any(map(select.args.get, ("connect", "match", "laterals")))
    return not (is_recursive or is_correlated or is_special)
