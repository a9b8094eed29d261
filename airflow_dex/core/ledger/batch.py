"""Sends SQLAlchemy's statements to Postgres several at a time, so that the ledger's lock is held for one round trip."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, cast

import msgspec
from sqlalchemy import ClauseElement, Connection, Dialect, Table, bindparam
from sqlalchemy.sql.compiler import SQLCompiler

OnConflict = Callable[[Any, Any], Mapping[str, Any]]
"""Given the columns of the stored row and of the new one with the same primary key, the values to set."""

_MOST_KEPT = 2500
"""The most writes to keep back. Many more take so long to prepare that the server takes the worker for frozen."""

_SQLITE_VALUES = 500
"""The most values in one IN list. Some builds of SQLite take no more than 999 in a statement."""


class Batch:
    """A batch of statements. Writes are kept back, and go with the next read or `flush`.

    A statement is compiled once for each object, so make it a constant, with a `bindparam` for each value. Values and
    rows are the driver's own: JSON is written as text, and a row is a tuple.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection, self._cursor = connection, connection.connection.cursor()
        self._dialect = connection.dialect.name
        self._kept: list[tuple[str, Mapping[str, object]]] = []
        self.has_sent = False

    @property
    def connection(self) -> Connection:
        """The connection, for statements that are to come after those kept back."""
        self.flush()
        return self._connection

    def read(self, statement: ClauseElement, /, **values: object) -> Sequence[Any]:
        self._keep(statement, values)
        self.flush()
        return self._cursor.fetchall()

    def write(self, statement: ClauseElement, /, **values: object) -> None:
        self._keep(statement, values)
        if len(self._kept) >= _MOST_KEPT:
            self.flush()

    def insert(
        self, table: Table, *rows: Mapping[str, object], on_conflict: OnConflict | None = None
    ) -> None:
        for row in rows:
            self.write(_insert(table, tuple(row), on_conflict, self._dialect), **row)

    def slices(self, values: Collection[str]) -> Iterator[list[str]]:
        """Split values into as few lists for IN as the database takes."""
        listed = list(values)
        size = _SQLITE_VALUES if self._dialect == "sqlite" else max(1, len(listed))
        return (listed[start : start + size] for start in range(0, len(listed), size))

    def flush(self) -> None:
        kept, self._kept, self.has_sent = self._kept, [], True
        if self._dialect == "sqlite":
            for sql, values in kept:
                self._cursor.execute(sql, values)
        elif kept:
            texts = [self._cursor.mogrify(sql, values) for sql, values in kept]
            # psycopg2 has SQL as bytes, and gives only the last result.
            if self._connection.dialect.driver == "psycopg2":
                self._cursor.execute(b"; ".join(texts))
                return
            self._cursor.execute("; ".join(texts))
            while self._cursor.nextset():
                pass

    def _keep(self, statement: ClauseElement, values: dict[str, object]) -> None:
        expanded = _compiled(statement, self._dialect).construct_expanded_state(values)
        self._kept.append((expanded.statement, expanded.parameters))


@cache
def replacing(*names: str) -> OnConflict:
    return lambda _, new: {name: new[name] for name in names}


@cache
def adding(*names: str) -> OnConflict:
    return lambda stored, new: {name: stored[name] + new[name] for name in names}


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


@cache
def _dialect(name: str) -> Dialect:
    """A dialect that marks values by name. Both of Postgres's drivers take the same text."""
    style = "named" if name == "sqlite" else "pyformat"
    dialect: Dialect = import_module(f"sqlalchemy.dialects.{name}").dialect(paramstyle=style)
    return dialect


@lru_cache(maxsize=128)
def _compiled(statement: ClauseElement, dialect: str) -> SQLCompiler:
    return cast("SQLCompiler", statement.compile(dialect=_dialect(dialect)))


@cache
def _insert(
    table: Table, names: tuple[str, ...], on_conflict: OnConflict | None, dialect: str
) -> ClauseElement:
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert
    statement = insert(table).inline().values({name: bindparam(name) for name in names})
    if on_conflict:
        changes = on_conflict(table.c, statement.excluded)
        statement = statement.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
    return cast("ClauseElement", statement)
