"""Cancels what outlives its deadline, follows asynchronous queries, and settles windows left idle."""

from __future__ import annotations

import logging
import threading
from dataclasses import replace
from typing import TYPE_CHECKING

from airflow_dex.billing.levels import REPORTED_EVERY
from airflow_dex.billing.spans import within
from airflow_dex.billing.warehouse import CACHED_WITHIN
from airflow_dex.gate import refusals
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.margins import LEASE, SERVER_FIRST
from airflow_dex.gate.open_window import OpenWindow
from airflow_dex.gate.session import Session
from airflow_dex.gate.tab import Tab

if TYPE_CHECKING:
    from airflow_dex.gate.gate import Gate

log = logging.getLogger(__name__)

_TICK = 0.1
_IDLE = 30.0
_LOOK_EVERY, _LOOK_EVERY_CLUSTERED = 15.0, 2.0
_REPORTED = ("terms", "clusters", "up", "resumed_on")


class Watchdog:
    """Two threads, so that a ledger that does not answer never delays a cancel."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._running = False

    def start(self) -> None:
        """The caller holds the gate's lock. The threads end when no window is open."""
        if not self._running:
            self._running = True
            done = threading.Event()
            for job in (self._cancel_until, self._tend_until):
                threading.Thread(target=job, args=(done,), name="dex-watchdog", daemon=True).start()

    def cancel_overruns(self) -> None:
        gate = self._gate
        for flight in list(gate.flights):
            now = gate.clock.now()
            if flight.query_id and now - flight.polled >= min(2, max(_TICK, (now - flight.started) / 50)):
                flight.polled = now
                if self.land_if_finished(flight):
                    continue
            if not flight.cancelled and (cause := self._cause_to_cancel(flight, now)):
                flight.cancelled, flight.cancelled_at = cause, now
            if flight.cancelled:
                with flight.session.cancelling:
                    if flight in gate.flights:
                        flight.session.rules.link.control.cancel(flight.session.id)

    def catch_up(self, session: Session) -> None:
        """Before a session's next request, find out whether an asynchronous query of its has been stopped."""
        gate = self._gate
        for flight in [flight for flight in gate.flights if flight.session is session and flight.query_id]:
            overdue = flight.cancelled or gate.clock.now() - flight.started > flight.timeout - 0.1
            if overdue and not self.land_if_finished(flight):
                session.owes_rollback = True

    def tend_windows(self) -> None:
        gate = self._gate
        with gate.lock:
            for tab in gate.tabs:
                for key, held in list(tab.windows.items()):
                    now = gate.clock.now()
                    if held.watch.running:
                        self._look(tab, held, now)
                    elif gate.stopping or now > min(
                        held.active_at + self._patience(held), held.window.deadline - 1
                    ):
                        gate.desk.settle(tab, key)

    def land_if_finished(self, flight: Flight) -> bool:
        """For an asynchronous query."""
        gate, link = self._gate, flight.session.rules.link
        state, seen = link.control.query(flight.query_id), (flight.started, gate.clock.now())
        if state.running if state else not self._proved_idle(flight):
            return False
        ok = state.ok if state else not flight.cancelled and seen[1] - seen[0] < flight.timeout
        ran = within(state.span, seen) if state and state.span else seen
        if stop := gate.land(flight, flight.query_id, ok=ok, ran=ran):
            gate.refuse(stop, flight.tab)
        return True

    def _proved_idle(self, flight: Flight) -> bool:
        """Where a query's status cannot be read. While it compiles, its warehouse does not count it yet."""
        if self._gate.clock.now() - flight.started < CACHED_WITHIN:
            return False
        try:
            return all(
                held.link.sight(held.window.warehouse, fresher_than=1).proves_idle(held.sighting)
                for held in flight.windows
            )
        except Exception as error:
            log.warning("Cannot tell whether query %s still runs: %s", flight.query_id, error)
            return False

    def _cause_to_cancel(self, flight: Flight, now: float) -> refusals.DexRefusal | None:
        if not flight.session.rules.link.policy.enforced:
            return None
        if self._gate.stopping:
            return refusals.stopped()
        if now > flight.cancel_at and (overrun := flight.overrun(now - flight.started)):
            return overrun
        # Credits can run out early: on two warehouses at once, or on one that somebody has resized.
        rate = sum(held.sighting.terms.rate for held in flight.windows)
        if flight.limit and flight.tab.seconds_left(flight.limit, rate, now) < -2 * SERVER_FIRST:
            return refusals.killed_at_own_budget(flight.limit, now - flight.started)
        return None

    def _patience(self, held: OpenWindow) -> float:
        """Settle while SHOW can still tell whether the warehouse was woken, and by whom."""
        return min(_IDLE, max(2.0, held.sighting.terms.tail / 2) if held.sighting.terms.tail else _IDLE)

    def _look(self, tab: Tab, held: OpenWindow, now: float) -> None:
        window = held.window
        if now - held.sighting.at < (_LOOK_EVERY_CLUSTERED if window.terms.clusters > 1 else _LOOK_EVERY):
            return
        before, held.sighting = held.sighting, replace(held.sighting, at=now)
        sighting = held.link.sight(window.warehouse)
        due = sighting.extra_clusters and now - held.reported_at >= REPORTED_EVERY
        if not held.link.policy.enforced:
            self._gate.desk.extend(tab, held, replace(window, deadline=now + LEASE), sighting)
        elif due or any(getattr(sighting, key) != getattr(before, key) for key in _REPORTED):
            self._gate.desk.ledger().observe(window.place, sighting)
            held.reported_at = now
        held.sighting = sighting

    def _cancel_until(self, done: threading.Event) -> None:
        while not done.wait(_TICK):
            self.cancel_overruns()

    def _tend_until(self, done: threading.Event) -> None:
        gate = self._gate
        while not done.wait(_TICK):
            try:
                self.tend_windows()
            except Exception as error:
                log.warning("Cannot follow the warehouse just now: %s", error)
            with gate.lock:
                if not any(tab.windows for tab in gate.tabs):
                    self._running = False
                    done.set()
