"""Takes a request from its verdict to the moment it may be sent: estimated, reserved and timed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from airflow_dex.billing.warehouse import Terms
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import clearance, refusals
from airflow_dex.gate.covering import cover
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.session import Send, Session
from airflow_dex.gate.tab import Tab
from airflow_dex.guard import Cost, Verdict

if TYPE_CHECKING:
    from airflow_dex.gate.gate import Gate

POLL = 0.5


def admit(
    gate: Gate, session: Session, sql: str, verdict: Verdict, send: Send, tab: Tab, node: str
) -> Flight | None:
    """Returns once the request has its windows and its timeout; None if it needs neither."""
    link = session.rules.link
    raises = clearance.dearer_warehouses(session, verdict)
    free = verdict.cost is Cost.FREE and not raises
    gate.end_earlier_tries(link, or_refuse=not free)
    gate.carry_over(or_refuse=not free)
    if free:
        session.spare_commit(verdict, send, gate.clock)
        return None

    flight = plan(gate, session, verdict, tab, raises)
    if verdict.cost is Cost.BILLED:
        size = link.sight(flight.warehouses[0], fresher_than=math.inf).size
        flight.statement, flight.estimate = gate.estimator.estimate(
            session, sql, verdict, size, node, gate.clock.now()
        )
    # Waiting and setting up both take time, so after either everything is looked at again.
    while True:
        with gate.lock:
            covered = cover(gate.desk, flight, min(allowances(gate, flight).values()))
            timeout = None
            if covered and link.policy.enforced:
                timeout = clearance.choose_timeout(flight, allowances(gate, flight), gate.clock.now())
            if covered and not session.settings_for(timeout):
                gate.take_off(flight)
                return flight
        if covered:
            session.set_up(send, timeout, gate.clock)
        else:
            gate.clock.sleep(POLL)


def plan(gate: Gate, session: Session, verdict: Verdict, tab: Tab, raises: dict[str, Terms]) -> Flight:
    policy = session.rules.link.policy
    named = [name or session.warehouse for name in verdict.warehouses] if verdict.cost else []
    if None in named:
        raise (
            refusals.session_has_no_warehouse()
            if session.rules.keeps_warehouse
            else refusals.no_warehouse(policy)
        )
    warehouses = list(dict.fromkeys([*filter(None, named), *raises]))
    tab.warehouse, tab.limit = warehouses[0], tab.budget or session.rules.budget
    for name in warehouses:
        try:
            refusals.must_be_listed(policy, name)
        except DexRefusal as refusal:
            gate.object(tab, refusal, policy)
    return Flight(session, tab, verdict, warehouses, tab.limit, raises)


def allowances(gate: Gate, flight: Flight) -> dict[str, float]:
    rules, now = flight.session.rules, gate.clock.now()
    allowed = clearance.allowances(flight, now, gate.time_left())
    refusal = None
    if gate.stopping:
        refusal = refusals.stopped()
    elif allowed["execution_timeout"] < 1:
        refusal = refusals.out_of_time()
    elif flight.limit and allowed["own"] < 1:
        refusal = refusals.own_budget_spent(flight.limit, flight.tab.used(now))
    elif flight.limit and flight.estimate.low > int(allowed["own"]) and not rules.ignore_estimate:
        refusal = refusals.over_estimate(flight.estimate, int(allowed["own"]), None, rules.link.policy)
    if refusal:
        gate.object(flight.tab, refusal, rules.link.policy)
    return {cause: max(1, seconds) for cause, seconds in allowed.items()}
