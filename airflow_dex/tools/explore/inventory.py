"""`inventory`: lists the sources' tables, views and columns, from SHOW alone."""

from __future__ import annotations

from functools import partial
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, display
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.explore import arguments, show
from airflow_dex.tools.explore.relation import Relation
from airflow_dex.tools.explore.sources import SourceSet, sources_of


def inventory(context: ToolContext, *, columns: bool = True) -> dict[str, Any]:
    sources = sources_of(context)
    found = relations(context, sources, columns=columns)
    seen = {(), *((d,) for d in sources.databases), *sources.schemas, *(relation.name for relation in found)}
    return {
        "databases": [display(database) for database in sources.databases],
        "schemas": [display(*schema) for schema in sources.schemas],
        "relations": [relation.describe() for relation in found],
        "not_found": sorted(display(*entry) for entry in sources.entries - seen if sources.holds(entry)),
    }


def relations(context: ToolContext, sources: SourceSet, *, columns: bool = True) -> list[Relation]:
    metadata, progress = context.account.metadata, context.progress

    def of_schema(schema: Name) -> list[Relation]:
        held = [relation for relation in show.relations(metadata, schema) if sources.holds(relation.name)]
        return show.with_schemas_columns(metadata, held) if columns else held

    found = [
        relation for held in progress.each("Schemas listed", of_schema, sources.schemas) for relation in held
    ]
    lacking = [relation for relation in found if columns and relation.columns is None]
    asked = progress.each("Tables' columns listed", partial(show.with_own_columns, metadata), lacking)
    return list({relation.name: relation for relation in (*found, *asked)}.values())


def find(context: ToolContext, sources: SourceSet, text: str) -> Relation:
    """Return the one relation in scope whose name ends with `text`, or refuse."""
    parts = arguments.name("table", text, 3)
    if len(parts) == 3:
        sources.must_hold(parts)
    names = [(*schema, parts[-1]) for schema in sources.schemas]
    names = [name for name in names if name[-len(parts) :] == parts and sources.holds(name)]
    look_up = partial(show.relation, context.account.metadata)
    matches = list(filter(None, context.progress.each("Schemas searched", look_up, names)))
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
