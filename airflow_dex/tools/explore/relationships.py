"""`relationships`: keys and joins from stored profiles and dbt's tests, and probes of them on request."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, display, quote
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.manifest import Manifest
from airflow_dex.tools.explore import inventory, joins, keys, mermaid
from airflow_dex.tools.explore.declared import Declared, declared_in
from airflow_dex.tools.explore.joins import Join
from airflow_dex.tools.explore.profile_store import ProfileStore
from airflow_dex.tools.explore.profiler import describes
from airflow_dex.tools.explore.relation import Relation
from airflow_dex.tools.explore.sources import sources_of
from airflow_dex.tools.explore.spending import Spending, spending_on

_MIN_MATCHED = 0.9
"""The share of a column's values that must have a parent, or the join is refuted."""


def relationships(
    context: ToolContext, manifest: str | Path | None = None, *, verify: bool = False
) -> dict[str, Any]:
    declared = Declared() if manifest is None else declared_in(Manifest.read(Path(manifest)))
    relations = {relation.name: relation for relation in inventory.relations(context, sources_of(context))}
    stored = ProfileStore(context).load(list(relations.values()))
    profiles = {name: profile for name, profile in stored.items() if describes(profile, relations[name])}
    known = {name: keys.keys(profiles[name]) if name in profiles else [] for name in relations}
    for name, columns in declared.keys:
        if _has(relations, name, *columns) and all(set(key.columns) != set(columns) for key in known[name]):
            known[name].append(keys.Key(columns, "declared"))
    found = [
        join
        for join in dict.fromkeys(declared.joins)
        if _has(relations, join.child, join.column) and _has(relations, join.parent, join.key)
    ]
    if not (profiles or found or any(known.values())):
        raise DexRefusal(
            "profile_needed",
            "Nothing in scope has a profile or a dbt test to infer keys from. "
            "Run `airflow-dex profile` or DexProfileOperator first, or give a manifest.",
        )
    taken = {(join.child, join.column) for join in found}
    found += [
        j for j in joins.infer(list(relations.values()), known, profiles) if (j.child, j.column) not in taken
    ]

    found.sort(key=lambda join: relations[join.child].weight + relations[join.parent].weight)
    with spending_on(context, [_probe_sql(join) for join in found] if verify else []) as spending:
        queue = context.progress.over("Joins probed", found if verify else (), len(found))
        probes = {join: _probe(spending, join) for join in queue}
        if spending.refusal and not spending.answered:
            raise spending.refusal
    found.sort(key=lambda join: (join.child, join.column))
    result = {
        **spending.outcome(),
        "keys": [
            {"table": display(*name), "columns": list(key.columns), "basis": key.basis}
            for name in known
            for key in known[name]
        ],
        "joins": [
            {
                "child": display(*join.child),
                "column": join.column,
                "parent": display(*join.parent),
                "key": join.key,
                "basis": join.basis,
                **(probes.get(join) or {"verdict": "not_probed", "values": None, "orphans": None}),
            }
            for join in found
        ],
        "unprofiled": [str(r) for r in relations.values() if r.name not in profiles and "VIEW" not in r.kind],
        "outdated": [display(*name) for name, p in profiles.items() if p.relation != relations[name]],
    }
    return {**result, "mermaid": mermaid.diagram(result["keys"], result["joins"])}


def _has(relations: dict[Name, Relation], name: Name, *columns: str) -> bool:
    return name in relations and all(map(relations[name].column, columns))


def _probe_sql(join: Join) -> str:
    column, key = quote(join.column), quote(join.key)
    return (
        "select count(*), count(p.v), max(p.n) "
        f"from (select distinct {column} as v from {quote(*join.child)} t where t.{column} is not null) c "
        f"left join (select {key} as v, count(*) as n from {quote(*join.parent)} group by 1) p on c.v = p.v"
    )


def _probe(spending: Spending, join: Join) -> dict[str, Any] | None:
    rows = spending.attempt(display(*join.child, join.column), _probe_sql(join))
    if rows is None:
        return None
    values, matched, max_parents = rows[0]
    if not values:
        verdict = "no_values"
    elif matched < _MIN_MATCHED * values or max_parents > 1:
        verdict = "refuted"
    else:
        verdict = "verified" if matched == values else "has_orphans"
    return {"verdict": verdict, "values": values, "orphans": values - matched}
