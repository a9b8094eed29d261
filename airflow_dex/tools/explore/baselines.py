"""Stores baselines in the ledger's database, where every worker finds them.

A check that updates its baseline writes a copy for its own criteria, so that a check with other criteria can still
find the changes that the first let pass. A snapshot writes the baseline and every copy.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import delete, func, insert, select

from airflow_dex.core.ledger.schema import baselines
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.explore import stored
from airflow_dex.tools.explore.relation import Relation
from airflow_dex.tools.explore.sources import SourceSet

_DAY = 86_400
_PEAKS_KEPT_FOR = 30 * _DAY


class Peak(NamedTuple):
    """A table's recent higher row count, kept so that an updated baseline does not follow the table down."""

    rows: int
    until: float
    """When an update replaced this count in the baseline."""


def peaks_after_update(peaks: Sequence[Peak], before: int, after: int, now: float) -> list[Peak]:
    """Keep each day's highest count for 30 days, while the table has fewer rows than that.

    >>> peaks_after_update([Peak(900, 0), Peak(400, 29 * _DAY)], 300, 350, 31 * _DAY)
    [Peak(rows=400, until=2505600)]
    """
    kept = [peak for peak in peaks if now - peak.until < _PEAKS_KEPT_FOR]
    if not kept or now - kept[-1].until >= _DAY:
        kept.append(Peak(before, now))
    return [peak for peak in kept if peak.rows > after]


@dataclass(frozen=True)
class Baseline:
    taken_at: float
    """The time of the baseline's latest snapshot."""
    covers: frozenset[Name]
    relations: dict[Name, Relation]
    peaks: dict[Name, list[Peak]]
    """Each table's peaks, highest first. Only updates record peaks, and a snapshot forgets them."""


def load(context: ToolContext, name: str, criteria: str = "") -> Baseline | None:
    """Load a baseline's copy for these criteria, or else the baseline itself."""
    key = _key(context, name)
    return _read(context, _copy_key(key, criteria)) or _read(context, key)


def save(context: ToolContext, sources: SourceSet, name: str, relations: list[Relation]) -> float:
    """Replace the part of a baseline that is in scope, so that several scopes can share one baseline."""
    key, column = _key(context, name), baselines.c.name
    taken_at = _write(context, sources, key, relations, {})
    is_copy = func.substr(column, 1, len(name) + 1) == _copy_key(key, "")["name"]
    with context.database.looking_up() as batch:
        copies = batch.connection.scalars(
            select(column).where(baselines.c.account == key["account"], is_copy)
        ).all()
    for copy in copies:
        _write(context, sources, {**key, "name": copy}, relations, {})
    return taken_at


def advance(
    context: ToolContext,
    sources: SourceSet,
    name: str,
    criteria: str,
    relations: list[Relation],
    peaks: Mapping[Name, list[Peak]],
) -> None:
    """Update only the copy of a baseline that checks with these criteria use."""
    key = _key(context, name)
    _write(context, sources, _copy_key(key, criteria), relations, peaks, starts_from=key)


def _read(context: ToolContext, key: dict[str, str]) -> Baseline | None:
    with context.database.looking_up() as batch:
        row = batch.connection.execute(select(baselines).filter_by(**key)).first()
    if row is None:
        return None
    body = stored.load(row.body, f"The baseline {key['name']}")
    relations = {relation.name: relation for relation in map(stored.unpacked, body["relations"])}
    peaks = {tuple(name): [Peak(*peak) for peak in rows] for name, rows in body.get("peaks", ())}
    return Baseline(row.taken_at, frozenset(map(tuple, body["covers"])), relations, peaks)


def _write(
    context: ToolContext,
    sources: SourceSet,
    key: dict[str, str],
    relations: list[Relation],
    peaks: Mapping[Name, list[Peak]],
    starts_from: dict[str, str] | None = None,
) -> float:
    while True:
        # Merged outside the ledger's lock, which admissions wait for.
        own = _read(context, key)
        old = own or (starts_from and _read(context, starts_from)) or Baseline(0, frozenset(), {}, {})
        kept = [relation for relation in old.relations.values() if not sources.holds(relation.name)]
        covers = sorted(old.covers | sources.entries)
        kept_peaks = {name: each for name, each in old.peaks.items() if not sources.holds(name)}
        body = stored.dump(
            covers=covers,
            relations=[stored.packed(r) for r in (*kept, *relations)],
            peaks=[(name, each) for name, each in {**kept_peaks, **peaks}.items() if each],
        )
        now = max(context.gate_context.gate.clock.now(), old.taken_at + 0.001)
        with context.database.writing() as connection:
            if connection.scalar(select(baselines.c.taken_at).filter_by(**key)) == (own and own.taken_at):
                connection.execute(delete(baselines).filter_by(**key))
                connection.execute(insert(baselines).values(**key, taken_at=now, body=body))
                return now


def _copy_key(key: dict[str, str], criteria: str) -> dict[str, str]:
    """Return the key of a baseline's copy. A baseline's own name cannot contain `|`."""
    return {**key, "name": f"{key['name']}|{criteria}"}


def _key(context: ToolContext, name: str) -> dict[str, str]:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.:-]{1,200}", name):
        raise DexRefusal(
            "bad_argument",
            "That is no name for a baseline. Use up to 200 letters, digits and marks out of _.:-",
        )
    return {"account": context.account.name, "name": name}
