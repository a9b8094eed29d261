"""The sources that may be explored: `snowflake.databases` within a scope, less the schema that dbt builds into."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from airflow_dex.core.policy.model import SnowflakeSection
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, display, has_pattern, is_among, is_under, narrow, parse_name
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.explore import arguments, show


def under(name: Name, entries: Collection[Name]) -> bool:
    """Whether some entry is a prefix of the name. The empty entry matches everything."""
    return any(name[:depth] in entries for depth in range(len(name) + 1))


@dataclass(frozen=True)
class SourceSet:
    listed: SnowflakeSection
    entries: frozenset[Name]
    """Databases, schemas and relations, which need not exist."""
    databases: tuple[str, ...]
    schemas: tuple[Name, ...]
    """The schemas that exist and overlap an entry. `databases` is limited in the same way."""

    def holds(self, name: Name) -> bool:
        return under(name, self.entries) and not is_target(self.listed, name)

    def must_hold(self, name: Name) -> None:
        refuse_target(self.listed, name)
        if not self.holds(name):
            raise DexRefusal(
                "source_not_allowed",
                f"{display(*name)} is outside the sources. Widen the scope, or add it to snowflake.databases.",
            )


def sources_of(context: ToolContext, former: Collection[Name] = ()) -> SourceSet:
    """Resolve the policy and the scope to sources. The scope may also name a `former` schema that is now gone."""
    metadata, listed = context.account.metadata, context.policy.snowflake
    wanted = {entry[0] for entry in listed.databases}
    existing = {
        database: [s for s in show.schemas(metadata, database) if not is_target(listed, (database, s))]
        for database in show.databases(metadata)
        if not wanted or is_among(database, wanted)
    }
    nameable = {database: set(names) for database, names in existing.items()}
    for database, schema in former:
        nameable.setdefault(database, set()).add(schema)
    texts = arguments.as_list(context.options.scope)
    try:
        entries = frozenset(_expand_patterns(narrow(listed.databases, texts, nameable) or [()], nameable))
    except DexRefusal:
        for text in texts:
            _refuse_target_scope(listed, text)
        raise
    reached = {entry[:depth] for entry in entries for depth in (1, 2)}

    def is_reached(*name: str) -> bool:
        return name in reached or under(name, entries)

    schemas = tuple((d, s) for d, names in existing.items() for s in names if is_reached(d, s))
    return SourceSet(listed, entries, tuple(filter(is_reached, existing)), schemas)


def _expand_patterns(entries: Collection[Name], existing: Mapping[str, Collection[str]]) -> Iterator[Name]:
    """Yield the entries, with each pattern replaced by the databases or schemas that it matches."""
    places = [
        *((database,) for database in existing),
        *((d, s) for d, names in existing.items() for s in names),
    ]
    for entry in entries:
        if has_pattern(entry):
            start = entry[:2]
            yield from (
                place + entry[2:] for place in places if len(place) == len(start) and is_under(place, start)
            )
        else:
            yield entry


def is_target(listed: SnowflakeSection, name: Name) -> bool:
    """True if dbt builds at this name. With no `dev_schema`, dbt builds in each unlisted schema of `dev_database`."""
    if listed.dev_schema:
        return name[1:2] == (listed.dev_schema,) and listed.dev_database in (None, name[0])
    return name[0] == listed.dev_database and all(entry[:2] != name[:2] for entry in listed.databases)


def refuse_target(listed: SnowflakeSection, name: Name) -> None:
    if is_target(listed, name):
        raise DexRefusal(
            "source_not_allowed",
            f"{display(*name[:2])} is where dbt builds (snowflake.dev_database, dev_schema), which is never "
            "explored as a source. Name a source with its database and schema, or read this with a SQL task.",
        )


def _refuse_target_scope(listed: SnowflakeSection, text: str) -> None:
    try:
        parts = parse_name(text)
    except ValueError:
        return
    if len(parts) == 2 or parts == (listed.dev_schema,):
        refuse_target(listed, (listed.dev_database or "", *parts)[-2:])
