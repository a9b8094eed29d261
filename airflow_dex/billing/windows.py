"""A reservation, and what was done with it."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_dex.billing.budgets import Budget, Work
from airflow_dex.billing.spans import Span
from airflow_dex.billing.warehouse import Sighting, Terms


@dataclass(frozen=True)
class Window:
    """Time on one warehouse, from `opened` to `deadline`. No statement in it outlives the deadline."""

    id: str
    work: Work
    account: str
    warehouse: str
    opened: float
    deadline: float
    terms: Terms
    budgets: tuple[Budget, ...] = ()
    may_wake: bool = True
    """Its first statement may have to resume the warehouse. Later ones come within a tail, and cannot."""
    joined: float | None = None
    """The `resumed_on` of the cycle that was under way when it opened."""
    sessions: tuple[int, ...] = ()
    """The Snowflake sessions that use it, for a retry to end."""
    joined_others: bool = False
    """Somebody else's statement was running when it opened, so the warehouse had a tail to come without it."""

    @property
    def place(self) -> str:
        return f"{self.account}/{self.warehouse}"


@dataclass(frozen=True)
class Usage:
    """When a window's statements ran, and how the warehouse looked afterwards."""

    busy: tuple[Span, ...] = ()
    light: tuple[Span, ...] = ()
    """Statements that probably needed no warehouse. They count only if it resumed under them."""
    after: Sighting | None = None
    altered: bool = False
    """It changed the warehouse, and so answers for what that does to seconds already charged."""
    used: tuple[Span, ...] = ()
    """The part of `busy` that surely ran on the warehouse. The rest may have come from the result cache."""
    counted: int | None = None
    """How many of its own statements `after` may still count as running. None if that cannot be told."""
    clock_error: float = 0.0
    """How far its times may be from Snowflake's."""
