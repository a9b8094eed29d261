"""A reservation that outlives the process that opened it. Whoever sees the end settles it, any number of times."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from airflow_dex.billing.admission import Decision
from airflow_dex.billing.amounts import Amount
from airflow_dex.billing.warehouse import Sighting, Terms
from airflow_dex.estimator.estimate import Estimate, Statement
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import refusals
from airflow_dex.gate.acceleration import ACCELERATION
from airflow_dex.gate.admitting import admit
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.gate import Gate
from airflow_dex.gate.link import Link
from airflow_dex.gate.open_window import OpenWindow
from airflow_dex.gate.session import Reply, Rules, Session
from airflow_dex.gate.tab import Tab
from airflow_dex.guard import Cost, Verdict
from airflow_dex.policy.model import Policy


@dataclass(frozen=True)
class Detached:
    """A flight as plain data, with no credential and no SQL."""

    windows: tuple[tuple[Decision, Sighting], ...]
    started: float
    timeout: float | None
    cause: str
    limit: Amount | None
    cost: Cost
    statements: int
    outside_spend: frozenset[str]
    raises: dict[str, Terms]
    statement: Statement | None
    estimate: Estimate
    uptime: float | None
    rates: dict[str, float]
    source: str
    runs_code: bool = False
    accelerated: tuple[str, ...] = ()

    @classmethod
    def of(cls, flight: Flight) -> Detached:
        policy, verdict = flight.session.rules.link.policy, flight.verdict
        return cls(
            tuple((held.decision, held.sighting) for held in flight.windows),
            flight.started,
            flight.timeout if policy.enforced else None,
            flight.cause,
            flight.limit,
            verdict.cost,
            verdict.statements,
            verdict.outside_spend,
            flight.raises,
            flight.statement,
            flight.estimate,
            flight.tab.uptime,
            policy.snowflake.rates,
            policy.source,
            verdict.runs_code,
            tuple(held.window.warehouse for held in flight.windows if ACCELERATION in held.outside_spend),
        )

    @property
    def policy(self) -> Policy:
        """As much of it as settling needs, for a process that cannot read the file."""
        mode = "observe" if self.timeout is None else "enforce"
        keys = {"snowflake": {"rates": self.rates}, "budget": {"mode": mode}, "source": self.source}
        return Policy.model_validate(keys)

    def attach(self, link: Link, tab: Tab) -> Flight:
        """The flight again, in this process and on this tab."""
        windows = [OpenWindow(link, decision, sighting, self.started) for decision, sighting in self.windows]
        names = [held.window.warehouse for held in windows]
        verdict = Verdict(
            self.cost, self.statements, runs_code=self.runs_code, outside_spend=self.outside_spend
        )
        session = Session(tab.work, Rules(link), names[0])
        flight = Flight(session, tab, verdict, names, self.limit, self.raises, self.statement, self.estimate)
        flight.windows, flight.cause, flight.timeout = windows, self.cause, self.timeout or flight.timeout
        tab.windows |= {(held.window.account, held.window.warehouse): held for held in windows}
        tab.warehouse, tab.limit, tab.uptime = names[0], self.limit, self.uptime
        tab.reserved = max(held.window.deadline - held.window.opened for held in windows)
        for held in windows:
            held.outside_spend |= {ACCELERATION} if held.window.warehouse in self.accelerated else set()
        flight.take_off(self.started)
        return flight


def no_session(sql: str, is_clients: bool) -> Reply:
    """Stands in for a session where the timeout, the tag and the warehouse travel with the request."""
    return Reply(ok=True)


def reserve(gate: Gate, session: Session, sql: str) -> Flight | None:
    """Guard and admit a request that the caller will send, cancel and settle. None if it is free."""
    taken: list[Flight] = []

    def take(text: str, is_clients: bool) -> Reply:
        with gate.lock:
            taken.extend(flight for flight in gate.flights if flight.session is session)
            gate.flights[:] = [flight for flight in gate.flights if flight.session is not session]
        return no_session(text, is_clients)

    at_first = session.warehouse, session.wanted_tag
    gate.execute(session, sql, take)
    session.warehouse, session.wanted_tag = at_first  # The gate has taken the request's own changes as made.
    return taken[0] if taken else None


@contextmanager
def spending(gate: Gate, session: Session) -> Iterator[float]:
    """Around calls of our own that use the session's warehouse. Gives the seconds that they may take."""
    flight = admit(gate, session, "", Verdict(Cost.BILLED, runs_code=True), no_session, gate.tab, "")
    assert flight, "a billed request has one"
    flight.statement, ok = None, False
    try:
        yield flight.timeout
        ok = True
    finally:
        gate.land(flight, "", ok=ok)


def let_go(gate: Gate, flight: Flight) -> None:
    """Leave its windows open in the ledger, for another process to settle."""
    with gate.lock:
        flight.tab.watch.stop(flight.started, (0, 0))  # That process counts all of its time.
        for held in flight.windows:
            gate.desk.outbox.release(held.window.id)
            flight.tab.windows.pop((held.window.account, held.window.warehouse), None)


def land(gate: Gate, flight: Flight, at: float, query_id: str, *, ok: bool) -> DexRefusal | None:
    """Record a flight that ended at this time. If it was the gate that ended it, returns why."""
    tab = flight.tab
    with gate.lock:
        stop = flight.land((flight.started, at), query_id, ok=ok)
        for held in flight.windows:
            held.decision = replace(held.decision, window=replace(held.window, sessions=()))
        if flight.session.rules.link.policy.enforced:
            return stop
        # A trigger settles too, and only the task's own process puts the overrun on record.
        if flight.limit and tab.seconds_left(flight.limit, 1, at) < 0 and tab.work.task_id:
            gate.desk.object(tab, refusals.own_budget_spent(flight.limit, tab.used(at)), enforced=False)
        return None
