"""How long the next statement in a container may run."""

from __future__ import annotations

import math
from typing import Literal

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.warehouse import MINIMUM, Sighting
from airflow_dex.gate import refusals
from airflow_dex.gate.link import Link
from airflow_dex.gate.papers import Ticket
from airflow_dex.gate.stopwatch import Stopwatch

Cause = Literal["own", "window"]

_LAG = 1.0
"""Allowed for the timeout and then the statement to reach the server."""


class Allowance:
    def __init__(self, ticket: Ticket, link: Link) -> None:
        self._ticket, self._link = ticket, link
        self.watch = Stopwatch()
        self.busy_until = -math.inf
        """When the latest statement that surely used the warehouse ended."""
        self.sightings: dict[float | None, Sighting] = {}
        """The last look at each time that the warehouse was up, by when it resumed."""
        self.stopping = False

    def look(self, now: float) -> None:
        """Before a statement that may resume the warehouse, note the resumes so far."""
        window = self._ticket.window
        if (
            window.terms.tail < MINIMUM
            and not self.watch.running
            and now > self.busy_until + window.terms.tail / 2
        ):
            sighting = self._link.sight(window.warehouse)
            if (sighting.resumed_on or 0) > window.opened:
                self.sightings[sighting.resumed_on] = sighting

    def timeout(self, now: float) -> tuple[int, Cause]:
        """Raises if not even a second is left."""
        ticket, window, used = self._ticket, self._ticket.window, self.watch.read(now)
        # The window holds one minimum at most. Time that it gives up pays for the others.
        resumes = len(self.sightings) + 1
        owed = 0.0 if resumes == 1 and window.may_wake else resumes * max(0.0, MINIMUM - window.terms.tail)
        own = math.inf if ticket.seconds is None else ticket.seconds - used
        left = window.deadline - owed - now - _LAG
        if self.stopping:
            raise refusals.stopped()
        if own < 1 and ticket.limit:
            raise refusals.own_budget_spent(ticket.limit, Spend.of(used, window.terms.rate))
        if left < 1:
            raise ticket.expired()
        return (int(own), "own") if own <= left else (int(left), "window")
