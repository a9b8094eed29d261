"""Asks the ledger for a new window, and acts on its answer."""

from __future__ import annotations

import logging
from dataclasses import replace

from airflow_dex.billing.admission import Ask, Decision
from airflow_dex.billing.budgets import Budget, Work
from airflow_dex.billing.warehouse import Sighting
from airflow_dex.billing.windows import Usage, Window
from airflow_dex.gate import refusals
from airflow_dex.gate.desk import Desk
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.margins import LAG, LEASE, MARGIN
from airflow_dex.gate.open_window import OpenWindow
from airflow_dex.ledger.queue import Waiter
from airflow_dex.ledger.records import Settlement
from airflow_dex.policy.shared import shared_budgets

log = logging.getLogger(__name__)

_LIKELY_IF_UNKNOWN = 60.0


def reserve(desk: Desk, flight: Flight, key: tuple[str, str], seconds: float) -> OpenWindow | None:
    """`key` is the account and the warehouse. None means that the flight waits for others' holds."""
    tab, link = flight.tab, flight.session.rules.link
    desk.deliver_kept()
    desk.before_reserving(link, key[1])
    sighting = link.sight(key[1], fresher_than=1.0)
    if not sighting.up and not sighting.terms.tail and flight.verdict.cost:
        desk.object(tab, refusals.never_suspends(key[1]), enforced=link.policy.enforced)
    now = desk.clock.now()
    work, budgets = _budgets(desk, flight, now)
    terms = sighting.terms | flight.raises.get(key[1], sighting.terms)
    deadline, sessions = now + seconds + MARGIN, (flight.session.id,)
    window = Window(desk.new_id(), work, *key, now, deadline, terms, budgets, sessions=sessions)
    waiter = flight.waiter = flight.waiter or Waiter(desk.new_id(), now)

    decision = _ask(desk, flight, window, sighting, seconds)
    tab.note(decision.standings)
    if decision.outcome != "granted" and _waits(desk, flight, decision, now - waiter.since):
        return None

    held = tab.windows[key] = OpenWindow(link, decision, sighting, now, active_at=now)
    flight.granted.add(window.id)
    late = desk.clock.now() - now
    if link.policy.enforced and decision.bound is None and late > MARGIN - 2 * LAG:
        # The ledger was slow to answer, which must not come out of the task's time.
        desk.extend(tab, held, replace(held.window, deadline=held.window.deadline + 2 * late), sighting)
    tab.reserved = max(tab.reserved, held.window.deadline - now)
    if tab.uptime is None and flight.statement:
        tab.uptime = sighting.uptime(flight.estimate.seconds or 0)
    return held


def _budgets(desk: Desk, flight: Flight, now: float) -> tuple[Work, tuple[Budget, ...]]:
    tab, policy = flight.tab, flight.session.rules.link.policy
    work, budgets = tab.work, shared_budgets(policy, tab.work, now)
    if flight.limit and (desk.own_bill or not budgets):
        work = replace(work, own_total=f"own:{tab.id}")
        budgets.insert(0, Budget(refusals.OWN, flight.limit, work.own_total))
    if not budgets:
        desk.object(tab, refusals.no_budget(policy), enforced=policy.enforced)
    return work, tuple(budgets)


def _ask(desk: Desk, flight: Flight, window: Window, sighting: Sighting, seconds: float) -> Decision:
    session = flight.session
    waiter = None if session.uncommitted else flight.waiter
    # One more second covers the way to the server, and the timeout's rounding down.
    least = flight.least + 1 + session.set_up_took
    likely = min(seconds, flight.estimate.high or _LIKELY_IF_UNKNOWN) if flight.statement and waiter else 0
    lease = None if session.rules.link.policy.enforced else LEASE
    desk.outbox.make_room(window.id)
    try:
        decision = desk.ledger().reserve(
            Ask(window, window.opened, least, likely), sighting, waiter=waiter, lease=lease
        )
    except BaseException:
        # The window may have been booked all the same. Left alone, it would be charged in full.
        desk.outbox.keep(Settlement(window, Usage(), "refused", "ledger_unreachable"))
        raise
    if not lease and decision.outcome != "granted":
        desk.outbox.release(window.id)
    return decision


def _waits(desk: Desk, flight: Flight, decision: Decision, waited: float) -> bool:
    """For a window that was not granted. If it does not wait, it is refused, or in observe mode goes ahead."""
    policy, can_wait = flight.session.rules.link.policy, not flight.session.uncommitted
    if decision.outcome == "held" and not policy.enforced:
        return False
    if decision.outcome == "held" and can_wait and waited < policy.budget.max_wait:
        if not waited and decision.bound:
            log.info("Waiting for other tasks' holds on %s.", decision.bound.budget.name)
        return True
    refusal = refusals.denied(decision, flight.estimate, policy, waited if can_wait else None)
    desk.object(flight.tab, refusal, enforced=policy.enforced)
    return False
