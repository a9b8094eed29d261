"""A window that the task holds while its statements run elsewhere, out of this gate's sight."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from airflow_dex.estimator.estimate import Statement
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import admitting, refusals
from airflow_dex.gate.covering import cover
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.papers import Ran, Receipt, Ticket
from airflow_dex.gate.session import Rules
from airflow_dex.gate.stopwatch import Stopwatch
from airflow_dex.guard import Cost, Verdict

if TYPE_CHECKING:
    from airflow_dex.gate.gate import Gate

SLACK = 300.0
"""Held beyond the task's budget, for a container to start and for dbt's own work between statements."""


class RemoteWindow:
    def __init__(self, gate: Gate, rules: Rules, warehouse: str | None, node: str = "") -> None:
        """Reserves, waiting for others' holds if it must. Call `settle` however the work ends."""
        self._gate, policy = gate, rules.link.policy
        self._charge_earlier_tries(rules)
        session = gate.login(rules, warehouse, {})
        self._flight = flight = admitting.plan(
            gate, session, Verdict(Cost.BILLED, runs_code=True), gate.tab, {}
        )
        flight.statement = Statement("", "", 1)  # With none, it would settle for the shortest of windows.
        while True:
            with gate.lock:
                allowed = admitting.allowances(gate, flight)
                if cover(gate.desk, flight, min({**allowed, "own": allowed["own"] + SLACK}.values())):
                    [self._held] = flight.windows
                    self._held.watch.start(gate.clock.now())  # Or it would be settled as idle.
                    gate.watchdog.start()
                    break
            gate.clock.sleep(admitting.POLL)
        self.ticket = Ticket(
            window=replace(self._held.window, budgets=()),
            size=self._held.sighting.size,
            limit=flight.limit,
            seconds=allowed["own"] if math.isfinite(allowed["own"]) else None,
            enforced=policy.enforced,
            warehouses=policy.snowflake.warehouses,
            allow=policy.snowflake.allow_outside_spend,
            sources=rules.sources,
            node=node,
        )

    def settle(self, receipt: Receipt | None) -> None:
        """Without a receipt the work may still be running, and the window is charged in full."""
        gate, tab, held = self._gate, self._flight.tab, self._held
        with gate.lock:
            held.watch, held.unsure = Stopwatch(), receipt is None
            try:
                if receipt:
                    self._enter(receipt)
            finally:
                gate.desk.settle_idle(tab)

    def _enter(self, receipt: Receipt) -> None:
        gate, tab, policy = self._gate, self._flight.tab, self._flight.session.rules.link.policy
        flights = [self._flight_of(ran) for ran in receipt.ran]
        times = [
            (at, landing, n) for n, r in enumerate(receipt.ran) for landing, at in enumerate((r.start, r.end))
        ]
        objections = [DexRefusal(*refusal) for refusal in receipt.refusals]
        for at, landing, number in sorted(times):
            ran = receipt.ran[number]
            if not landing:
                flights[number].take_off(at)
            elif stop := flights[number].land((ran.start, at), ran.query_id, ok=ran.ok):
                objections.insert(0, stop)
        tab.query_ids += [ran.query_id for ran in receipt.ran if ran.query_id]
        if receipt.unrecorded:
            tab.incomplete.add("not_recorded")
        if not policy.enforced and tab.limit and tab.seconds_left(tab.limit, 1, gate.clock.now()) < 0:
            objections.append(refusals.own_budget_spent(tab.limit, tab.used(gate.clock.now())))
        if not policy.enforced:
            for objection in objections:
                gate.object(tab, objection, policy)
        elif objections:
            gate.refuse(min(objections, key=lambda refusal: refusal.retryable), tab)
        try:
            for sighting in receipt.sightings:
                gate.desk.ledger().observe(self._held.window.place, sighting)
        except DexRefusal:
            return  # The settlement waits in the outbox, and infers the resumes from the gaps.

    def _flight_of(self, ran: Ran) -> Flight:
        verdict = Verdict(Cost.BILLED if ran.billed else Cost.LIGHT, outside_spend=ran.outside_spend)
        flight = replace(self._flight, verdict=verdict, statement=ran.statement if ran.billed else None)
        if ran.stopped_by == "own" and flight.limit:
            flight.cancelled = refusals.killed_at_own_budget(flight.limit, ran.end - ran.start)
        elif ran.stopped_by:
            flight.cancelled = self.ticket.expired() if ran.stopped_by == "window" else refusals.stopped()
        return flight

    def _charge_earlier_tries(self, rules: Rules) -> None:
        """The gate would end their sessions and cut their windows short, but a container can log in again."""
        gate, work = self._gate, self._gate.work
        if work.try_number > 1 and rules.link.account:
            ledger, first = gate.desk.ledger(), replace(work, try_number=1)
            left = [w for w in ledger.open_windows() if replace(w.work, try_number=1, own_total="") == first]
            ledger.abandon(left, math.inf, gate.clock.now(), "left_running")
        gate.end_earlier_tries(rules.link, or_refuse=True)
