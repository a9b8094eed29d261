"""What every SHOW has in common: LIKE, IN, STARTS WITH and LIMIT ... FROM."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Name, Schema, Table, View
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader

MAX_ROWS = 10_000
TERSE = "created_on:time, name, kind, database_name, schema_name"
_DEPTHS = {"ACCOUNT": 0, "DATABASE": 1, "SCHEMA": 2, "TABLE": 3, "VIEW": 3}


def like(reader: Reader) -> re.Pattern[str]:
    """Read an optional LIKE clause. The match ignores case, and ``_`` matches any character."""
    pattern = reader.take("string").value if reader.accept("LIKE") else "%"
    wildcards = {"%": ".*", "_": "."}
    parts = (wildcards.get(part) or re.escape(part[-1]) for part in re.findall(r"(?s)\\.|.", pattern))
    return re.compile("".join(parts), re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Show:
    run: Execution
    noun: str
    terse: bool
    pattern: re.Pattern[str]
    #: The leading parts of the names to list: none for the account, one for a database, and so on.
    scope: tuple[str, ...]
    prefix: str
    limit: int | None
    after: str | None

    @classmethod
    def read(cls, run: Execution, reader: Reader, *nouns: str, depth: int = 2) -> Show:
        """Read a SHOW statement. ``depth`` is the scope that a bare name after IN has: 2 for a schema."""
        reader.expect("SHOW")
        terse, noun, pattern = reader.accept("TERSE"), reader.expect(*nouns), like(reader)
        scope = _scope(run, reader, depth)
        prefix = reader.take("string").value if reader.accept("STARTS WITH") else ""
        if noun == "COLUMNS":
            reader.end()  # SHOW COLUMNS has no LIMIT clause
        limit = int(reader.take("number").text) if reader.accept("LIMIT") else None
        after = reader.take("string").value if limit is not None and reader.accept("FROM") else None
        reader.end()
        if limit is not None and limit > MAX_ROWS:
            raise errors.invalid_value(limit, "LIMIT")
        return cls(run, noun, bool(terse), pattern, scope, prefix, limit, after)

    def wants(self, name: str) -> bool:
        return (
            bool(self.pattern.fullmatch(name)) and name.startswith(self.prefix) and name > (self.after or "")
        )

    def relations(self) -> list[tuple[Name, Table | View]]:
        """The tables and views in scope by name, with the session's temporary ones."""
        found = [*self.run.session.temporary.items(), *self.run.catalog.relations(self.scope).items()]
        found = [pair for pair in found if pair[0][: len(self.scope)] == self.scope]
        return found[:1] if len(self.scope) == 3 else sorted(found, key=lambda pair: pair[0])

    def names(self, objects: Callable[[Schema], Iterable[str]]) -> list[Name]:
        """The wanted names among those that ``objects`` finds in each schema in scope."""
        schemas = self.run.catalog.schemas(self.scope).items()
        return sorted(
            Name(*path, name) for path, schema in schemas for name in objects(schema) if self.wants(name)
        )

    def answer(self, header: str, rows: Iterable[dict[str, Any]]) -> Result:
        rows = list(islice(rows, MAX_ROWS + 1 if self.limit is None else self.limit))
        if self.limit is None and len(rows) > MAX_ROWS and self.noun not in ("OBJECTS", "COLUMNS"):
            message = f"The result set size exceeded the max number of rows({MAX_ROWS}) supported for SHOW."
            raise errors.SqlError(90153, "22000", message)
        result = Result.of(TERSE if self.terse else header, rows[:MAX_ROWS])
        return result.without(self.run.account.hidden_columns)


def _scope(run: Execution, reader: Reader, depth: int) -> tuple[str, ...]:
    current = tuple(part for part in (run.session.database, run.session.schema) if part)
    if not reader.accept("IN"):
        return current[:depth]
    depth = _DEPTHS.get(reader.accept(*_DEPTHS) or "", depth)
    if not depth or reader.done or reader.at("STARTS WITH") or reader.at("LIMIT"):
        return current[:depth]
    scope = run.qualify((*reader.path(), *[""] * (3 - depth)))
    if depth == 3:
        run.relation(scope)
    elif not run.catalog.has(*scope[:depth]):
        raise errors.cannot_perform()
    return scope[:depth]
