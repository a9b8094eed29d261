"""`relationships`: keys and joins from stored profiles and dbt's tests, and probes of them on request."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, display
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.manifest import Manifest
from airflow_dex.tools.explore import inventory, joins, keys, mermaid, probes, stamps
from airflow_dex.tools.explore.declared import Declared, declared_in
from airflow_dex.tools.explore.joins import Join
from airflow_dex.tools.explore.profile_store import ProfileStore
from airflow_dex.tools.explore.profiler import describes, has_changed
from airflow_dex.tools.explore.relation import Relation
from airflow_dex.tools.explore.sources import sources_of
from airflow_dex.tools.explore.spending import Spending, spending_on


def relationships(
    context: ToolContext, manifest: str | Path | None = None, *, verify: bool = False
) -> dict[str, Any]:
    declared = Declared() if manifest is None else declared_in(Manifest.read(Path(manifest)))
    relations = {relation.name: relation for relation in inventory.relations(context, sources_of(context))}
    stored = ProfileStore(context).load(list(relations.values()))
    profiles = {name: profile for name, profile in stored.items() if describes(profile, relations[name])}
    known = {name: keys.keys(profiles[name]) if name in profiles else [] for name in relations}
    for name, columns in declared.keys:
        if not _has(relations, name, *columns):
            continue
        known[name] = [
            key for key in known[name] if key.basis != "possible" or set(key.columns) != set(columns)
        ]
        if all(set(key.columns) != set(columns) for key in known[name]):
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
    planned = [probes.sql(join, relations) for join in found] if verify else []
    with spending_on(context, planned) as spending:
        queue = context.progress.over("Joins probed", found if verify else (), len(found))
        probed = {join: _probe(spending, relations, join) for join in queue}
        if spending.refusal and not spending.answered:
            raise spending.refusal
    found.sort(key=lambda join: (join.child, join.column))
    now = stamps.read(context, [relations[name] for name, profile in profiles.items() if profile.stamp])
    result = {
        **spending.outcome(),
        "keys": [{"table": display(*name), **key.describe()} for name in known for key in known[name]],
        "joins": [
            {
                "child": display(*join.child),
                "column": join.column,
                "parent": display(*join.parent),
                "key": join.key,
                "basis": join.basis,
                **(probed.get(join) or probes.unprobed(join)),
            }
            for join in found
        ],
        "unprofiled": [str(r) for r in relations.values() if r.name not in profiles and not r.is_view],
        "outdated": [
            display(*name) for name, p in profiles.items() if has_changed(p, relations[name], now.get(name))
        ],
    }
    return {**result, "mermaid": mermaid.diagram(result["keys"], result["joins"])}


def _has(relations: dict[Name, Relation], name: Name, *columns: str) -> bool:
    return name in relations and all(map(relations[name].column, columns))


def _probe(spending: Spending, relations: dict[Name, Relation], join: Join) -> dict[str, Any] | None:
    rows = spending.attempt(display(*join.child, join.column), probes.sql(join, relations))
    return None if rows is None else probes.Overlap(*rows[0]).describe(join)
