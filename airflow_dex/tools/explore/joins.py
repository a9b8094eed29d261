"""Joins that names, types and profiles suggest. Only a probe can verify one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from airflow_dex.guard import Name
from airflow_dex.tools.explore import naming
from airflow_dex.tools.explore.keys import Key
from airflow_dex.tools.explore.relation import Column, Relation
from airflow_dex.tools.explore.statistics import Profile

_RIVALS = 5
"""How many keys of the same name are considered at each level: table, schema, database and account."""


@dataclass(frozen=True)
class Join:
    child: Name
    column: str
    parent: Name
    key: str
    basis: Literal["declared", "inferred"]


class _Parent(NamedTuple):
    relation: Relation
    column: Column
    claim: int
    """How well the table matches the key's name. For CUSTOMER_ID: CUSTOMERS 2, CUSTOMER_NOTES 1, CARDS 0."""


def infer(
    relations: Sequence[Relation], keys: Mapping[Name, list[Key]], profiles: Mapping[Name, Profile]
) -> Iterator[Join]:
    """Joins each profiled column to the likeliest single-column key that it is named after, if any."""
    index = _Index(relations, keys, profiles)
    for relation in relations:
        if relation.name not in profiles:
            continue
        split = naming.without_prefix(column.name for column in relation.columns or ())
        for column in relation.columns or ():
            words = split[column.name]
            # BILLING_CUSTOMER_ID bears the name CUSTOMER_ID too.
            starts = range(len(words) if naming.names_a_key(column.name) else 1)
            if parent := index.parent_of(relation, column, ["".join(words[start:]) for start in starts]):
                yield Join(relation.name, column.name, parent.relation.name, parent.column.name, "inferred")


class _Index:
    """Single-column keys, by the name that a column pointing at one would bear."""

    def __init__(
        self, relations: Sequence[Relation], keys: Mapping[Name, list[Key]], profiles: Mapping[Name, Profile]
    ) -> None:
        self._profiles = profiles
        self._parents: dict[tuple[Name, str, str], list[_Parent]] = defaultdict(list)
        for relation in relations:
            for name, parent in _names_of_keys(relation, keys[relation.name]):
                for depth in range(4):
                    self._parents[relation.name[:depth], name, parent.column.family].append(parent)
        for parents in self._parents.values():
            parents.sort(key=lambda parent: (-parent.claim, -(parent.relation.rows or 0)))

    def parent_of(self, child: Relation, column: Column, names: list[str]) -> _Parent | None:
        def is_itself(parent: _Parent) -> bool:
            return (parent.relation.name, parent.column) == (child.name, column)

        def rank(parent: _Parent) -> tuple[object, ...]:
            there = parent.relation
            near = (there.name[:2] == child.name[:2], there.name[0] == child.name[0])
            return parent.claim, near, bool(parent.claim) and is_itself(parent), there.rows or 0, there.name

        for name in names if column.discrete else ():
            places = (self._parents.get((child.name[:depth], name, column.family), []) for depth in range(4))
            rivals = [p for parents in places for p in parents[:_RIVALS] if self._overlaps(child, column, p)]
            # A key is among the rivals for its own name, so two tables with one key get one join between them.
            best = max(rivals, key=rank, default=None)
            if best and not is_itself(best):
                return best
            if best and best.claim:
                break
        return None

    def _overlaps(self, child: Relation, column: Column, parent: _Parent) -> bool:
        profiles = self._profiles[child.name], self._profiles.get(parent.relation.name)
        if profiles[1] is None or profiles[1].sample_percent:
            return True
        ours, theirs = profiles[0].columns[column.name], profiles[1].columns[parent.column.name]
        known = all(isinstance(value, int) for value in (ours.min, ours.max, theirs.min, theirs.max))
        return not known or bool(ours.min <= theirs.max and theirs.min <= ours.max)


def _names_of_keys(relation: Relation, keys: list[Key]) -> Iterator[tuple[str, _Parent]]:
    split = naming.without_prefix(column.name for column in relation.columns or ())
    entities = naming.entities(relation.name[2])
    for key in keys:
        column = relation.column(key.columns[0])
        if len(key.columns) > 1 or column is None or not (stem := "".join(split[column.name])):
            continue
        if naming.is_generic(stem):
            yield from ((entity + stem, _Parent(relation, column, 2)) for entity in entities)
        elif key.basis == "declared" or naming.names_a_key(column.name):
            subject = "".join(split[column.name][:-1]) or stem.removesuffix("KEY").removesuffix("ID")
            claim = (subject in entities) + any(entity.startswith(subject) for entity in entities)
            yield stem, _Parent(relation, column, claim)
