"""Infers joins from names, types and profiles. Only a probe can verify a join."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from airflow_dex.guard import Name, display
from airflow_dex.tools.explore import naming
from airflow_dex.tools.explore.keys import Key
from airflow_dex.tools.explore.naming import Claim, Words
from airflow_dex.tools.explore.relation import Column, Relation
from airflow_dex.tools.explore.statistics import Profile, Statistics

_RIVALS = 5
"""How many keys of the same name are considered at each level: table, schema, database and account."""


@dataclass(frozen=True)
class Join:
    child: Name
    column: str
    parent: Name
    key: str
    basis: Literal["declared", "inferred"]
    doubt: str = ""
    """Why the names alone do not prove that the column refers to this key. Empty if they do."""
    is_named_after_parent: bool = False
    """Whether the child's own name, as with CUSTOMER_NOTES, explains one row for each parent."""
    has_role: bool = False
    """Whether the column's name has words before the key's, as BILLING_CUSTOMER_ID has."""
    is_hierarchy: bool = False
    """Whether the column is named as a link between the rows of its own table, as PARENT_ID is."""


class _Parent(NamedTuple):
    relation: Relation
    column: Column
    claim: Claim
    is_key: bool


def infer(
    relations: Sequence[Relation], keys: Mapping[Name, list[Key]], profiles: Mapping[Name, Profile]
) -> Iterator[Join]:
    """Join each profiled column to the likeliest single-column key that it is named after, if any."""
    index = _Index(relations, keys, profiles)
    for relation in relations:
        if relation.name not in profiles:
            continue
        split = _column_words(relation)
        for column in relation.columns or ():
            words = split[column.name]
            # BILLING_CUSTOMER_ID bears the name CUSTOMER_ID too.
            starts = range(len(words) if naming.names_a_key(column.name) else 1)
            if join := index.join_of(relation, column, [words[start:] for start in starts]):
                yield join
            elif naming.implies_own_table(relation.name[2], words):
                yield from _to_own_key(profiles[relation.name], column, keys[relation.name])


def _column_words(relation: Relation) -> Mapping[str, Words]:
    return naming.without_prefix(*[column.name for column in relation.columns or ()])


def _to_own_key(profile: Profile, column: Column, keys: list[Key]) -> Iterator[Join]:
    """Join a column such as PARENT_ID to its own table's key."""
    table, figures = profile.relation, profile.columns[column.name]
    split = _column_words(table)
    doubt = "the hierarchy has no top row" if figures.non_null == figures.rows else ""
    if (split[column.name][0], "TYPE") in split.values():
        doubt = "another column gives the parent's type"
    for name in (key.columns[0] for key in keys if len(key.columns) == 1):
        key = table.column(name)
        if key and key.family == column.family and naming.names_own_key(table.name[2], name, split[name]):
            yield Join(table.name, column.name, table.name, name, "inferred", doubt, is_hierarchy=True)
            return


