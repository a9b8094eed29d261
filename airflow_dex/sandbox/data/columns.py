"""A table's columns, with their types as DuckDB stores them and as Snowflake shows them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from airflow_dex.sandbox import errors

MAX_TEXT = 16_777_216
_FAMILIES = {
    "BIGINT": "FIXED",
    "DECIMAL": "FIXED",
    "DOUBLE": "REAL",
    "VARCHAR": "TEXT",
    "BLOB": "BINARY",
    "BOOLEAN": "BOOLEAN",
    "DATE": "DATE",
    "TIME": "TIME",
    "TIMESTAMP": "TIMESTAMP_NTZ",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMP_LTZ",
    "JSON": "VARIANT",
}
_WIDENED = (
    (r"U?(TINYINT|SMALLINT|INTEGER)", "BIGINT"),
    (r"UBIGINT|U?HUGEINT|BIGNUM", "DECIMAL(38,0)"),
    (r"FLOAT", "DOUBLE"),
    (r'"NULL"|UUID', "VARCHAR"),
    (r"TIMESTAMP_(S|MS|NS)", "TIMESTAMP"),
    (r".*\]|(STRUCT|MAP)\(.*|VARIANT", "JSON"),
)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def stored_type(duckdb_type: object) -> str:
    """The type in which values of any DuckDB type are kept and returned."""
    name = str(duckdb_type)
    name = next((wide for pattern, wide in _WIDENED if re.fullmatch(pattern, name)), name)
    if name.partition("(")[0] not in _FAMILIES:
        raise errors.not_modelled(f"values of type {name}")
    return name


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    nullable: bool = True
    default: str | None = None
    declared_length: int | None = None
    comment: str | None = None
    primary_key: bool = False
    #: OBJECT, ARRAY, GEOGRAPHY or GEOMETRY, which ``type`` alone does not tell.
    declared_family: str | None = None
    #: True if ALTER TABLE added the column.
    is_added: bool = field(default=False, compare=False)

    @property
    def definition(self) -> str:
        default = f" DEFAULT ({self.default})" if self.default else ""
        fits = f" CHECK (length({quote(self.name)}) <= {self.length})" if self.declared_length else ""
        return f"{quote(self.name)} {self.type}{default}{'' if self.nullable else ' NOT NULL'}{fits}"

    @property
    def family(self) -> str:
        """The type as the protocol and SHOW COLUMNS name it."""
        return self.declared_family or _FAMILIES[self.type.partition("(")[0]]

    @property
    def data_type(self) -> str:
        """The type as INFORMATION_SCHEMA names it."""
        return {"FIXED": "NUMBER", "REAL": "FLOAT"}.get(self.family, self.family)

    @property
    def declared_type(self) -> str:
        """The type as DESCRIBE names it."""
        if self.family == "FIXED":
            return f"NUMBER({self.precision},{self.scale})"
        size = self.length or self.scale
        return self.data_type.replace("TEXT", "VARCHAR") + (f"({size})" if size else "")

    @property
    def length(self) -> int | None:
        return {"TEXT": self.declared_length or MAX_TEXT, "BINARY": MAX_TEXT // 2}.get(self.family)

    @property
    def precision(self) -> int | None:
        return self._digits[0]

    @property
    def scale(self) -> int | None:
        return self._digits[1]

    @property
    def _digits(self) -> tuple[int | None, int | None]:
        if match := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", self.type):
            return int(match[1]), int(match[2])
        if self.family == "FIXED":
            return 38, 0
        return (0, 9) if self.family.startswith("TIME") else (None, None)
