"""Infers from a profile which columns identify a row."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, Literal, NamedTuple

from airflow_dex.tools.explore import naming
from airflow_dex.tools.explore.statistics import Profile

NEARLY = 0.9
"""The share of distinct values that makes a column a candidate. APPROX_COUNT_DISTINCT is off by about 1.6%."""

_FEW_FAULTS = 0.02
"""The share of repeats and nulls that a key may have, unless the key is named after its table."""

_SIGNIFICANT_REPEATS = 7
"""If chance predicts this many repeats, seeing none has a probability below 1 in 1,000."""

_SIGNIFICANT_ROWS = 30
"""This many values, drawn from a range twice as wide, would give `_SIGNIFICANT_REPEATS` repeats."""

_ORDER = ("exact", "near", "approximate", "possible")
_MAX_COUNTED = 6
_MAX_PAIRED = 30

Uniqueness = Literal["unique", "approximately_unique", "not_unique", "not_judged"]


class Key(NamedTuple):
    columns: tuple[str, ...]
    basis: Literal["exact", "near", "possible", "approximate", "declared"]
    duplicates: int = 0
    """Rows that repeat an earlier row's value."""
    nulls: int = 0

    def describe(self) -> dict[str, Any]:
        faults = {"duplicates": self.duplicates, "nulls": self.nulls} if self.basis == "near" else {}
        return {"columns": list(self.columns), "basis": self.basis, **faults}


def uniqueness(profile: Profile, column: str) -> Uniqueness:
    """Judge whether a column is unique: a different value in every row, and no null."""
    found = profile.columns[column]
    if profile.sample_percent or found.distinct is None or not found.rows:
        return "not_judged"
    if count := profile.counts.get((column,)):
        return "unique" if count.distinct == count.rows else "not_unique"
    nearly = found.non_null == found.rows and found.distinct >= NEARLY * found.rows
    return "approximately_unique" if nearly else "not_unique"


def keys(profile: Profile) -> list[Key]:
    """Return the keys among the columns named like one. If none of those is sure, add the likeliest other key."""
    found: list[Key] = []
    for tier, candidates in enumerate(_candidate_tiers(profile)):
        judged = [key for columns in candidates if (key := _judge(profile, columns))]
        if tier == 0:
            own = any(_is_own_key(profile, key.columns[0]) for key in judged)
            # Beside the table's own key, a column with few repeats is a reference to a larger table.
            found = [
                key
                for key in judged
                if key.basis != "near" or not own or _is_own_key(profile, key.columns[0])
            ]
        elif best := min(judged, key=lambda key: _ORDER.index(key.basis), default=None):
            if _is_sure(best):
                found = [best, *(key for key in found if key.columns[0] not in best.columns)]
            found = found or [best]
        if any(map(_is_sure, found)):
            break
    return sorted(found, key=lambda key: not _is_sure(key))


def to_count(profile: Profile) -> list[tuple[str, ...]]:
    """Return the likely keys that the next exact count should settle."""
    for candidates in _candidate_tiers(profile):
        # A pair is minimal only if neither of its columns is a key alone.
        members = [(name,) for columns in candidates for name in columns if _is_nearly_unique(profile, name)]
        if uncounted := [each for each in dict.fromkeys(candidates + members) if each not in profile.counts]:
            return uncounted
        if any((key := _judge(profile, columns)) and _is_sure(key) for columns in candidates):
            break
    return []


def _is_sure(key: Key) -> bool:
    return key.basis != "possible"


def _judge(profile: Profile, columns: tuple[str, ...]) -> Key | None:
    return _judge_column(profile, *columns) if len(columns) == 1 else _judge_pair(profile, columns)


def _judge_column(profile: Profile, name: str) -> Key | None:
    figures, count = profile.columns[name], profile.counts.get((name,))
    is_named, is_own = naming.names_a_key(name), _is_own_key(profile, name)
    is_counter = figures.dense and figures.rows >= _SIGNIFICANT_ROWS
    column = profile.relation.column(name)
    if column and column.numeric and not (is_named or is_counter):
        return None  # Amounts often differ in every row.
    if count is None:
        return Key((name,), "approximate") if figures.non_null == figures.rows else None
    faults, nulls = count.rows - count.distinct, figures.rows - figures.non_null
    if not faults:
        return Key((name,), "exact" if is_own or is_counter else "possible")
    is_few = faults <= max(1, (1 - NEARLY if is_own else _FEW_FAULTS) * count.rows)
    if is_few and is_named and (is_own or count.rows >= _SIGNIFICANT_ROWS):
        return Key((name,), "near", max(0, faults - nulls), nulls)
    return None


