"""A table or view, as SHOW describes it."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from airflow_dex.guard import Name, display

_TIMES = ("DATE", "TIME", "TIMESTAMP_NTZ", "TIMESTAMP_LTZ", "TIMESTAMP_TZ")
_SQL_NAMES = {"FIXED": "NUMBER", "REAL": "FLOAT", "TEXT": "VARCHAR"}


class Column(NamedTuple):
    name: str
    type: str
    """The full type, such as NUMBER(12,2)."""
    nullable: bool = True

    @property
    def family(self) -> str:
        return self.type.partition("(")[0]

    @property
    def numeric(self) -> bool:
        return self.family in ("NUMBER", "FLOAT", "DECFLOAT")

    @property
    def temporal(self) -> bool:
        return self.family in _TIMES

    @property
    def ranged(self) -> bool:
        """True if a profile gives the column's least and greatest value."""
        return self.numeric or self.temporal

    @property
    def scalar(self) -> bool:
        """False for semi-structured, spatial and unknown types."""
        return self.numeric or self.temporal or self.family in ("VARCHAR", "BINARY", "BOOLEAN", "UUID")

    @property
    def discrete(self) -> bool:
        """True if the column's type can identify something. Amounts and measurements cannot."""
        whole = self.family == "NUMBER" and self.type.endswith(",0)")
        return whole or self.temporal or self.family in ("VARCHAR", "BINARY", "UUID")


@dataclass(frozen=True)
class Relation:
    name: Name
    kind: str
    rows: int | None
    bytes: int | None
    """The table's size. Like `rows`, None for a view."""
    created: str
    columns: tuple[Column, ...] | None = None
    """None if the columns were not asked for, or if Snowflake could not list them, as for a broken view."""

    def __str__(self) -> str:
        return display(*self.name)

    @property
    def is_view(self) -> bool:
        return "VIEW" in self.kind

    @property
    def weight(self) -> float:
        """The relation's bytes, for putting the cheapest work first. A view may be of any size, so it comes last."""
        return math.inf if self.bytes is None else self.bytes

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns or () if column.name == name), None)

    def describe(self) -> dict[str, Any]:
        # Written out, since `_asdict` takes three times as long and an inventory has a great many columns.
        columns = [
            {"name": name, "type": type_, "nullable": nullable}
            for name, type_, nullable in self.columns or ()
        ]
        return {
            "name": str(self),
            "kind": self.kind,
            "rows": self.rows,
            "bytes": self.bytes,
            "columns": None if self.columns is None else columns,
        }


@lru_cache(maxsize=65_536)
def shown_column(name: str, data_type: str) -> Column:
    """Build a Column from a row of SHOW COLUMNS.

    >>> shown_column("PRICE", '{"type":"FIXED","precision":12,"scale":2,"nullable":false}')
    Column(name='PRICE', type='NUMBER(12,2)', nullable=False)
    """
    facts = json.loads(data_type)
    family = _SQL_NAMES.get(facts["type"], facts["type"])
    keys = ("precision", "scale") if family == "NUMBER" else ("length", "scale", "dimension")
    sizes = ",".join(str(facts[key]) for key in keys if facts.get(key) is not None)
    return Column(name, f"{family}({sizes})" if sizes else family, facts.get("nullable", True))
