"""What a gate knows of reuse. The deciding is in `core/reuse`, which needs the ledger and so is not in a container."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from airflow_dex.guard import Name, Verdict

if TYPE_CHECKING:
    from airflow_dex.core.gate.life_cycle import Reservation
    from airflow_dex.core.gate.session import Reply, Send
    from airflow_dex.core.gate.usage import BudgetUsage


@dataclass(frozen=True)
class Subject:
    """What is known of a statement besides its SQL. By default it is a SQL task's, of which nothing more is."""

    node: str = ""
    wanted: bool | None = None
    """Whether it may be reused. None leaves that to its task."""
    config: str | None = None
    """A hash of its node's settings, hooks and grants. None if they are not known."""
    grants: frozenset[str] = frozenset()
    """Those in its node's config, each as "SELECT to READER"."""
    steady: tuple[str, ...] = ()
    """The nodes whose hooks give the same grants while `config` stays the same: its own, and on-run-end."""
    code: str = ""
    """A hash of its node's source, for a plan to compare."""
    must_run: str = ""
    """Why, if it must."""
    doubt: str = ""
    """Why its result cannot be foreseen, if something besides its SQL says so."""
    seed: tuple[Name, str] | None = None
    """For a part of a seed's load: its table, and a hash of its file."""
    is_snapshot: bool = False
    """It is a snapshot with one of dbt's own strategies, whose timestamps choose no row."""


@dataclass(frozen=True)
class Decided:
    """What became of one build."""

    name: str
    why_built: str
    """Empty if it was reused."""
    requests: int
    saved_seconds: float = 0.0
    saved_credits: float = 0.0


class Turn:
    """One request's way through. This one changes nothing."""

    def answer(self, send: Send) -> Reply | None:
        """If what the request would build is already there, gives its client an answer in its place."""
        return None

    def begin(self, reservation: Reservation) -> None:
        """It is about to be sent."""

    def end(self, reply: Reply | None, seconds: float = 0.0) -> None:
        """None if it was refused, stopped or interrupted. `seconds` is how long it worked."""


class Reuse:
    """One session's. This one reuses nothing."""

    def wants(self, subject: Subject) -> bool:
        return False

    def turn(self, sql: str, verdict: Verdict, usage: BudgetUsage, subject: Subject) -> Turn:
        return Turn()

    def seed_loaded(self) -> None:
        """All of its rows are committed, under its own name."""

    def node_ended(self, *, succeeded: bool) -> None:
        """Also after each failure in it."""
