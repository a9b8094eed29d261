"""Plain SQL for the transactions that every task waits on, sent to Postgres in as few round trips as it can be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection


class Batch:
    """It goes to the driver, since SQLAlchemy would take longer to compile a statement than the server to run it.

    Values are marked with `?`. Writes are kept back, and go with the next read or `flush`.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection, self._cursor = connection, connection.connection.cursor()
        self._kept: list[tuple[str, Sequence[object]]] = []

    @property
    def connection(self) -> Connection:
        """For SQLAlchemy's statements, which then come after those kept back."""
        self.flush()
        return self._connection

    @property
    def dialect(self) -> str:
        return self._connection.dialect.name

    def read(self, sql: str, *values: object) -> Sequence[Any]:
        self.write(sql, *values)
        self.flush()
        return self._cursor.fetchall()

    def write(self, sql: str, *values: object) -> None:
        self._kept.append((sql, values))

    def insert(self, table: str, *rows: Mapping[str, object], on_conflict: str = "") -> None:
        """The rows have the same columns, in the same order. No two may conflict with each other."""
        if rows:
            tuples = ", ".join([marks(rows[0])] * len(rows))
            values = (value for row in rows for value in row.values())
            self.write(f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES {tuples} {on_conflict}", *values)

    def flush(self) -> None:
        kept, self._kept, dialect = self._kept, [], self._connection.dialect
        if dialect.name == "sqlite":
            for sql, values in kept:
                self._cursor.execute(sql, values)
        elif kept:
            texts = [self._cursor.mogrify(sql.replace("?", "%s"), values) for sql, values in kept]
            if dialect.driver == "psycopg2":  # It has SQL as bytes, and gives only the last result.
                self._cursor.execute(b"; ".join(texts))
                return
            self._cursor.execute("; ".join(texts))
            while self._cursor.nextset():
                pass


def marks(values: Sequence[object] | Mapping[str, object]) -> str:
    """
    >>> marks(["a", "b"])
    '(?, ?)'
    """
    return f"({', '.join('?' * len(values))})"


def replacing(key: str, *columns: str) -> str:
    return f"ON CONFLICT ({key}) DO UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in columns)


def adding(table: str, key: str, *columns: str) -> str:
    sums = (f"{name} = {table}.{name} + excluded.{name}" for name in columns)
    return f"ON CONFLICT ({key}) DO UPDATE SET {', '.join(sums)}"


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
