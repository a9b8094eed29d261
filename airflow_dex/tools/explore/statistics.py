"""A table's profile, the aggregates that it is made from, and which ranges it may show exactly."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, time
from decimal import Decimal
from typing import Any

from airflow_dex.core.ledger.coarse import coarse_range
from airflow_dex.core.policy.model import Policy
from airflow_dex.guard import is_under, quote
from airflow_dex.tools.explore.relation import Column, Relation


@dataclass(frozen=True)
class Statistics:
    rows: int
    """How many rows the profiling statement read."""
    non_null: int
    distinct: int | None = None
    """The approximate number of distinct values."""
    min: Any = None
    max: Any = None
    exact: bool = True
    """Whether `min` and `max` are values of rows, and not coarse bounds."""
    dense: bool = False
    """Whether the values are whole numbers that fill at least half of their range, as a counter's do."""

    @property
    def null_fraction(self) -> float | None:
        return 1 - self.non_null / self.rows if self.rows else None


@dataclass(frozen=True)
class Count:
    """An exact count of the distinct values of one column, or of several together. Nulls are left out."""

    rows: int
    distinct: int


@dataclass
class Profile:
    """A table's profile. It is filled in one statement at a time, so work that a budget cuts short can resume."""

    relation: Relation
    taken_at: float
    sample_percent: float | None = None
    columns: dict[str, Statistics] = field(default_factory=dict)
    counts: dict[tuple[str, ...], Count] = field(default_factory=dict)
    stamp: str | None = None
    """The table's stamp from before it was profiled. See `stamps`."""

    @property
    def missing(self) -> list[Column]:
        return [column for column in self.relation.columns or () if column.name not in self.columns]

    @property
    def rows(self) -> int | None:
        read = next((statistics.rows for statistics in self.columns.values()), None)
        return self.relation.rows if self.sample_percent or read is None else read


def sample_percent(relation: Relation, max_bytes: int | None) -> float | None:
    if max_bytes and relation.bytes and relation.bytes > max_bytes:
        return max(round(100 * max_bytes / relation.bytes, 6), 1e-6)
    return None


def sampled(relation: Relation, percent: float | None) -> str:
    return quote(*relation.name) + (f" sample system ({percent:f})" if percent else "")


def aggregates_sql(profile: Profile, columns: Sequence[Column]) -> str:
    selected = ", ".join(expression for column in columns for expression in _aggregates(column))
    return f"select count(*), {selected} from {sampled(profile.relation, profile.sample_percent)}"


def read_aggregates(columns: Sequence[Column], row: Sequence[Any]) -> dict[str, Statistics]:
    values, found = iter(row[1:]), {}
    for column in columns:
        non_null, *rest = (plain(next(values)) for _ in _aggregates(column))
        if rest:
            rest[0] = min(rest[0] or 0, non_null)
        figures = Statistics(row[0], non_null, *rest)
        is_whole = column.discrete and isinstance(figures.min, int) and isinstance(figures.max, int)
        found[column.name] = replace(figures, dense=is_whole and figures.max - figures.min < 2 * rest[0])
    return found


def counts_sql(relation: Relation, keys: Sequence[tuple[str, ...]]) -> str:
    counts = ", ".join(f"count(distinct {', '.join(map(quote, key))})" for key in keys)
    return f"select count(*), {counts} from {quote(*relation.name)}"


def plain(value: Any) -> Any:
    """Convert a value to a JSON type, with no digit lost.

    >>> [plain(value) for value in (Decimal("1.10"), float("nan"), date(2020, 1, 2), b"\\x01", 7)]
    ['1.10', 'nan', '2020-01-02', '01', 7]
    """
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, (bytes, bytearray)):
        return value.hex()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, list):
        return [plain(item) for item in value]
    fits = math.isfinite(value) if isinstance(value, float) else isinstance(value, (int, str, type(None)))
    return value if fits else str(value)


def _aggregates(column: Column) -> list[str]:
    name = quote(column.name)
    if not column.scalar:
        return [f"count({name})"]
    counts = [f"count({name})", f"approx_count_distinct({name})"]
    if not column.ranged:
        return counts
    cast = "::varchar" if column.temporal else ""  # Snowflake's dates reach further than Python's.
    return [*counts, f"min({name}){cast}", f"max({name}){cast}"]


def may_be_exact(policy: Policy, relation: Relation, column: str) -> bool:
    """True if `snowflake.exact_ranges` lets the column's exact range be shown and stored."""
    name = (*relation.name, column)
    return any(is_under(name[-len(entry) :], entry) for entry in policy.snowflake.exact_ranges)


def with_permitted_range(policy: Policy, relation: Relation, column: Column, found: Statistics) -> Statistics:
    """Return the statistics with a coarse range, unless the policy allows the column an exact one."""
    if not found.exact or may_be_exact(policy, relation, column.name):
        return found
    low, high = coarse_range(column.family, found.min, found.max, found.non_null)
    return replace(found, min=low, max=high, exact=False)
