"""Measures how a join's two columns overlap, and judges the join by that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from airflow_dex.guard import Name, quote
from airflow_dex.tools.explore.joins import Join
from airflow_dex.tools.explore.relation import Relation

_MOST = 0.9
"""The share of rows or of values that must have a parent, and of a key's rows that must differ."""

_HALF = 0.5
"""If no more than this share of the rows and of the values has a parent, the join is refuted."""

_UNLIKELY = 0.01

_SIGNIFICANT_VALUES = 10
"""Fewer values can match by chance, however scattered the key is."""

_SCATTERED_RANGE, _SCATTERED_LENGTH = 100, 16
"""A key is no counter if its range is this many times its size, or each value has this many characters."""


class Overlap(NamedTuple):
    """The row that a probe returns: counts only, and no value."""

    rows: int
    """The child's rows that have a value."""
    values: int
    matched_rows: int
    matched_values: int
    is_run: bool | None
    """Whether the child's values are whole numbers with few gaps."""
    reach: float | None
    """How far along a numeric key's range the greatest match lies, from 0 to 1."""
    keys: int
    duplicates: int
    """The parent's rows that repeat a key."""
    is_scattered: bool | None

    def describe(self, join: Join) -> dict[str, Any]:
        verdict, why = self._judge(join)
        return {
            "verdict": verdict,
            "why": why,
            "rows": self.rows,
            "values": self.values,
            "orphans": self.rows - self.matched_rows,
            "orphan_values": self.values - self.matched_values,
            "parent_duplicates": self.duplicates,
        }

    def _judge(self, join: Join) -> tuple[str, str | None]:
        if not self.values:
            return "no_values", None
        if self.duplicates > max(1, (1 - _MOST) * (self.keys + self.duplicates)):
            return "refuted", "the parent's column is no key"
        share = max(self.matched_rows / self.rows, self.matched_values / self.values)
        # One value that stands for "unknown" can be in most rows.
        if share < _MOST and not (self.matched_values == self.values - 1 > 1):
            is_significant = self.values - self.matched_values > 1 or not self.matched_values
            verdict = "refuted" if share <= _HALF and is_significant else "inconclusive"
            return verdict, f"{self.matched_values:,} of its {self.values:,} values have a parent"
        if doubt := self._doubt(join):
            return "inconclusive", f"the values may match by chance, and {doubt}"
        if self.matched_values < self.values:
            return "has_orphans", None
        return "has_duplicates" if self.duplicates else "verified", None

    def _doubt(self, join: Join) -> str:
        """Return why the values may match by chance, or "". Any two counters overlap, so there the names decide."""
        if join.basis == "declared":
            return ""
        is_unique = self.rows == self.values
        if (
            self.is_scattered
            and self.matched_values >= _SIGNIFICANT_VALUES
            and not (is_unique and join.doubt)
        ):
            return ""
        if join.is_hierarchy:  # Parents are among the first rows, and a chain has each value once.
            return join.doubt
        is_own_counter = self.is_run and is_unique and not join.is_named_after_parent
        # References would spread over the key's range. A shorter counter stays at the start of it.
        reach = 1 if self.reach is None else self.reach
        is_shorter_counter = join.has_role and reach < _MOST and reach**self.matched_rows < _UNLIKELY
        counts = is_own_counter or is_shorter_counter
        return join.doubt or ("the column may be a counter of its own" if counts else "")


def unprobed(join: Join) -> dict[str, Any]:
    figures = ("rows", "values", "orphans", "orphan_values", "parent_duplicates")
    return {"verdict": "not_probed", "why": join.doubt or None, **dict.fromkeys(figures)}


def sql(join: Join, relations: Mapping[Name, Relation]) -> str:
    """Build the probe for a join. The probe reads each column once."""
    child, parent = relations[join.child].column(join.column), relations[join.parent].column(join.key)
    is_run, is_scattered, reach = "false", "false", "null"
    if child and child.numeric:
        is_run = "max(c.v)::float - min(c.v)::float < 2 * count(c.v)"
    if parent and parent.numeric:
        span = "(max(p.v)::float - min(p.v)::float + 1)"
        is_scattered = f"{span} > {_SCATTERED_RANGE} * count(p.v)"
        reach = f"(max(iff(c.v is null, null, p.v))::float - min(p.v)::float + 1) / {span}"
    elif parent and parent.family in ("VARCHAR", "BINARY", "UUID"):
        is_scattered = f"min(length(p.v::varchar)) >= {_SCATTERED_LENGTH}"
    return (
        "select coalesce(sum(c.n), 0), count(c.v), coalesce(sum(iff(p.v is null, 0, c.n)), 0), "
        f"count(iff(p.v is null, null, c.v)), {is_run}, {reach}, "
        f"count(p.v), coalesce(sum(p.n - 1), 0), {is_scattered} "
        f"from ({_value_counts(join.child, join.column)}) c "
        f"full join ({_value_counts(join.parent, join.key)}) p on c.v = p.v"
    )


def _value_counts(relation: Name, column: str) -> str:
    name = f"t.{quote(column)}"
    return f"select {name} as v, count(*) as n from {quote(*relation)} t where {name} is not null group by 1"