def _judge_pair(profile: Profile, columns: tuple[str, ...]) -> Key | None:
    count = profile.counts.get(columns)
    if count is None:
        return None
    rows, (first, second) = count.rows, (_distinct(profile, name) for name in columns)
    if rows - max(first, second) <= max(1, _FEW_FAULTS * rows):
        return None
    # The pairs of rows that share one column's value, times the chance that they share the other's.
    by_chance = min(
        max(rows - a, (rows * rows / a - rows) / 2) / b for a, b in ((first, second), (second, first))
    )
    duplicates = rows - count.distinct
    if by_chance >= _SIGNIFICANT_REPEATS * (1 + duplicates) and duplicates <= max(1, _FEW_FAULTS * rows):
        return Key(columns, "near" if duplicates else "exact", duplicates)
    return None if duplicates else Key(columns, "possible")


def _distinct(profile: Profile, name: str) -> int:
    count = profile.counts.get((name,))
    return count.distinct if count else profile.columns[name].distinct or 0


def _is_nearly_unique(profile: Profile, name: str) -> bool:
    figures = profile.columns[name]
    return (figures.distinct or 0) >= min(NEARLY * figures.rows, max(figures.rows - 1, 2))


def _is_own_key(profile: Profile, name: str) -> bool:
    """True if the column is named as the key of the profiled table, and not of another."""
    words = naming.without_prefix(*profile.columns)[name]
    return naming.names_own_key(profile.relation.name[2], name, words)


def _candidate_tiers(profile: Profile) -> Iterator[list[tuple[str, ...]]]:
    """Yield lists of candidate keys, likeliest first.

    The order is: columns named like a key, pairs with such a column, other columns, other pairs.
    """
    if profile.sample_percent or profile.missing or not profile.rows:
        return
    stats, discrete = profile.columns, [c for c in profile.relation.columns or () if c.discrete]
    nearly = [column.name for column in discrete if _is_nearly_unique(profile, column.name)]
    named = sorted(filter(naming.names_a_key, nearly), key=lambda name: not _is_own_key(profile, name))
    yield [(name,) for name in named[:_MAX_COUNTED]]

    def room(pair: tuple[str, ...]) -> int:
        return math.prod(stats[name].distinct or 0 for name in pair)

    full = [column for column in discrete if stats[column.name].non_null == stats[column.name].rows]
    ids = [column.name for column in full if naming.names_a_key(column.name)]
    dates = [column.name for column in full if column.temporal and column.name not in ids]
    pairs = [pair for pair in combinations([*ids, *dates][:_MAX_PAIRED], 2) if pair[0] in ids]
    pairs = [pair for pair in pairs if room(pair) >= NEARLY**2 * profile.rows]
    # The fewer values a pair can take, the less likely it is to be unique by chance.
    pairs.sort(key=lambda pair: (pair[1] in dates, room(pair)))
    yield list(pairs[:_MAX_COUNTED])

    others = [
        c.name for c in full if c.name in nearly and c.name not in named and not naming.names_prose(c.name)
    ]
    others.sort(key=lambda name: not stats[name].dense)
    yield [(name,) for name in others[:_MAX_COUNTED]]

    # Whole numbers come last, since they may be amounts.
    labels = [c for c in full if c.name not in nearly and not naming.names_prose(c.name)]
    labels.sort(key=lambda column: column.numeric and column.name not in ids)
    tried = set(map(frozenset, pairs))
    names = [column.name for column in full if column in labels[:_MAX_PAIRED]]
    rest = [
        p for p in combinations(names, 2) if frozenset(p) not in tried and room(p) >= NEARLY**2 * profile.rows
    ]
    yield list(sorted(rest, key=room)[:_MAX_COUNTED])
