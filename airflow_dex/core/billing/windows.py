"""A window of reserved time on one warehouse, and what ran in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import Budget, TaskKey
from airflow_dex.core.billing.spans import Span
from airflow_dex.core.billing.warehouse import DETACHED_ABORT, Pricing, WarehouseSnapshot

LEASE = 60.0
"""How far ahead a watched window holds."""

RENEW_EVERY = 15.0

GRACE = 900.0
"""How long statements run on while their lease cannot be renewed."""

_LAPSES_AFTER = 5.0
"""A worker whose lease has just ended needs this long to cancel and settle."""

_LOOKED_UP_WITHIN = 86400.0
"""A window is left open this much longer if a gate could find out when its work really ended."""


@dataclass(frozen=True)
class Window:
    """Time on one warehouse. The server's timeout ends each statement in it by `deadline`."""

    id: str
    task_key: TaskKey
    account: str
    warehouse: str
    opened: float
    deadline: float
    pricing: Pricing
    budgets: tuple[Budget, ...] = ()
    may_wake: bool = True
    """True if the first statement may have to resume the warehouse. Later ones come within a tail, and cannot."""
    joined: float | None = None
    """The `resumed_on` of the cycle that was under way when the window opened."""
    sessions: tuple[int, ...] = ()
    """The Snowflake sessions that use the window, for another gate to end."""
    joined_others: bool = False
    """True if somebody else's statement was running at the opening, so the warehouse had a tail to come anyway."""
    lease_until: float | None = None
    """None for a prepaid window, which holds until its deadline."""
    renewed: float = 0.0
    query_ids: tuple[str, ...] = ()
    """The statements that run on without a client, for another gate to look up."""
    aborts_detached: bool = False
    """True if Snowflake aborts the window's statements five minutes after their client has gone."""
    being_ended: bool = False
    """True if somebody else is about to cancel the statements. The worker must then take their failure as a stop."""
    only_observed: bool = False
    """True if the window was opened in observe mode, so that no other task may cancel its statements."""
    has_entries: bool = False
    """True if the window has been open across a midnight, or was revived after an expiry."""
    query_seconds: float = 0.0
    """On an adaptive warehouse, the statement seconds up to the last renewal that have not been charged."""
    queries: int = 1
    """On an adaptive warehouse, how many statements may be running at once."""
    process: str = ""
    """The process that has the window's sessions."""
    is_unreserved: bool = False
    """True if the window opened with the budgets off and the ledger down. The ledger records the window later."""
    stops_within: float = 0.0
    """For leased work that is delegated, the seconds from a cancel to the work's end. The lease covers them too."""

    @property
    def owner(self) -> str:
        """The process whose end makes the sessions useless. Empty for observed and async work, which may run on."""
        return self.process if self.aborts_detached and not self.only_observed else ""

    @property
    def place(self) -> str:
        return f"{self.account}/{self.warehouse}"

    @property
    def is_prepaid(self) -> bool:
        return self.lease_until is None

    @property
    def is_delegated(self) -> bool:
        """True if a container or Snowflake runs the work. An idle warehouse then does not prove that it has ended."""
        return self.is_prepaid or self.stops_within > 0

    def has_lapsed(self, now: float) -> bool:
        return _has_lapsed(self.lease_until, now)

    def held_until(self, now: float) -> float:
        return _held_until(self.deadline, self.lease_until, now)

    def only_recorded(self, now: float) -> Window:
        """Return the window as observe mode keeps it. The deadline only bounds how long a dead worker is charged."""
        until = now + LEASE
        return replace(
            self, deadline=until, lease_until=until, renewed=now, only_observed=True, stops_within=0.0
        )

    def cost_of_queries(self, until: float) -> Spend:
        return self.outline.cost_of_queries(until)

    @property
    def abandoned_until(self) -> float:
        """Until when the statements can run, if their worker died at the last renewal."""
        return min(self.deadline, self.renewed + DETACHED_ABORT) if self.aborts_detached else self.deadline

    @property
    def surely_over(self) -> float:
        """Until when the statements can run, if the worker lived on without the ledger for its whole grace."""
        return min(self.deadline, self.abandoned_until + RENEW_EVERY + GRACE)

    @property
    def outline(self) -> Outline:
        key = self.task_key
        return Outline(
            id=self.id,
            place=self.place,
            spender=key.spender,
            run_total=key.run_total,
            own_total=key.own_total,
            opened=self.opened,
            deadline=self.deadline,
            lease_until=self.lease_until,
            abandoned_until=self.abandoned_until,
            expires=self.surely_over + (_LOOKED_UP_WITHIN if self.query_ids or self.stops_within else 0),
            may_wake=self.may_wake,
            pricing=tuple(vars(self.pricing).values()),
            renewed=self.renewed,
            query_seconds=self.query_seconds,
            queries=self.queries,
            stops_within=self.stops_within,
        )


