"""Which columns identify a row, as far as a profile can tell."""

from __future__ import annotations

import math
from itertools import combinations
from typing import Literal, NamedTuple

from airflow_dex.tools.explore import naming
from airflow_dex.tools.explore.statistics import Profile

NEARLY = 0.9
"""The share of distinct values that makes a column a candidate. APPROX_COUNT_DISTINCT is off by about 1.6%."""

_MAX_COUNTED = 6
_MAX_PAIRED = 30

Uniqueness = Literal["unique", "approximately_unique", "not_unique", "not_judged"]


class Key(NamedTuple):
    columns: tuple[str, ...]
    basis: Literal["exact", "approximate", "declared"]


def uniqueness(profile: Profile, column: str) -> Uniqueness:
    """Unique means a different value in every row, and no null."""
    found = profile.columns[column]
    if profile.sample_percent or found.distinct is None or not found.rows:
        return "not_judged"
    if count := profile.counts.get((column,)):
        return "unique" if count.distinct == count.rows else "not_unique"
    nearly = found.non_null == found.rows and found.distinct >= NEARLY * found.rows
    return "approximately_unique" if nearly else "not_unique"


def keys(profile: Profile) -> list[Key]:
    """The keys of the first tier of candidates that has any, since the later tiers may be unique by chance."""
    for candidates in _candidates(profile):
        found = []
        for columns in candidates:
            count = profile.counts.get(columns)
            if count.distinct == count.rows if count else len(columns) == 1:
                found.append(Key(columns, "exact" if count else "approximate"))
        if found:
            return (
                found
                if all(naming.names_a_key(k.columns[0]) and len(k.columns) == 1 for k in found)
                else found[:1]
            )
    return []


def to_count(profile: Profile) -> list[tuple[str, ...]]:
    """The likely keys that the next exact count should settle."""
    for candidates in _candidates(profile):
        if uncounted := [columns for columns in candidates if columns not in profile.counts]:
            return uncounted
        if any(profile.counts[columns].distinct == profile.counts[columns].rows for columns in candidates):
            break
    return []


def _candidates(profile: Profile) -> list[list[tuple[str, ...]]]:
    """In order of likelihood: a column named like a key, a pair with such a column, any other column."""
    if profile.sample_percent or profile.missing or not profile.rows:
        return []
    rows, stats = profile.rows, profile.columns
    full = [
        c
        for c in profile.relation.columns or ()
        if c.discrete and stats[c.name].non_null == stats[c.name].rows
    ]
    distinct = {column.name: stats[column.name].distinct or 0 for column in full}
    named = [name for name in distinct if naming.names_a_key(name)]
    dates = [column.name for column in full if column.temporal and column.name not in named]

    def room(pair: tuple[str, ...]) -> int:
        return math.prod(distinct[name] for name in pair)

    pairs = [pair for pair in combinations([*named, *dates][:_MAX_PAIRED], 2) if pair[0] in named]
    pairs = [pair for pair in pairs if room(pair) >= NEARLY**2 * rows]
    # The fewer values a pair can take, the less likely it is to be unique by chance.
    pairs.sort(key=lambda pair: (pair[1] in dates, room(pair)))
    nearly = [name for name in distinct if distinct[name] >= NEARLY * rows]
    tiers: list[list[tuple[str, ...]]] = [
        [(name,) for name in nearly if name in named],
        list(pairs),
        [(name,) for name in nearly if name not in named and not naming.names_prose(name)],
    ]
    return [tier[:_MAX_COUNTED] for tier in tiers]
