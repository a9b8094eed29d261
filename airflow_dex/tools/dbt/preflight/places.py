"""Checks that what dbt reads and writes exists, is granted to the role, and is allowed by the policy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Literal

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.reuse.grants import future_in
from airflow_dex.core.snowflake import catalog
from airflow_dex.core.snowflake.grants import Grant
from airflow_dex.guard import Name, display, has_pattern, is_under, parse_name, quote
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.listing import NOT_THERE, Listing
from airflow_dex.tools.dbt.preflight.finding import Finding, error, warning
from airflow_dex.tools.dbt.preflight.grants import Grants, statements
from airflow_dex.tools.dbt.target import Target
from airflow_dex.tools.reports import setup_sql
from airflow_dex.tools.words import some

_REPLACED = ("table", "view", "dynamic_table")


def of_connection(context: ToolContext, role: str) -> Iterator[Finding]:
    """Snowflake lets a role log in with a database or a schema that it cannot use, and leaves that unset."""
    given, session = context.parameters(), context.account.metadata.open()
    place: Name = ()
    for key, in_session in (("database", session.database), ("schema", session.schema)):
        try:
            place += parse_name(given.get(key) or "")[-1:]
        except ValueError:
            return
        if not in_session:
            yield warning(
                f"The connection's {key} {display(*place)} does not exist, or role {display(role)} cannot use it, so "
                f"SQL must name its tables in full. Name another in the connection, or run: "
                f"{Grant('USAGE', key.upper(), place).to(role)};"
            )
            return


def profile(context: ToolContext, target: Target) -> Iterator[Finding]:
    listed = context.policy.snowflake
    for key, in_profile, in_policy in (
        ("dev_database", target.database, listed.dev_database),
        ("dev_schema", target.schema, listed.dev_schema),
        ("warehouse", target.warehouse, listed.warehouse),
    ):
        if in_profile and in_policy and in_profile != in_policy:
            allowed = key == "warehouse" and listed.lists(in_profile)
            yield (warning if allowed else error)(
                f"The profile's {key.removeprefix('dev_')} is {display(in_profile)}, which dbt will use, but "
                f"snowflake.{key} in {context.policy.source} is {display(in_policy)}. Make the two agree."
            )


def schemas_of(build: Build) -> dict[Name, set[str]]:
    """The schemas that the build writes, with the privileges that it needs on each."""
    needs: dict[Name, set[str]] = defaultdict(set)
    for node in build.nodes:
        if node.builds and node.relation:
            kind = {"view": "VIEW", "dynamic_table": "DYNAMIC TABLE"}.get(node.materialized, "TABLE")
            needs[node.relation[:2]] |= {"USAGE", f"CREATE {kind}"}
    return dict(needs)


def databases(context: ToolContext, schemas: dict[Name, set[str]], role: str) -> Iterator[Finding]:
    wanted = {schema[0] for schema in schemas}
    for name in sorted(wanted - catalog.schemas(context.account.metadata, wanted).keys()):
        yield error(
            f"Database {display(name)} does not exist, or role {display(role)} cannot see it, and dbt creates "
            f"no database. Run: CREATE DATABASE IF NOT EXISTS {quote(name)}; "
            f"{Grant('USAGE, CREATE SCHEMA', 'DATABASE', (name,)).to(role)};"
        )


def grants(context: ToolContext, schemas: dict[Name, set[str]], held: Grants) -> Iterator[Finding]:
    """`schemas` has a database alone where dbt may build in any schema of it."""
    visible = catalog.schemas(context.account.metadata, (schema[0] for schema in schemas))
    listed, role = context.policy.snowflake, held.role
    for schema, privileges in schemas.items():
        if schema[0] not in visible:
            continue
        if schema[1:] and schema[1] in visible[schema[0]]:
            missing = held.lacking(Grant(privilege, "SCHEMA", schema) for privilege in sorted(privileges))
        else:
            missing = held.lacking([Grant("CREATE SCHEMA", "DATABASE", schema[:1])])
        if not missing:
            continue
        grant = replace(missing[0], privilege=", ".join(each.privilege for each in missing))
        if schema == (listed.dev_database, listed.dev_schema) and grant.kind == "DATABASE":
            yield error(
                f"dbt builds in {display(*schema)}, which role {display(role)} can neither see nor create. "
                f"Run: {'; '.join(setup_sql.building(listed, role))};"
            )
        else:
            finding = error if schema[1:] else warning
            yield finding(f"dbt needs {grant}, which role {display(role)} lacks. Run: {grant.to(role)};")


def ownership(build: Build, listing: Listing, held: Grants) -> Iterator[Finding]:
    """Only an owner can replace a relation. dbt updates a seed, a snapshot or an incremental model in place."""
    missing = []
    for node in build.nodes:
        if node.materialized in _REPLACED and node.relation and (row := listing.row(node.relation)):
            kind = "DYNAMIC TABLE" if row.get("is_dynamic") == "Y" else row["kind"]
            missing += held.lacking([Grant("OWNERSHIP", kind, node.relation)])
    if missing:
        yield warning(
            f"dbt replaces {some(display(*grant.name) for grant in missing)}, which role {display(held.role)} does "
            f"not own. Build elsewhere, or take them from their owner. Run: {statements(missing, held.role)}"
        )


def listed_sources(context: ToolContext, listing: Listing, role: str) -> Iterator[Finding]:
    """Snowflake hides what a role has no privilege on, so only a source that is hidden whole can be found."""
    named = [
        each
        for each in context.policy.snowflake.databases
        if not has_pattern(each) and each[0] != "SNOWFLAKE" and each[1:2] != ("INFORMATION_SCHEMA",)
    ]
    visible = catalog.schemas(context.account.metadata, (each[0] for each in named)) if named else {}
    for source in named:
        schemas = [(source[0], name) for name in visible.get(source[0], ()) if name != "INFORMATION_SCHEMA"]
        schemas = [schema for schema in schemas if schema[: len(source)] == source[:2]]
        if not schemas or (len(source) == 3 and not (listing.row(source) and may_select(context, source))):
            level: Literal["note", "warning"] = "warning"
        elif not any(map(listing.schema, schemas)):
            level = "note"  # It may be empty.
        else:
            continue
        yield Finding(
            level,
            f"snowflake.databases lists {display(*source)}, and role {display(role)} can read nothing there. "
            f"If tasks read it, run: {'; '.join(setup_sql.reading(source, role))};",
        )


def future_grants(context: ToolContext, role: str) -> Iterator[Finding]:
    """Find a schema whose only future grants are the role's, as the `setup-sql` of 0.2.0 left them."""

    def shown(place: Name) -> set[tuple[str, str]]:
        with suppress(ProgrammingError):  # `listed_sources` reports what the role cannot see.
            rows = future_in(context.account.metadata.rows, place)
            return {(row["grant_on"], row["grantee_name"]) for row in rows}
        return set()

    for schema in context.policy.snowflake.databases:
        if len(schema) != 2 or has_pattern(schema) or schema[0] == "SNOWFLAKE":
            continue
        own = shown(schema)
        kinds = {kind for kind, _ in own} - {kind for kind, grantee in own if grantee != role}
        inherited = shown(schema[:1]) if kinds else set()
        if lost := sorted((kind, to) for kind, to in inherited if kind in kinds and to != role):
            where = f"IN SCHEMA {quote(*schema)} FROM ROLE {quote(role)}"
            revokes = {f"REVOKE ALL ON FUTURE {kind.replace('_', ' ')}S {where};" for kind, _ in lost}
            yield warning(
                f"Role {display(role)} has future grants in {display(*schema)}, so Snowflake ignores the database's "
                f"there, and new objects are not granted to {some(sorted({to for _, to in lost}))}. "
                f"Unless that is meant, run: {' '.join(sorted(revokes))}"
            )


