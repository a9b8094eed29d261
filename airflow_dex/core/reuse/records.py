"""What a build depended on, as hashes, and what has changed since. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import blake2b

import msgspec
from msgspec import Struct

from airflow_dex.guard.builds import Kind

NO_RECORD = "no earlier build of it is on record"

_MAX_NAMED = 3

_CHANGES = {
    "sql": "its SQL changed",
    "file": "its file changed",
    "session": "its role or a session setting changed",
    "config": "its config, its hooks or its grants changed",
    "date": "it reads the date, which changed",
}


class Doubt(Exception):
    """The gate cannot tell whether a build would change anything. The message says why, and quotes no value."""


class Seen(Struct, frozen=True, array_like=True):
    """One table or view at one time."""

    stamp: str
    """A hash that differs after any change."""
    content: str = ""
    """For a table that was built from no other, such as a seed: the same whenever it is built the same."""

    def matches(self, other: Seen | None) -> bool:
        return other is not None and (self.stamp == other.stamp or "" != self.content == other.content)


class Fresh(Struct, frozen=True, omit_defaults=True):
    """What `fresh_for` needs to know of a build."""

    at: float
    """When the build began."""
    since: float
    """When the build's run was due. The target counts from then."""
    facts: dict[str, str]
    ancestors: dict[str, str]
    """By node, a hash that changes when the node is redefined or fully refreshed."""
    target: str = ""
    unusable: str = ""


class Record(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    unusable: str = ""
    """Why the next build must run, if it must."""
    at: float = 0.0
    facts: dict[str, str] = {}
    """By the keys of _CHANGES."""
    inputs: dict[str, Seen] = {}
    """By name, each table and view on the way."""
    plan: str = ""
    name: str = ""
    """The target's."""
    target: Seen | None = None
    grants: frozenset[str] = frozenset()
    """The grants that the target had when it was new."""
    granted: frozenset[str] = frozenset()
    """The grants that hooks went on to give, and will give again."""
    counts: tuple[tuple[str, int], ...] = ()
    """Snowflake's answer to DML, and the type of statement that it said that was."""
    type_id: int = 0
    stats: dict[str, int] = {}
    """The counts of rows beside that answer. dbt reports them for a table."""
    seconds: float = 0.0
    warehouse: str = ""
    rate: float = 0.0
    code: str = ""
    fresh: Fresh | None = None
    """The record for `fresh_for`. It holds even where `unusable` says that the inputs could not be followed."""

    @property
    def text(self) -> str:
        return msgspec.json.encode(self, order="deterministic").decode()

    @staticmethod
    def read(text: str) -> Record | None:
        return msgspec.json.decode(text, type=Record) if text else None

    def change_in(self, facts: Mapping[str, str], inputs: Mapping[str, Seen]) -> str:
        """The first thing that differs, or nothing."""
        if change := change_in_facts(self.facts, facts):
            return change
        changed = sorted(name for name, seen in inputs.items() if not seen.matches(self.inputs.get(name)))
        changed = changed or sorted(self.inputs.keys() - inputs.keys())
        more = f" and {len(changed) - _MAX_NAMED} more" if changed[_MAX_NAMED:] else ""
        return f"{', '.join(changed[:_MAX_NAMED])}{more} changed" if changed else ""


def change_in_facts(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    return next((words for key, words in _CHANGES.items() if new.get(key) != old.get(key)), "")


def digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(errors="surrogatepass"), digest_size=16).hexdigest()
