"""Decides what a request needs before it is sent: nothing, or windows and a timeout."""

from __future__ import annotations

import math
from functools import reduce
from operator import or_

from airflow_dex.billing.warehouse import Terms
from airflow_dex.gate import refusals
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.margins import LAG
from airflow_dex.gate.session import MOST_TIMEOUT, Session
from airflow_dex.guard import Verdict, WarehouseChange

ROUNDING = 0.25
"""Timeouts are whole seconds. A budget that is this close to the next one is rounded up to it."""

_ALTER_TAKES = 60
"""The longest that a request with nothing but ALTER WAREHOUSE in it may run."""


def dearer_warehouses(session: Session, verdict: Verdict) -> dict[str, Terms]:
    """The warehouses that the request resumes or makes dearer, with the terms that it takes them to."""
    link = session.rules.link
    changes: dict[str, list[WarehouseChange]] = {}
    for change in verdict.warehouse_changes:
        if (change.resumes or change.settings) and (name := change.warehouse or session.warehouse):
            changes.setdefault(name, []).append(change)
    dearer = {}
    for name, steps in changes.items():
        now, future = link.sight(name), link.foresee(name, steps)
        resumes = any(step.resumes for step in steps)
        if not future[-1].terms.tail and (now.terms.tail or resumes):
            raise refusals.never_suspends(name)
        most = reduce(or_, (sighting.terms for sighting in future), now.terms)
        if resumes or most != now.terms or any(sighting.clusters > now.clusters for sighting in future):
            dearer[name] = most
    return dearer


def allowances(flight: Flight, now: float, time_left: float) -> dict[str, float]:
    """The seconds that each of the task's own limits leaves the flight, by cause."""
    link = flight.session.rules.link
    rate = 0.0
    for name in flight.warehouses:
        terms = link.sight(name, fresher_than=math.inf).terms
        rate += flight.raises.get(name, terms).rate
    # The user's timeout may apply to each step, so it does not bound a request that has several.
    users = None if flight.has_steps else flight.session.users_timeout
    return {
        "own": flight.tab.seconds_left(flight.limit, rate, now) + ROUNDING,
        "execution_timeout": time_left - LAG,
        "user": min(users or MOST_TIMEOUT, MOST_TIMEOUT if flight.verdict.cost else _ALTER_TAKES),
    }


def choose_timeout(flight: Flight, allowed: dict[str, float], now: float) -> int:
    """Sets the flight's timeout and its cause, and returns the session's. Its present one is kept where it can be."""
    session = flight.session
    limits = {**allowed, "window": min(held.window.deadline for held in flight.windows) - now - LAG}
    flight.cause = min(limits, key=lambda cause: math.floor(min(limits[cause], MOST_TIMEOUT + 1)))
    most = min(limits[flight.cause], MOST_TIMEOUT)
    # A session that sends many statements gives up 1% of its time, and is spared a SET each second.
    slack = min(10, int(most) // 100)
    if session.timeout and most - slack - 2 - 2 * session.set_up_took < session.timeout <= most + 1e-6:
        timeout = session.timeout
    else:
        ticking = flight.cause in ("window", "execution_timeout")
        timeout = int(most - (2 * session.set_up_took + 0.05 if ticking else 0))
        timeout -= slack if now - session.set_up_at < 2 else 0
    flight.timeout = timeout = max(1, timeout)
    return min(timeout, session.users_timeout or timeout)
