"""Asks a session what its tables and views are like now. It sends only SHOW, EXPLAIN and a SELECT of no table."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from os.path import commonprefix

from airflow_dex.core.reuse import relations
from airflow_dex.core.reuse.grants import future_in
from airflow_dex.core.reuse.last_columns import Ask, as_in_plan, explain, with_filling
from airflow_dex.core.reuse.records import Doubt, digest
from airflow_dex.core.reuse.relations import Relation, about
from airflow_dex.core.snowflake.catalog import PAGE
from airflow_dex.core.snowflake.metadata import Row
from airflow_dex.core.snowflake.text import like, literal
from airflow_dex.guard import Name, display, quote

TOKEN = "system$last_change_commit_time"

MAX_RELATIONS = 500
"""The most tables and views that one build may read, through its views."""

_CONTEXT = {
    "role": "current_role()::varchar",
    "secondary_roles": "current_secondary_roles()::varchar",
    "date": "to_char(current_date(), 'YYYY-MM-DD')",  # A cast would follow DATE_OUTPUT_FORMAT.
    "transaction": "current_transaction()::varchar",
}
_CONTEXT_CALLS = [f'{call} as "{name}"' for name, call in _CONTEXT.items()]
_CHANGES_NO_RESULT = re.compile(
    r"QUERY_TAG|AUTOCOMMIT|ABORT_DETACHED_QUERY|LOCK_TIMEOUT|MULTI_STATEMENT_COUNT|USE_CACHED_RESULT"
    r"|(STATEMENT_(QUEUED_)?TIMEOUT|CLIENT|JDBC|ODBC|PYTHON_CONNECTOR|GO|JS|TRACE|LOG|METRIC)_.*"
)
_MUST_BE_OFF = ("QUOTED_IDENTIFIERS_IGNORE_CASE", "TRANSACTION_ABORT_ON_ERROR")


@dataclass
class Reading:
    context: Row = field(default_factory=dict)
    """By the names in _CONTEXT."""
    relations: dict[Name, Relation] = field(default_factory=dict)
    doubts: dict[Name, str] = field(default_factory=dict)
    """Why each of the others could not be read."""

    @property
    def roles(self) -> list[object]:
        return [self.context["role"], self.context["secondary_roles"]]

    def inputs(self, reads: Iterable[Name]) -> dict[Name, Relation]:
        """The relations in `reads`, and all that their views read. Raises Doubt if one could change unseen."""
        found: dict[Name, Relation] = {}
        for name in (pending := list(reads)):
            if name not in found:
                if doubt := self.doubts.get(name) or self.relations[name].doubt_as_input:
                    raise Doubt(about(name, doubt))
                found[name] = self.relations[name]
                pending += found[name].definition.reads
        return found


class Reader:
    def __init__(self, ask: Ask, ask_for_tokens: Ask) -> None:
        self._ask, self._ask_for_tokens = ask, ask_for_tokens
        self.temporary: set[Name] = set()
        """The session's own tables, whose tokens are not needed."""
        self._parameters, self._future_grants = cache(self._show_parameters), cache(self._show_future_grants)
        self._is_local = cache(self._look_up_database)

    def read(self, names: Iterable[Name], expected: Iterable[Name] = ()) -> Reading:
        """Read the relations and what their views read. That takes one round of requests if all is as `expected`."""
        reading, wanted = Reading(), list(dict.fromkeys([*names, *expected]))
        while wanted or not reading.context:
            if len(reading.relations) + len(wanted) > MAX_RELATIONS:
                raise Doubt(f"it reads more than {MAX_RELATIONS} tables and views")
            self.add_to(reading, wanted)
            under = (name for each in reading.relations.values() for name in each.definition.reads)
            wanted = [
                n for n in dict.fromkeys(under) if n not in reading.relations and n not in reading.doubts
            ]
        return reading

    def plan(self, reads: Collection[Name], known: Collection[Name]) -> str:
        """A hash of how the session would read them. It fails without the right to, and shows any mask."""
        if not reads:
            return ""
        every = ", ".join(f"{quote(*name)} t{number}" for number, name in enumerate(sorted(reads)))
        steps, listed = explain(self._ask, f"select * from {every}"), set(map(as_in_plan, known))
        for step in steps:
            operation, objects = step["operation"], step["objects"]
            if "Secure" in operation or (operation.endswith("Scan") and not listed.issuperset(objects)):
                raise Doubt(
                    f"Snowflake reads {', '.join(objects) or 'it'} through a policy or a materialized view"
                )
        return digest(
            sorted(repr([step.get(k) for k in ("operation", "objects", "expressions")]) for step in steps)
        )

    def grants(self, table: Name) -> frozenset[str]:
        return _as_grants(self._ask(f"show grants on table {quote(*table)}"))

    def outline(self, table: Name) -> tuple[Row, str]:
        """The session's context, and a hash of the table's creation, rows and definition, or nothing if it is missing.

        It needs no change token.
        """
        rows = self._objects(table[:2], [table[2]]).get(table[2], [])
        is_table = [row["kind"] != "VIEW" for row in rows] == [True]
        calls = [*_CONTEXT_CALLS, *([f"get_ddl('table', {literal(quote(*table))}) as d"] if is_table else [])]
        [answer] = self._ask_for_tokens(f"select {', '.join(calls)}")
        if not is_table:
            return answer, ""
        definition = relations.definition_of(table, answer["d"])
        return answer, digest(str(rows[0]["created_on"]), rows[0].get("rows"), definition.digest)

    def created(self, names: Iterable[Name]) -> dict[Name, str]:
        """When each was created, or nothing for one that the role cannot list."""
        found: dict[Name, str] = {}
        for schema, wanted in _by_schema(names).items():
            rows = self._objects(schema, wanted)
            found |= {(*schema, name): str(rows[name][0]["created_on"]) for name in wanted if name in rows}
        return found

    def variables(self) -> list[tuple[str, str]]:
        return sorted((row["name"], str(row["value"])) for row in self._ask("show variables"))

    def future_grants(self, schema: Name) -> frozenset[str]:
        """What a new table there is given. A schema's future grants on tables take the place of its database's."""
        return self._future_grants(schema) or self._future_grants(schema[:1])

    def tracks_changes(self, table: Name) -> bool:
        """True if the table may have a stream, which turns its change tracking on."""
        rows = self._ask(f"show tables like {like(table[2])} in schema {quote(*table[:2])}")
        return [row["change_tracking"] for row in rows if row["name"] == table[2]] != ["OFF"]

    def forget_settings(self) -> None:
        self._parameters.cache_clear()
        self._future_grants.cache_clear()

    def settings(self) -> str:
        """A hash of the session's parameters that can change a result."""
        return digest(
            sorted(each for each in self._parameters().items() if not _CHANGES_NO_RESULT.fullmatch(each[0]))
        )

    def require_usual_settings(self) -> None:
        values = self._parameters()
        for key in _MUST_BE_OFF:
            if values.get(key, "").lower() == "true":
                raise Doubt(f"{key} is on in its session")
        if not values.get("SEARCH_PATH", "$current").lower().lstrip().startswith("$current"):
            raise Doubt("its session's SEARCH_PATH does not start with the current schema")

    def _show_parameters(self) -> dict[str, str]:
        return {row["key"]: str(row["value"]) for row in self._ask("show parameters")}

    def _show_future_grants(self, place: Name) -> frozenset[str]:
        return _as_grants(row for row in future_in(self._ask, place) if row["grant_on"] == "TABLE")

    def add_to(self, reading: Reading, names: Sequence[Name]) -> None:
        """Add the named relations to a reading, without what their views read."""
        rows = self._listed(names, reading.doubts)
        calls = list(_CONTEXT_CALLS)
        for number, (name, row) in enumerate(rows.items()):
            calls.append(f"get_ddl('table', {literal(quote(*name))}) as d{number}")
            if row["kind"] != "VIEW" and name not in self.temporary:
                calls.append(f"{TOKEN}({literal(quote(*name))})::varchar as t{number}")
        if not rows and reading.context:
            return
        [answer] = self._ask_for_tokens(f"select {', '.join(calls)}")
        reading.context = reading.context or {name: answer[name] for name in _CONTEXT}
        for number, (name, row) in enumerate(rows.items()):
            text, token, is_view = answer[f"d{number}"], answer.get(f"t{number}"), row["kind"] == "VIEW"
            definition = relations.definition_of(name, text)
            if is_view or token or definition.is_temporary:
                count = None if row.get("rows") is None else int(row["rows"])
                relation = Relation(name, is_view, str(row["created_on"]), count, token, text, definition)
                reading.relations[name] = relation
            else:
                reading.doubts[name] = "has no change token"
        found = [reading.relations[name] for name in rows if name in reading.relations]
        tables = [each for each in found if each.rows and each.token and not each.definition.doubt]
        reading.relations |= {each.name: each for each in with_filling(self._ask, tables)}

    def _listed(self, names: Sequence[Name], doubts: dict[Name, str]) -> dict[Name, Row]:
        """Each relation's row in SHOW OBJECTS. A relation with no usable row goes into `doubts`."""
        local = []
        for name in names:
            if len(name) != 3 or name[1] == "INFORMATION_SCHEMA" or not self._is_local(name[0]):
                doubts[name] = "is in a share, a replica or a system schema, whose changes may not show"
            else:
                local.append(name)
        listed = {}
        for schema, wanted in _by_schema(local).items():
            rows = self._objects(schema, wanted)
            for name in ((*schema, each) for each in wanted):
                found = rows.get(name[2], [])
                if not found:
                    doubts[name] = "is not a table or a view that its role can list"
                elif len(found) > 1:
                    doubts[name] = "is hidden by a temporary table"
                elif doubt := relations.kind_in_doubt(found[0]):
                    doubts[name] = doubt
                else:
                    listed[name] = found[0]
        return listed

    def _objects(self, schema: Name, names: list[str]) -> dict[str, list[Row]]:
        prefix = commonprefix(names)  # noqa: RUF071 (they are no paths)
        pattern = like(prefix if len(names) == 1 else f"{prefix}%")
        rows = self._ask(f"show objects like {pattern} in schema {quote(*schema)}")
        if len(rows) >= PAGE and len(names) > 1:  # The answer was cut short.
            return {name: self._objects(schema, [name]).get(name, []) for name in names}
        found = defaultdict(list)
        for row in rows:
            found[row["name"]].append(row)
        return found

    def _look_up_database(self, database: str) -> bool:
        rows = [row for row in self._ask(f"show databases like {like(database)}") if row["name"] == database]
        if not rows:
            raise Doubt(f"its role cannot list the database {display(database)}")
        return not rows[0]["origin"] and rows[0].get("kind", "STANDARD") == "STANDARD"


def _as_grants(rows: Iterable[Row]) -> frozenset[str]:
    return frozenset(f"{row['privilege']} to {row['grantee_name']}" for row in rows)


def _by_schema(names: Iterable[Name]) -> dict[Name, list[str]]:
    grouped = defaultdict(list)
    for name in names:
        grouped[name[:2]].append(name[2])
    return grouped
