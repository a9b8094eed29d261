"""What the sources hold, from SHOW alone."""

from __future__ import annotations

from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.explore import arguments, show
from airflow_dex.explore.explorer import Explorer
from airflow_dex.explore.relation import Relation
from airflow_dex.guard import display


def inventory(explorer: Explorer, *, columns: bool = True) -> dict[str, Any]:
    sources, found = explorer.sources, relations(explorer, columns=columns)
    seen = {(), *((d,) for d in sources.databases), *sources.schemas, *(relation.name for relation in found)}
    return {
        "databases": [display(database) for database in sources.databases],
        "schemas": [display(*schema) for schema in sources.schemas],
        "relations": [relation.describe() for relation in found],
        "not_found": sorted(display(*entry) for entry in sources.entries - seen if sources.holds(entry)),
    }


def relations(explorer: Explorer, *, columns: bool = True) -> list[Relation]:
    sources, control, progress = explorer.sources, explorer.link.control, explorer.progress
    found = []
    for schema in progress.over("Schemas listed", sources.schemas, len(sources.schemas)):
        held = [relation for relation in show.relations(control, schema) if sources.holds(relation.name)]
        found += show.with_columns(control, held, progress) if columns else held
    return found


def find(explorer: Explorer, text: str) -> Relation:
    """The one relation in scope whose name ends like this."""
    parts, sources = arguments.name("table", text, 3), explorer.sources
    if len(parts) == 3:
        sources.must_hold(parts)
    names = [(*schema, parts[-1]) for schema in sources.schemas]
    names = [name for name in names if name[-len(parts) :] == parts and sources.holds(name)]
    matches = [match for name in names if (match := show.relation(explorer.link.control, name))]
    if len(matches) > 1:
        choices = ", ".join(map(str, matches))
        raise DexRefusal("bad_argument", f"{display(*parts)} is ambiguous. Write one of: {choices}.")
    if not matches:
        raise DexRefusal(
            "bad_argument",
            f"No table or view in scope is named {display(*parts)}. `airflow-dex inventory` lists them; "
            "a name that is not in upper case needs double quotes.",
        )
    return matches[0]