def sources(context: ToolContext, build: Build, listing: Listing, role: str) -> Iterator[Finding]:
    parents = (build.manifest.nodes[key] for node in build.nodes for key in node.parents)
    readable = context.policy.snowflake.readable
    unlisted, unseen, allowed = defaultdict(list), defaultdict(list), []
    for name in sorted({node.relation for node in parents if node.kind == "source" and node.relation}):
        if readable and not any(is_under(name, entry) for entry in readable):
            unlisted[name[:2]].append(display(name[2]))
        else:
            allowed.append(name)
    visible = [name for name in allowed if listing.row(name)]
    answers = context.progress.each("Sources checked", partial(may_select, context), visible)
    selectable = set(compress(visible, answers))
    for name in allowed:
        if name not in selectable:
            unseen[name[:2]].append(name[2])
    for schema, names in unlisted.items():
        yield error(
            f"The policy does not allow reading {some(names)} in {display(*schema)}. "
            f"Add {display(*schema)} to snowflake.databases in {context.policy.source}."
        )
    for schema, names in unseen.items():
        needed = setup_sql.reading((*schema, names[0]) if len(names) == 1 else schema, role)
        if listing.schema(schema) is not None:
            needed = [sql for sql in needed if not sql.startswith("GRANT USAGE")]
        yield error(
            f"Role {display(role)} cannot read {some(map(display, names))} in {display(*schema)}. Correct the source, "
            f"or run: {'; '.join(needed)};"
        )


def may_select(context: ToolContext, relation: Name) -> bool:
    """Asks EXPLAIN, because SHOW lists a table for any privilege and a share's tables have no grants."""
    try:
        context.account.metadata.planned_bytes(f"select * from {quote(*relation)}", None, None)
    except ProgrammingError as failure:
        return failure.errno not in NOT_THERE
    return True


def other_objects(schemas: dict[Name, set[str]], own: set[Name], listing: Listing) -> Iterator[Finding]:
    for schema in schemas:
        names = [name for name in listing.schema(schema) or () if (*schema, name) not in own]
        if others := [display(name) for name in names if "__DBT_" not in name.upper()]:
            yield warning(
                f"{display(*schema)} holds objects that are not this project's: {some(others)}. A model of the "
                "same name would replace one. Build in a schema of its own, or drop what is left over."
            )
