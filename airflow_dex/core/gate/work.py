"""The work that passes through the gate: what was reserved for it, how it is run, and how it ended.

A reservation and an outcome are plain data, with no credential and no SQL, so they can cross processes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.spans import Span
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.estimator import Estimate, Statement
from airflow_dex.core.ledger.records import Settlement
from airflow_dex.exceptions import DexRefusal, RefusalArguments
from airflow_dex.guard import Cost, Verdict

LAG = 0.5
"""Allowed for a request to reach the server, where its timeout starts."""

MARGIN = 2.0
"""A window is this much longer than its timeout, so that the statements after the first fit in it too."""

CANCEL_TAKES = 3.0
"""How long a cancel is waited for. Airflow kills a task five seconds after it asked the task to stop."""

Cause = Literal["own_budget", "shared_budget", "execution_timeout", "user", "prepaid"]
"""What set a timeout. "prepaid" is the deadline of any delegated work."""

UNREAD = Verdict(Cost.BILLED, runs_code=True)
"""The verdict on work that the guard has not read."""


@dataclass(frozen=True)
class Delegated:
    """Work that a container or Snowflake runs for the task. The gate sees none of its statements."""

    stops_within: float | None
    """The seconds from a cancel to the work's end. None for prepaid work, which holds until its deadline."""
    warehouses: tuple[str, ...] = ()
    """In place of the session's."""
    seconds: float | None = None
    """The longest that the work can run. None is as long as the task's budget allows."""
    least: float = 0.0
    """The seconds that the shared budgets must be able to pay for."""
    start_up: float = 0.0
    """Reserved beyond the task's budget."""
    last_step: float = 0.0
    """How long the work can run on after its timeout, which comes that much before the deadline."""
    too_long: str = ""
    """The message for work that reaches its timeout. `{seconds}` stands for the time that the work ran."""


class Withdrawn(Exception):
    """A request was cancelled while it waited for its admission."""


@dataclass(frozen=True)
class Reservation:
    """An admitted request. Work that is free has no windows."""

    id: str
    started: float
    timeout: int | None = None
    """None in observe mode."""
    cause: Cause = "user"
    windows: tuple[Window, ...] = ()
    snapshots: tuple[WarehouseSnapshot, ...] = ()
    """One for each window."""
    limit: Amount | None = None
    """The task's own budget, or its node's."""
    cost: Cost = Cost.FREE
    statements: int = 1
    has_steps: bool = False
    """True if each statement in the request may start the server's timeout anew."""
    writes_rows: bool = False
    alters: bool = False
    """True for an enforced ALTER or DROP, which is free but can wait for a lock."""
    incomplete: dict[str, frozenset[str]] = field(default_factory=dict)
    """By warehouse, the kinds of spend that its window does not cover."""
    raises: dict[str, Pricing] = field(default_factory=dict)
    """The pricing to which it takes each warehouse that it resumes or makes more expensive."""
    statement: Statement | None = None
    estimate: Estimate = field(default_factory=Estimate)
    repeats: bool = False
    """Reuse is off, and would probably have left it unsent."""
    uptime: float | None = None
    """What the minimum and the tail were expected to add."""
    is_delegated: bool = False
    too_long: str = ""
    policy: dict[str, Any] = field(default_factory=dict)
    """For a process that cannot read the file."""
    used: Spend = field(default_factory=Spend)
    """What Snowflake had surely spent of the own budget before this request."""
    version: Literal[1] = 1

    @property
    def before(self) -> dict[str, WarehouseSnapshot]:
        """Each window's warehouse as it was before the request, by name."""
        return {window.warehouse: seen for window, seen in zip(self.windows, self.snapshots, strict=True)}


@dataclass(frozen=True)
class Outcome:
    """How the work ended."""

    ok: bool
    ran: Span | None = None
    """When the work ran. By default, from its start until now."""
    query_ids: tuple[str, ...] = ()
    message: str = ""
    """Snowflake's error, for the task. It never reaches the ledger."""
    cancelled: bool = False
    """Snowflake says that somebody cancelled it."""
    sent: bool = True
    may_be_running: bool = False
    stop: RefusalArguments | None = None
    """The arguments of the refusal, if it was the gate that ended it."""
    busy: dict[str, list[Span]] | None = None
    """By warehouse, for work that was seen only through SHOW WAREHOUSES. Its charge is approximate."""
    parts: tuple[Settlement, ...] | None = None
    """In place of `ran`, for work that had a gate of its own."""
    snapshots: tuple[tuple[str, WarehouseSnapshot], ...] = ()
    """The warehouses as the work saw them, which tells their cycles apart."""
    compiled: bool = True
    """False if Snowflake refused it before it could use a warehouse."""
    queued: float | None = None
    """The seconds in the warehouse's queue, if Snowflake says."""
    waited: float = 0.0
    """Seconds queued or blocked on locks. They do not count against the task's budget."""
    unproved: float = 0.0
    """Seconds of `ran` that may have gone on the network or on waiting. They count, but never make a stop final."""
    is_unconfirmed: bool = False
    """True if the work was so quick that Snowflake's record is looked up only when the own budget gets tight."""

    @property
    def refusal(self) -> DexRefusal | None:
        return DexRefusal(*self.stop) if self.stop else None


class Execution(ABC):
    """One way to run reserved work."""

    cancel_on_stop = True
    """True if the work is cancelled when its task is told to stop."""

    ends_within = CANCEL_TAKES
    """How long the work is followed after a cancel, before it counts as left running."""

    unattended = False
    """True if the caller has gone on to other things, so the watchdog polls and settles the work."""

    query_ids: tuple[str, ...] = ()
    """The statements that would run on if this process died, where they are known."""

    @abstractmethod
    def start(self, on_resend: Callable[[], None]) -> Outcome | None:
        """Send the work. None if it runs on, to be polled. `on_resend` is told when a driver sends it again."""

    @abstractmethod
    def poll(self) -> Outcome | None:
        """The outcome, or None while the work runs."""

    @abstractmethod
    def cancel(self) -> None:
        """Ask Snowflake to end the work, and raise if it does not answer. Called from another thread, repeatedly."""

    def blockers(self) -> set[int] | None:
        """The sessions whose locks the work waits for, or None if it waits for none. Called from another thread."""
        return None

    def pause(self) -> float:
        """Seconds until the next poll."""
        return 1.0
