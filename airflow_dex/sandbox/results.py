"""What a statement answers with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa
from fakesnow import statement_type

from airflow_dex.sandbox.data.columns import Column

OWNER = "SYSADMIN"
_TYPES = {
    "": ("VARCHAR", pa.string()),
    "int": ("BIGINT", pa.int64()),
    "bool": ("BOOLEAN", pa.bool_()),
    "credits": ("DECIMAL(38,9)", pa.decimal128(38, 9)),
    "time": ("TIMESTAMP WITH TIME ZONE", pa.timestamp("us", "UTC")),
}


@dataclass(frozen=True)
class Chunk:
    rows: int
    #: The bytes of the chunk's Arrow stream, before gzip.
    size: int
    zipped: bytes


@dataclass(frozen=True)
class Chunks:
    """The downloadable part of a result, and the key that a download must show."""

    key: bytes
    parts: list[Chunk]


@dataclass(frozen=True)
class Result:
    columns: list[Column]
    table: pa.Table
    type_id: int = statement_type.SELECT
    #: For a multi-statement request, the ids of its statements.
    children: tuple[str, ...] = ()
    child_types: tuple[int, ...] = ()
    #: For a PUT or a GET, what tells the driver which files to copy where.
    transfer: Mapping[str, Any] | None = None
    #: For CREATE TABLE ... AS, the number of rows written. The connector gives that in `cursor.stats`.
    inserted: int | None = None

    @classmethod
    def of(cls, header: str, rows: Iterable[Mapping[str, Any]], type_id: int = statement_type.SHOW) -> Result:
        """Build a result under a header like ``"name, rows:int, created_on:time"``. Times are epoch seconds."""
        rows = list(rows)
        columns, arrays = [], []
        for item in header.split(", "):
            name, _, kind = item.partition(":")
            values = [row.get(name) for row in rows]
            if kind == "time":
                values = [None if value is None else int(value * 1000) * 1000 for value in values]
            elif kind == "credits":
                values = [None if value is None else Decimal(f"{value:.9f}") for value in values]
            columns.append(Column(name, _TYPES[kind][0]))
            arrays.append(pa.array(values, _TYPES[kind][1]))
        return cls(columns, pa.table(arrays, [column.name for column in columns]), type_id)

    @classmethod
    def text(cls, column: str, value: str | None, type_id: int = statement_type.SELECT) -> Result:
        return cls([Column(column, "VARCHAR")], pa.table({column: pa.array([value], pa.string())}), type_id)

    @classmethod
    def status(cls, text: str = "Statement executed successfully.") -> Result:
        return cls.text("status", text, statement_type.DDL)

    def as_view(self) -> pa.Table:
        """The rows under upper-case names, as a system view has them."""
        return self.table.rename_columns([name.upper() for name in self.table.column_names])

    def without(self, names: Iterable[str]) -> Result:
        kept = [column for column in self.columns if column.name not in names]
        return Result(kept, self.table.select([column.name for column in kept]), self.type_id)