class _Index:
    """Single-column keys, indexed by the name that a column referring to one would have."""

    def __init__(
        self, relations: Sequence[Relation], keys: Mapping[Name, list[Key]], profiles: Mapping[Name, Profile]
    ) -> None:
        self._profiles = profiles
        self._parents: dict[tuple[Name, str, str], list[_Parent]] = defaultdict(list)
        for relation in relations:
            for name, parent in _names_of_keys(relation, keys[relation.name]):
                family = parent.column.family
                for depth in range(4):
                    self._parents[relation.name[:depth], name, family].append(parent)
        for parents in self._parents.values():
            parents.sort(key=lambda parent: (-parent.claim, -(parent.relation.rows or 0)))

    def join_of(self, child: Relation, column: Column, names: list[Words]) -> Join | None:
        def is_itself(parent: _Parent) -> bool:
            return (parent.relation.name, parent.column) == (child.name, column)

        def likelihood(parent: _Parent) -> tuple[object, ...]:
            there = parent.relation.name
            return parent.claim, there[:2] == child.name[:2], there[0] == child.name[0]

        def rank(parent: _Parent) -> tuple[object, ...]:
            there, same_name = parent.relation, parent.column.name == column.name
            return (
                likelihood(parent),
                parent.is_key,
                bool(parent.claim) and is_itself(parent),
                there.rows or 0,
                there.name,
                same_name,
            )

        for words in names if column.discrete else ():
            name, family = "".join(words), column.family
            places = (self._parents.get((child.name[:depth], name, family), []) for depth in range(4))
            rivals = [parent for parents in places for parent in parents[:_RIVALS]]
            # A key is among the rivals for its own name, so two tables with one key get one join between them.
            ranked = sorted(rivals, key=rank, reverse=True)
            best = next((p for p in ranked if self._overlaps(child, column, p)), None)
            if best and not is_itself(best):
                to_match = likelihood(best)
                equals = [p for p in rivals if p.relation is not best.relation and likelihood(p) >= to_match]
                is_self, has_role = best.relation.name == child.name, words != names[0]
                return Join(
                    *(child.name, column.name, best.relation.name, best.column.name, "inferred"),
                    doubt=_doubt(child, column, best, equals, is_self and has_role),
                    is_named_after_parent=not is_self and naming.claim(child.name[2], words) > Claim.NONE,
                    has_role=has_role,
                    is_hierarchy=is_self and naming.names_a_relative(column.name),
                )
            if best and best.claim:
                break
        return None

    def _overlaps(self, child: Relation, column: Column, parent: _Parent) -> bool:
        """False if the profiles show that the two columns' ranges have no value in common."""
        profiles = self._profiles[child.name], self._profiles.get(parent.relation.name)
        if profiles[1] is None or profiles[1].sample_percent:
            return True
        ours, theirs = profiles[0].columns[column.name], profiles[1].columns[parent.column.name]
        known = all(isinstance(value, int) for value in (ours.min, ours.max, theirs.min, theirs.max))
        return not known or (ours.min <= _greatest(theirs) and theirs.min <= _greatest(ours))


def _greatest(figures: Statistics) -> Any:
    """Return the highest value that a column can hold. A coarse bound above 0 is itself beyond every value."""
    return figures.max - 1 if figures.max > 0 and not figures.exact else figures.max


def _doubt(child: Relation, column: Column, parent: _Parent, equals: list[_Parent], is_own_role: bool) -> str:
    if parent.claim < Claim.ABBREVIATED:
        return "the parent is not named after the key"
    if equals:
        return f"{display(*equals[0].relation.name)} is as likely a parent"
    if parent.column.name != column.name and parent.relation.column(column.name) and not is_own_role:
        return f"the parent has a {display(column.name)} too"
    if parent.relation.name[:2] != child.name[:2]:
        return "the parent is in another schema"
    return "the column is named as another system's id" if naming.points_outside(column.name) else ""


def _names_of_keys(relation: Relation, keys: list[Key]) -> Iterator[tuple[str, _Parent]]:
    """Yield each name by which a column might refer to one of the relation's keys.

    A table's own id counts even if it is not a key. Otherwise its children would be joined to some other table.
    """
    split = _column_words(relation)
    bases = {key.columns[0]: key.basis for key in keys if len(key.columns) == 1}
    for column in relation.columns or ():
        stem, basis = "".join(split[column.name]), bases.get(column.name)
        is_named = naming.names_a_key(column.name)
        if not (stem and (basis or is_named)):
            continue
        claim = naming.claim(relation.name[2], split[column.name])
        parent = _Parent(relation, column, claim, basis is not None)
        if naming.is_generic(stem):
            if basis or stem == "ID":
                yield from ((name + stem, parent) for name in naming.entities(relation.name[2]))
        elif basis == "declared" or (is_named and (basis or claim == Claim.OWN)):
            yield stem, parent