class Outline(NamedTuple):
    """What other windows' admissions need to know of a window. A thousand can be read in a millisecond.

    The ledger stores it as a list, so a new field goes last and has a default.
    """

    id: str
    place: str
    spender: str
    run_total: str
    own_total: str
    opened: float
    deadline: float
    lease_until: float | None
    abandoned_until: float
    expires: float
    """The time after which the window is charged without its task's settlement."""
    may_wake: bool
    pricing: tuple[float, float, int, int, bool]
    """The fields of the window's `Pricing`."""
    renewed: float
    query_seconds: float
    queries: int
    stops_within: float = 0.0

    @property
    def is_slow_to_stop(self) -> bool:
        """True if no cancel can end the work within a lease."""
        return self.lease_until is None or self.stops_within > LEASE

    def has_lapsed(self, now: float) -> bool:
        return _has_lapsed(self.lease_until, now)

    def held_until(self, now: float) -> float:
        return _held_until(self.deadline, self.lease_until, now)

    def cost_of_queries(self, until: float) -> Spend:
        """Price the window's statements on an adaptive warehouse, up to this time."""
        since_renewal = max(0.0, until - max(self.opened, self.renewed))
        return Spend.of(max(0.0, self.query_seconds + self.queries * since_renewal), rate=self.pricing[0])


class ExpiryCharge(NamedTuple):
    """The seconds that a window's expiry added to the bill, and what decides the budgets that were charged."""

    id: str
    spender: str
    run_total: str
    own_total: str
    opened: float
    spans: list[Span]

    @classmethod
    def of(cls, window: Window, spans: list[Span]) -> ExpiryCharge:
        key = window.task_key
        return cls(window.id, key.spender, key.run_total, key.own_total, window.opened, spans)


Counted = TypeVar("Counted", Outline, ExpiryCharge)


def counted_by(budget: Budget, windows: Sequence[Counted]) -> list[Counted]:
    """Return the open windows, or the charges of expired ones, that count against a budget."""
    if span := budget.span:
        start, end = span
        counted = [window for window in windows if start <= window.opened < end]
    else:
        total = budget.total
        counted = [w for w in windows if total in (w.run_total, w.own_total)] if total else []
    if budget.only_run:
        counted = [window for window in counted if window.run_total == budget.only_run]
    for run, part in budget.without_runs:
        counted = [w for w in counted if w.run_total != run or budget.part_of(w.spender) != part]
    keys = {window.spender for window in counted}
    others = {key for key in keys if not budget.counts(key)}
    return [window for window in counted if window.spender not in others] if others else counted


def _has_lapsed(lease_until: float | None, now: float) -> bool:
    return lease_until is not None and lease_until + _LAPSES_AFTER < now


def _held_until(deadline: float, lease_until: float | None, now: float) -> float:
    """Return the end of a hold. A lapsed lease rolls forward, since a paused worker looks like a dead one."""
    if lease_until is None:
        return deadline
    if lease_until < now:
        lease_until = now + LEASE if _has_lapsed(lease_until, now) else now
    return lease_until if lease_until < deadline else deadline


@dataclass(frozen=True)
class WindowUsage:
    """When a window's statements ran, and how the warehouse looked afterwards."""

    busy: tuple[Span, ...] = ()
    light: tuple[Span, ...] = ()
    """Statements that probably needed no warehouse. They count only if it resumed under them."""
    after: WarehouseSnapshot | None = None
    altered: bool = False
    """True if the window altered the warehouse, and so pays for what that does to seconds already charged."""
    used: tuple[Span, ...] = ()
    """The part of `busy` that surely ran on the warehouse. The rest may have come from the result cache."""
    counted: int | None = None
    """How many of the window's own statements `after` may still count as running. None if unknown."""
    clock_error: float = 0.0
    """How far these times may be from Snowflake's."""
    query_seconds: float = 0.0
    """The sum of the statements' seconds, each counted even where they overlap."""
