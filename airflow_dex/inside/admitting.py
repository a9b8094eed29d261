"""Checks that a plan's own timeouts fit every budget, and reserves them in full."""

from __future__ import annotations

import math

from airflow_dex.billing.amounts import Spend, show_seconds
from airflow_dex.billing.warehouse import MINIMUM, Terms
from airflow_dex.estimator.estimate import Estimate
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import refusals
from airflow_dex.gate.covering import accelerated, cover
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.gate import Gate
from airflow_dex.gate.margins import LAG, MARGIN
from airflow_dex.gate.session import Session
from airflow_dex.guard import Cost, Verdict
from airflow_dex.inside.plan import LONGEST, Plan
from airflow_dex.policy.shared import shared_budgets

_HANDOVER = 10.0
"""Held for Snowflake to start each step."""

_LEAST_WAIT = 2.0
_POLL = 1.0


def check(gate: Gate, session: Session, plan: Plan) -> float:
    """Refuses a plan that cannot fit, before anything is spent. Returns the seconds to reserve."""
    tab, link = gate.tab, session.rules.link
    tab.warehouse, tab.limit = plan.places[0], session.rules.budget
    for name in plan.warehouses:
        try:
            refusals.must_be_listed(link.policy, name)
        except DexRefusal as refusal:
            gate.object(tab, refusal, link.policy)
    gate.end_earlier_tries(link, or_refuse=True)

    terms = {name: link.sight(name).terms for name in plan.places}
    with gate.lock:
        accelerated(gate.desk, _flight(gate, session, plan))
    slack = _HANDOVER * plan.handovers + _more_minimums(plan, terms)
    least = plan.bound + _LEAST_WAIT * plan.open_ended
    budget, room = min(_rooms(gate, session, terms, slack).items(), key=lambda each: each[1])
    if room < least:
        gate.object(tab, _does_not_fit(plan, budget, room), link.policy)
    return slack + (max(least, min(room, plan.bound + LONGEST)) if plan.open_ended else plan.bound)


def admit(gate: Gate, session: Session, plan: Plan, seconds: float) -> Flight:
    flight = _flight(gate, session, plan)
    flight.estimate = Estimate(low=seconds)  # Nothing could stop it in a shorter window.
    while True:
        if gate.stopping or gate.time_left() < _LEAST_WAIT:
            refusal = refusals.stopped() if gate.stopping else refusals.out_of_time()
            gate.object(gate.tab, refusal, session.rules.link.policy)
        with gate.lock:
            if cover(gate.desk, flight, seconds):
                _set_timeout(gate, flight, seconds - plan.bound * plan.open_ended)
                flight.take_off(gate.clock.now())
                return flight
        gate.clock.sleep(_POLL)


def _flight(gate: Gate, session: Session, plan: Plan) -> Flight:
    return Flight(session, gate.tab, Verdict(Cost.BILLED, runs_code=True), plan.places, session.rules.budget)


def _more_minimums(plan: Plan, terms: dict[str, Terms]) -> float:
    """A window holds one resume. With a short tail, each step may cause another."""
    shortfalls = ((steps - 1) * (MINIMUM - terms[name].tail) for name, steps in plan.warehouses.items())
    return max([0.0, *shortfalls])


def _rooms(gate: Gate, session: Session, terms: dict[str, Terms], slack: float) -> dict[str, float]:
    """For how long each budget could keep all of these warehouses busy, if nobody else held any of it."""
    limit, now = session.rules.budget, gate.clock.now()
    second = idle = Spend()
    for each in terms.values():
        one = Spend.of(each.clusters, each.rate)
        second += one
        idle += one * (slack + MARGIN + (max(each.tail, MINIMUM) if each.tail else 0))
    standings = gate.desk.ledger().standings(shared_budgets(session.rules.link.policy, gate.work, now), now)
    gate.tab.note(standings)
    bills = [(f"{s.budget.name} ({s.budget.limit})", s.budget.limit, s.charged) for s in standings]
    own = f"the task's budget ({limit})"
    if limit and not standings:
        bills.append((own, limit, Spend()))
    rooms = {own: gate.tab.seconds_left(limit, sum(each.rate for each in terms.values()), now)}
    for name, amount, charged in bills:
        room = (amount.value - amount.measure(charged + idle)) / amount.measure(second)
        rooms[name] = min(room, rooms.get(name, math.inf))
    return rooms


def _does_not_fit(plan: Plan, budget: str, room: float) -> DexRefusal:
    return DexRefusal(
        "task_timeouts",
        f"{plan.what} can run for {show_seconds(plan.bound)} by its own timeouts, and no session's timeout "
        f"reaches it. There is room for {show_seconds(max(0, room))} in {budget}. "
        f"Raise that budget, or lower the timeouts. {plan.fix};",
    )


def _set_timeout(gate: Gate, flight: Flight, seconds: float) -> None:
    if flight.session.rules.link.policy.enforced:
        left = gate.time_left() - LAG
        flight.timeout = max(1, int(min(seconds, left, LONGEST)))
        flight.cause = "execution_timeout" if left < seconds else "user"
