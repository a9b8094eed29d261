"""The allowlist of what may be read, applied to a request's names as the session would resolve them."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from airflow_dex.guard import ddl
from airflow_dex.guard.names import Name, display, has_pattern, is_among, is_under, parse_name
from airflow_dex.guard.reads import reads
from airflow_dex.guard.step import Step

Place = tuple[str | None, str | None]
"""A current database and schema."""

DEFAULT_SEARCH_PATH = "$current, $public"

_DEPTH = {"DATABASE": 1, "SCHEMA": 2}
_MAX_PLACES = 8


@dataclass(frozen=True)
class Sources:
    """What may be read, and where the session stands. Names are as Snowflake stores them."""

    allowed: tuple[Name, ...] = ()
    """Each is a database, a schema or a relation, by its full name or a pattern. Empty allows everything."""
    database: str | None = None
    schema: str | None = None
    own: Collection[Name] = ()
    """Relations that the task builds, and so may read too."""


def resolve(name: Name | None, place: Place, depth: int = 3) -> Name | None:
    """The full name of an object that has ``depth`` parts, if it can be known."""
    if name is None or len(name) >= depth:
        return name
    database, schema = place
    return (database, schema or "PUBLIC")[: depth - len(name)] + name if database else None


def candidates(name: Name, search_path: str) -> Iterator[Name]:
    """What a bare name in a query may read, in Snowflake's order. `name` is its full name in the current schema.

    >>> list(candidates(("D", "S", "T"), "raw.public, $current, other"))
    [('RAW', 'PUBLIC', 'T'), ('D', 'S', 'T'), ('D', 'OTHER', 'T')]
    """
    database, schema, table = name
    pseudo = {"$current": (schema,), "$public": ("PUBLIC",)}
    for entry in re.findall(r'(?:"[^"]*"|[^,"])+', search_path):
        with suppress(ValueError):
            yield (database, *(pseudo.get(entry.strip().lower()) or parse_name(entry.strip())), table)[-3:]


class Reader:
    """Follows a request's steps: where the session stands, what it has created, and what it reads."""

    def __init__(
        self, sources: Sources, search_path: Callable[[], str] = lambda: DEFAULT_SEARCH_PATH
    ) -> None:
        self._search_path = search_path
        self.collects = False  # whether to find the reads even with no list to hold them against
        self.allowed = set(sources.allowed)
        self.patterns = list(filter(has_pattern, sources.allowed))
        self.own = sources.own
        self.places: list[Place] = [(sources.database, sources.schema)]
        self.read: dict[Name, None] = {}
        self.reads_unknown = self.reads_short_name = False
        self.created: dict[Name, None] = {}
        self.fallbacks: dict[Name, None] = {}
        self.repeatable: dict[Name, tuple[Step, int]] = {}

    def query(self, step: Step, *, certain: bool, view: Name | None = None) -> None:
        """Admit what a step reads. The names in a view's body resolve in the view's own schema."""
        if not self.allowed and not self.collects:
            return
        homes = [full for place in self.places if (full := resolve(view, place))]
        places: list[Place] = [(home[0], home[1]) for home in homes] or self.places
        seen: set[Name | None] = {view[-1:]} if view and "RECURSIVE" in step.tokens[:6] else set()
        for name, index in reads(step):
            if name in seen:
                continue
            seen.add(name)
            self._admit(step, index, name, places, searches=not homes)
            if name and not certain and not homes:
                self.repeatable[name] = step, index

    def define(self, step: Step, target: ddl.Head, *, certain: bool) -> None:
        """Admit what a DDL statement copies, and note what it creates, renames or drops."""
        depth = _DEPTH.get(target.kind, 3)
        is_relation = target.kind.endswith(("TABLE", "VIEW", "STREAM"))
        if step.verb == "CREATE" and (is_relation or depth < 3) and (at := _copied(step, target)):
            self._admit(step, at, step.name(at)[0], self.places, depth=depth)
        if step.verb == "CREATE" and depth < 3:
            self.use(target.kind, target.name, certain=certain and not target.conditional)
        full = resolve(target.name, self.places[0]) if is_relation and len(self.places) == 1 else None
        if full is None:
            return
        if step.verb == "CREATE":
            # With IF NOT EXISTS, or in a branch, the name may still be somebody else's table.
            if target.temporary or (certain and not target.conditional and not step.has(1, "OR", "ALTER")):
                self.created[full] = None
        elif full in self.created and (step.verb == "DROP" or step[target.rest] in ("RENAME", "SWAP")):
            if step.verb == "DROP" or step[target.rest + 1] in ("TO", "WITH"):
                del self.created[full]
            renamed = resolve(step.name(target.rest + 2)[0], self.places[0])
            if renamed and certain and step.has(target.rest, "RENAME", "TO"):
                self.created[renamed] = None

    def use(self, kind: str, name: Name | None, *, certain: bool) -> None:
        """Move to a database or schema. After a move that may not happen, names must hold in both places."""
        found = [resolve(name, place, _DEPTH[kind]) for place in self.places]
        moved: list[Place] = [(full[0], (*full, "PUBLIC")[1]) if full else (None, None) for full in found]
        places = list(dict.fromkeys(moved if certain else self.places + moved))
        if len(places) > _MAX_PLACES or (None, None) in places:
            places = [(None, None)]
        if not certain and places != self.places:
            # A loop can bring an earlier step round again, in the new place.
            for earlier, (step, index) in self.repeatable.items():
                self._admit(step, index, earlier, places, searches=True)
        self.places = places

    def _admit(
        self,
        step: Step,
        index: int,
        name: Name | None,
        places: list[Place],
        *,
        depth: int = 3,
        searches: bool = False,
    ) -> None:
        self.reads_short_name |= name is not None and len(name) < depth
        for place in places:
            full = resolve(name, place, depth)
            if full is not None:
                self.read[full] = None
            self.reads_unknown |= full is None
            if not self.allowed:
                continue
            if name is None or full is None:
                raise step.refusal("source_not_allowed", _unknown(name), index)
            if not self.covers(full):
                raise step.refusal("source_not_allowed", self._outside(full, step, index), index)
            if searches and len(name) == 1 and not all(map(self.covers, self._searched(full))):
                self.fallbacks[full] = None

    def _searched(self, full: Name) -> Iterator[Name]:
        """What a bare name may read. The search ends at a relation that the request has created."""
        for each in candidates(full, self._search_path()):
            yield each
            if each in self.created:
                return

    def covers(self, full: Name) -> bool:
        if not self.allowed or full in self.created or full in self.own:
            return True
        if any(full[:length] in self.allowed for length in (1, 2, 3)):
            return True
        if full[1:2] == ("INFORMATION_SCHEMA",):
            return is_among(full[0], {entry[0] for entry in (*self.allowed, *self.own)})
        return any(is_under(full, entry) for entry in self.patterns)

    def _outside(self, full: Name, step: Step, index: int) -> str:
        listed = sorted(display(*entry) for entry in self.allowed)
        shown = ", ".join(listed[:10]) + (f" and {len(listed) - 10} more" if len(listed) > 10 else "")
        what = "the relation named in a string" if step.hides_name(index) else display(*full[:3])
        return (
            f"{what} is outside the sources that may be read ({shown}). "
            "Read from one of those, or add it to snowflake.databases and to the task's scope, if it has one."
        )


def _unknown(name: Name | None) -> str:
    if name is None:
        return (
            "a relation is named at run time, so it cannot be checked against snowflake.databases. "
            "Write its name in the SQL."
        )
    return (
        "a relation's name is incomplete and the current database is not known, so it cannot be checked "
        "against snowflake.databases. Write it as database.schema.name."
    )


def _copied(step: Step, target: ddl.Head) -> int | None:
    """Where the source of a CLONE, a LIKE or a stream is named."""
    for index, token in step.outer():
        if index < target.rest:
            continue
        if token in ("AS", "SELECT"):
            break
        if token in ("CLONE", "LIKE") or (target.kind == "STREAM" and token in ("TABLE", "VIEW")):
            return index + 1
    return None
