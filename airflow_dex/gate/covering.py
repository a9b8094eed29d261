"""Gives a flight its windows: those that its tab has open, where they can serve, or else new ones."""

from __future__ import annotations

import math
from dataclasses import replace

from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import acceleration, refusals
from airflow_dex.gate.desk import Desk
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.margins import LAG, LEASE, MARGIN
from airflow_dex.gate.open_window import OpenWindow
from airflow_dex.gate.reserving import reserve
from airflow_dex.guard import Cost

_ASK_AGAIN = 5.0


def cover(desk: Desk, flight: Flight, seconds: float) -> bool:
    """A window of up to `seconds` on each of its warehouses. False means: wait. The caller holds the gate's lock."""
    account = flight.session.rules.link.account.name
    keys = [(account, warehouse) for warehouse in flight.warehouses]
    desk.settle_idle(flight.tab, keep=keys)
    flight.windows = []
    marked = accelerated(desk, flight)
    for key in keys:
        if (held := _window(desk, flight, key, seconds)) is None:
            desk.settle_idle(flight.tab)  # Nobody waits while holding an idle window.
            return False
        flight.windows.append(held)
    for held in (held for held in flight.windows if held.window.warehouse in marked):
        held.outside_spend.add(acceleration.ACCELERATION)
        flight.tab.incomplete.add(acceleration.ACCELERATION)
    return True


def accelerated(desk: Desk, flight: Flight) -> list[str]:
    """The warehouses that may accelerate the request. Refuses it if that could pass a budget."""
    link, verdict, names = flight.session.rules.link, flight.verdict, []
    for name in flight.warehouses if verdict.cost is Cost.BILLED else ():
        is_open = (link.account.name, name) in flight.tab.windows
        if link.sight(name, fresher_than=math.inf if is_open else 1).accelerated or acceleration.turns_on(
            verdict
        ):
            names.append(name)
    if names and acceleration.is_refused(link.policy, flight.tab.work, [flight.limit]):
        desk.object(flight.tab, refusals.accelerated(names[0], link.policy), enforced=link.policy.enforced)
    return names


def _window(desk: Desk, flight: Flight, key: tuple[str, str], seconds: float) -> OpenWindow | None:
    if held := flight.tab.windows.get(key):
        if _can_serve(desk, flight, held, seconds):
            return held
        if held.watch.running:
            if flight.session.uncommitted or not held.link.policy.enforced:
                raise DexRefusal("budget_held", "The task's own statements hold what is left. Retry it.")
            return None
        desk.settle(flight.tab, key)
    return reserve(desk, flight, key, seconds)


def _can_serve(desk: Desk, flight: Flight, held: OpenWindow, seconds: float) -> bool:
    """Extends the window first, where the flight needs more of it or dearer terms."""
    now, window, enforced = desk.clock.now(), held.window, held.link.policy.enforced
    new_day = now // 86400 != window.opened // 86400
    if not held.watch.running and (new_day or held.may_have_suspended(now) or held.altered):
        return False
    terms = window.terms | flight.raises.get(window.warehouse, window.terms)
    sessions = tuple(dict.fromkeys([*window.sessions, flight.session.id]))
    short = window.deadline - now - LAG < (seconds if enforced else LEASE / 2)
    worth_asking = held.decision.bound is None or now - held.asked_at > _ASK_AGAIN
    if (short and worth_asking) or (terms, sessions) != (window.terms, window.sessions):
        sighting = held.link.sight(window.warehouse, fresher_than=_ASK_AGAIN)
        # The longer a window has served, the more slack it asks for, so extensions stay few.
        length = seconds + MARGIN + min(30, now - window.opened) if enforced else LEASE
        wanted = replace(window, deadline=now + length, terms=terms | sighting.terms, sessions=sessions)
        if not desk.extend(flight.tab, held, wanted, sighting):
            return False
    if not enforced:
        return True
    return held.window.terms | terms == held.window.terms and _is_long_enough(flight, held, desk.clock.now())


def _is_long_enough(flight: Flight, held: OpenWindow, now: float) -> bool:
    left = held.window.deadline - now - LAG - flight.session.set_up_took
    if held.window.id in flight.granted or held.decision.bound is None:
        return left >= 1
    could_wait = held.decision.shortened and not flight.session.uncommitted
    return left >= max(1, flight.least, (flight.estimate.high or 0) if could_wait else 0)
