"""The DuckDB database that holds the rows. Its tables have no Snowflake names: the catalog has those."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import duckdb
from fakesnow import macros

from airflow_dex.sandbox.data.columns import Column
from airflow_dex.sandbox.errors import SqlError

_CODES: list[tuple[type[duckdb.Error], str, int, str]] = [
    (duckdb.BinderException, "Referenced column", 904, "42000"),
    (duckdb.BinderException, "not have a column", 904, "42000"),
    (duckdb.BinderException, "", 1044, "42P13"),
    (duckdb.CatalogException, "", 2140, "42601"),
    (duckdb.ParserException, "", 1003, "42000"),
    (duckdb.ConstraintException, "CHECK", 100078, "22000"),
    (duckdb.ConstraintException, "", 100072, "22000"),
    (duckdb.ConversionException, "", 100038, "22018"),
    (duckdb.Error, "", 100000, "22000"),
]
# Snowflake's APPROX_COUNT_DISTINCT is off by 1.6% on average. DuckDB's own is off by ten times that.
_APPROXIMATELY = "CREATE MACRO approximately(n) AS round(n * (984 + hash(n) % 33) / 1000)::BIGINT"
# HASH_AGG is a signed 64-bit number, and never null.
_AS_HASH = """CREATE MACRO as_hash(total) AS
    coalesce(total % 18446744073709551616 - 9223372036854775808, 0)::BIGINT"""
_WIDTH_BUCKET = """CREATE MACRO width_bucket(x, low, high, n) AS CASE
    WHEN x + low + high + n IS NOT NULL
    THEN least(greatest(floor((x::DOUBLE - low) * n / (high - low)) + 1, 0), n + 1)::BIGINT END"""
_MAKING = threading.Lock()


class Storage:
    """One DuckDB table, which is dropped once no table, transaction or running statement refers to it."""

    def __init__(self, make: Callable[[Storage], str]) -> None:
        self._make = make
        #: None until the first use of ``name`` has made the table.
        self.made: str | None = None
        #: The partitions' statistics, or None when the rows have changed since they were taken.
        self.statistics: Any = None

    @property
    def name(self) -> str:
        if self.made is None:
            with _MAKING:
                self.made = self.made or self._make(self)
        return self.made


class Engine:
    def __init__(self) -> None:
        self._connection = duckdb.connect(
            config={
                "lambda_syntax": "ENABLE_SINGLE_ARROW",  # as sqlglot writes lambdas
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
                "temp_directory": "",
                # These two remove or repeat scans, and EXPLAIN reads its scans from DuckDB's plan.
                "disabled_optimizers": "statistics_propagation,late_materialization",
            }
        )
        self._numbers = itertools.count()
        self._unused: list[str] = []
        self._connection.execute("SET GLOBAL TimeZone = 'UTC'")
        self._connection.execute("SET GLOBAL ieee_floating_point_ops = false")
        self._connection.execute(macros.creation_sql("memory"))
        self._connection.execute(_APPROXIMATELY)
        self._connection.execute(_AS_HASH)
        self._connection.execute(_WIDTH_BUCKET)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self._connection.cursor()

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Run SQL that no timeout or cancel may interrupt."""
        with self.cursor() as cursor:
            return cursor.execute(sql, parameters).fetchall()

    def create(self, columns: Sequence[Column]) -> Storage:
        storage = self.promise(columns)
        storage.made = self._make(columns, storage)
        return storage

    def promise(self, columns: Sequence[Column]) -> Storage:
        """Return storage whose table is created only when first used."""
        return Storage(partial(self._make, columns))

    def _make(self, columns: Sequence[Column], storage: Storage) -> str:
        name = f"t{next(self._numbers)}"
        self.execute(f"CREATE TABLE {name} ({', '.join(column.definition for column in columns)})")
        weakref.finalize(storage, self._unused.append, name)
        return name

    def sequence(self, start: int, step: int) -> str:
        name = f"s{next(self._numbers)}"
        self.execute(f"CREATE SEQUENCE {name} START {start} INCREMENT {step} MINVALUE {min(start, 1)}")
        return name

    def drop_unused(self) -> None:
        while self._unused:
            try:
                name = self._unused.pop()
            except IndexError:  # another thread took the last one
                return
            self.execute(f"DROP TABLE {name}")

    def seal(self) -> None:
        """Forbid all later SQL to reach the host's files or network."""
        self._connection.execute("SET GLOBAL enable_external_access = false")

    def close(self) -> None:
        self._connection.close()


def as_sql_error(error: duckdb.Error) -> SqlError:
    text = str(error).split("\n\nLINE ")[0]
    if "Division by zero" in text:
        return SqlError(100051, "22012", "Division by zero")
    code, state = next(row[2:] for row in _CODES if isinstance(error, row[0]) and row[1] in text)
    return SqlError(code, state, f"SQL compilation error:\n{text}" if state.startswith("42") else text)
