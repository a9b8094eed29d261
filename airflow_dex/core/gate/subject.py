"""What is known of a statement besides its SQL, for reuse to decide on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from airflow_dex.guard import Name


class Ancestor(NamedTuple):
    node: str
    relation: Name
    """Empty for an ephemeral model."""
    definition: str
    """A hash of the node's source and variables."""
    accumulates: bool
    """True for an incremental model or a snapshot."""


class Freshness(NamedTuple):
    """A dbt table model's `fresh_for`, and what the project says of the model."""

    seconds: float
    obstacle: str = ""
    """Why the model must not be skipped for its age, if so."""
    ancestors: tuple[Ancestor, ...] = ()
    views_read_date: bool = False


class Definition(NamedTuple):
    """What a dbt node is about to be built from."""

    relation: Name
    digest: str
    parents: tuple[Name, ...]
    is_full_refresh: bool


@dataclass(frozen=True)
class Subject:
    """What is known of a statement besides its SQL. By default it is a SQL task's, of which nothing more is."""

    node: str = ""
    wanted: bool | None = None
    """True if the statement may be reused when nothing has changed. None leaves that to the task."""
    freshness: Freshness | None = None
    config: str | None = None
    """A hash of the node's settings, hooks and grants. None if they are not known."""
    grants: frozenset[str] = frozenset()
    """The grants in the node's config, each as "SELECT to READER"."""
    steady: tuple[str, ...] = ()
    """The nodes whose hooks give the same grants while `config` stays the same: its own, and on-run-end."""
    code: str = ""
    """A hash of the node's source, for a plan to compare."""
    must_run: str = ""
    """Why the statement must be sent, if it must."""
    doubt: str = ""
    """Why the statement's result cannot be foreseen, if something besides its SQL says so."""
    seed: tuple[Name, str] | None = None
    """For a part of a seed's load: its table, and a hash of its file."""
    is_snapshot: bool = False
    """True for a snapshot with one of dbt's own strategies, whose timestamps choose no row."""
