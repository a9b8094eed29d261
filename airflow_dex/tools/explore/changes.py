"""Compares a relation with its baseline."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from airflow_dex.tools.explore.relation import Relation

FAILING = (
    "table_vanished",
    "kind_changed",
    "column_added",
    "column_dropped",
    "column_retyped",
    "columns_reordered",
    "columns_unreadable",
    "volume_swing",
)
"""The kinds that fail a check by default."""

KINDS = (*FAILING, "table_added", "nullability_changed")

_FEW_GAINED, _FEW_LOST = 100, 20
"""A change of fewer rows is not a volume swing, unless it leaves a tenth of the table or less."""


class Change(NamedTuple):
    kind: str
    column: str | None = None
    before: str | int | None = None
    after: str | int | None = None


def changes(
    old: Relation | None, new: Relation | None, volume_threshold: float, peak: int = 0
) -> Iterator[Change]:
    """Yield each way in which a relation differs from its baseline. A fall is measured from `peak` rows, if higher."""
    if old is None or new is None:
        yield Change("table_vanished" if old else "table_added")
        return
    if old.kind != new.kind:
        yield Change("kind_changed", None, old.kind, new.kind)
    if old.columns is not None and old.columns != new.columns:
        yield from _column_changes(old, new)
    if old.rows is not None and new.rows is not None:
        peak = max(peak, old.rows)
        gained, lost = new.rows - old.rows, peak - new.rows
        fell = lost > volume_threshold * peak and (lost >= _FEW_LOST or new.rows * 10 <= peak)
        if fell or (lost and not new.rows):
            yield Change("volume_swing", None, peak, new.rows)
        elif gained > volume_threshold * old.rows and gained >= _FEW_GAINED:
            yield Change("volume_swing", None, old.rows, new.rows)


def _column_changes(old: Relation, new: Relation) -> Iterator[Change]:
    if new.columns is None:
        yield Change("columns_unreadable")
        return
    added = {column.name: column for column in new.columns}
    yield from _reordering([column.name for column in old.columns or ()], list(added))
    for was in old.columns or ():
        now = added.pop(was.name, None)
        if now is None:
            yield Change("column_dropped", was.name, was.type)
            continue
        if now.type != was.type:
            yield Change("column_retyped", was.name, was.type, now.type)
        if now.nullable != was.nullable:
            yield Change(
                "nullability_changed", was.name, *("NULL" if c.nullable else "NOT NULL" for c in (was, now))
            )
    yield from (Change("column_added", column.name, None, column.type) for column in added.values())


def _reordering(old: list[str], new: list[str]) -> Iterator[Change]:
    """Yield the first column that is out of order, with its positions. An added or dropped column moves no other."""
    both = set(old) & set(new)
    for was, now in zip(*([name for name in names if name in both] for names in (old, new)), strict=True):
        if was != now:
            moved = was if old.index(now) == new.index(now) else now
            yield Change("columns_reordered", moved, old.index(moved) + 1, new.index(moved) + 1)
            return
