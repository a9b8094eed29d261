"""The one path that every statement takes, from a hook or from dbt."""

from __future__ import annotations

import logging
import math
import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from airflow_dex.billing.amounts import Amount
from airflow_dex.billing.budgets import Work
from airflow_dex.billing.spans import Span
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import clearance, refusals, resuming, retries
from airflow_dex.gate.admitting import admit
from airflow_dex.gate.clock import Clock
from airflow_dex.gate.desk import Desk
from airflow_dex.gate.estimating import Estimator
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.guarding import Guard
from airflow_dex.gate.link import Link
from airflow_dex.gate.session import TAG, Reply, Rules, Send, Session, users_timeout
from airflow_dex.gate.tab import Tab
from airflow_dex.gate.watchdog import Watchdog
from airflow_dex.guard import Cost, Verdict
from airflow_dex.ledger.ledger import Ledger
from airflow_dex.ledger.outbox import Outbox
from airflow_dex.policy.model import Policy

log = logging.getLogger(__name__)

_DEFAULT_TIMEOUT = 172_800
"""Snowflake's own."""

_SPARED = 20
"""When observe mode fails to record, it does not try again for this many times as long as the failure took."""


class Gate:
    """One try of one task. Its clients may call it from several threads."""

    def __init__(
        self,
        work: Work,
        ledger: Callable[[], Ledger],
        outbox: Outbox,
        *,
        time_limit: float = math.inf,
        clock: Clock | None = None,
    ) -> None:
        """`ledger` is called when the ledger is first needed. `time_limit` is what execution_timeout leaves."""
        self.work, self.clock = work, clock or Clock()
        self.lock = threading.RLock()
        self.desk = Desk(cache(ledger), outbox, self.clock, self.new_id)
        self.estimator = Estimator(self.desk.ledger)
        self.guard = Guard()
        self.watchdog = Watchdog(self)
        self.tab = Tab(work, self.new_id())
        self.tabs = [self.tab]
        self.links: dict[tuple[Any, ...], Link] = {}
        self.flights: list[Flight] = []
        self.earlier_tries: list[dict[str, Any]] = []
        self.stopping = False
        self.resumed = False
        """Earlier processes ran part of this try, and what they used is not yet on the tab."""
        self._blind_until = -math.inf
        self._ends = self.clock.elapsed() + time_limit
        self._cleared_up: set[Link] = set()

    def new_id(self) -> str:
        return uuid.uuid4().hex

    def node_tab(self, node: str, budget: Amount | None) -> Tab:
        """A tab for a dbt node that is admitted and charged by itself."""
        self.tabs.append(tab := Tab(replace(self.work, node=node), self.new_id(), budget))
        return tab

    def login(self, rules: Rules, warehouse: str | None, parameters: Mapping[str, Any]) -> Session:
        """A session to be. The client logs in with its warehouse and `login_parameters()`, then sets its id."""
        policy = rules.link.policy
        given = {key.upper(): value for key, value in parameters.items()}
        session = Session(self.work, rules, warehouse, users_timeout(rules.link, given))
        session.want_tag(str(given.get(TAG) or ""))
        session.autocommit = str(given.get("AUTOCOMMIT", True)).lower() == "true"
        session.tag = session.wanted_tag
        if policy.enforced:
            session.warehouse = warehouse or (None if rules.keeps_warehouse else policy.snowflake.warehouse)
            limit = rules.budget if rules.budget and rules.budget.unit == "seconds" else None
            left = self.tab.seconds_left(limit, 1, self.clock.now()) + clearance.ROUNDING
            most = min(left, self.time_left() - 2, session.users_timeout or _DEFAULT_TIMEOUT)
            session.timeout = max(1, int(most))
        self.tab.warehouse = self.tab.warehouse or session.warehouse
        return session

    def execute(self, session: Session, sql: str, send: Send, tab: Tab | None = None, node: str = "") -> None:
        """Send one request, if it may run. Raises DexRefusal if it may not, or was stopped.

        The server's answer, success or error, stays with the client that `send` belongs to.
        """
        tab = tab or self.tab
        try:
            self.watchdog.catch_up(session)
            session.finish_rollback(send, tab.refusal or refusals.stopped())
            verdict, flight = self._admit(session, sql, send, tab, node)
            if flight:
                reply, ran = self._fly(flight, session.as_meant(sql, verdict), send)
            else:
                reply, ran = send(session.as_meant(sql, verdict), True), None
            if session.note(sql, verdict, reply) and reply.query_id:
                tab.query_ids.append(reply.query_id)
            if reply.ok:
                self.guard.created.update(verdict.creates)
            if flight and ran and (stop := self.land(flight, reply.query_id, ok=reply.ok, ran=ran)):
                raise stop
            if reply.ok:
                self.credit_savings(session, verdict)
        except DexRefusal as refusal:
            raise self.refuse(refusal, tab, session, send) from None

    def refuse(
        self, refusal: DexRefusal, tab: Tab, session: Session | None = None, send: Send | None = None
    ) -> DexRefusal:
        """Roll back, and put the refusal on record."""
        if session and send:
            cause, refusal = refusal, refusals.with_progress(refusal, session)
            session.roll_back(send, cause)
        with self.lock:
            if tab.refusal is None or tab.refusal.code != refusal.code:
                self.desk.record(tab, refusal)
            tab.refusal = refusal
        return refusal

    def land(self, flight: Flight, query_id: str, *, ok: bool, ran: Span | None = None) -> DexRefusal | None:
        """Record a request that has ended. By default, it `ran` until now."""
        now = self.clock.now()
        with self.lock, flight.session.cancelling:
            if flight not in self.flights:
                return None
            self.flights.remove(flight)
            if self.stopping:  # dbt's own cancel can come before the watchdog's.
                flight.cancelled = flight.cancelled or refusals.stopped()
            stop = flight.land(ran or (flight.started, now), query_id, ok=ok)
            if not flight.session.rules.link.policy.enforced:
                if flight.limit and flight.tab.seconds_left(flight.limit, 1, now) < 0:
                    overrun = refusals.own_budget_spent(flight.limit, flight.tab.used(now))
                    self.desk.object(flight.tab, overrun, enforced=False)
                return None
            flight.session.owes_rollback |= stop is not None
            if flight.raises:
                self.desk.settle_idle(flight.tab)
            return stop

    def credit_savings(self, session: Session, verdict: Verdict) -> None:
        """After a request that may have suspended or shrunk a warehouse. No later look could prove when that was."""
        for name in filter(
            None, {change.warehouse or session.warehouse for change in verdict.warehouse_changes}
        ):
            try:
                with self.lock:
                    self.desk.observe(self.tab, session.rules.link, name)
            except Exception as error:
                log.warning("The ledger was not told that %s has changed: %s", name, error)

    def stop(self) -> None:
        """Cancel what runs and admit nothing more. It takes no lock, so a signal handler can call it."""
        self.stopping = True

    def rest(self, *tabs: Tab) -> None:
        """Settle every idle window of these tabs, or of all."""
        with self.lock:
            for tab in tabs or self.tabs:
                self.desk.settle_idle(tab)

    def close(self) -> None:
        """Settle everything. An asynchronous query is left to run to its timeout, and charged for that."""
        for flight in list(self.flights):
            if not (flight.query_id and self.watchdog.land_if_finished(flight)):
                self._give_up(flight, cancel=self.stopping or not flight.query_id)
                self.land(flight, flight.query_id, ok=bool(flight.query_id))
        self.rest()
        for link in self.links.values():
            link.control.close()

    def object(self, tab: Tab, refusal: DexRefusal, policy: Policy) -> None:
        """Refuse; or in observe mode, note what would have been refused."""
        with self.lock:
            self.desk.object(tab, refusal, enforced=policy.enforced)

    def take_off(self, flight: Flight) -> None:
        """The caller holds the lock."""
        flight.take_off(self.clock.now())
        self.flights.append(flight)
        self.watchdog.start()

    def end_earlier_tries(self, link: Link, *, or_refuse: bool) -> None:
        if self.work.try_number < 2 or link in self._cleared_up:
            return
        try:
            with self.lock:
                self.earlier_tries = retries.end_earlier_tries(
                    self.work, link, self.desk.ledger(), self.clock
                )
                self._cleared_up.add(link)
        except DexRefusal:
            if or_refuse:
                raise

    def carry_over(self, *, or_refuse: bool) -> None:
        if not self.resumed:
            return
        try:
            with self.lock:
                self.desk.deliver_kept()
                resuming.carry_over(self.tab, self.desk.ledger())
                self.resumed = False
        except DexRefusal:
            if or_refuse:
                raise

    def time_left(self) -> float:
        return self._ends - self.clock.elapsed()

    def _admit(
        self, session: Session, sql: str, send: Send, tab: Tab, node: str
    ) -> tuple[Verdict, Flight | None]:
        policy = session.rules.link.policy
        verdict = Verdict(Cost.BILLED, runs_code=True)
        began = self.clock.elapsed()
        if not policy.enforced and began < self._blind_until:
            return verdict, None
        try:
            try:
                verdict = self.guard.check(session, sql)
            except DexRefusal as refusal:
                self.object(tab, refusal, policy)
            session.refuse_rest_of_transaction(sql, verdict)
            return verdict, admit(self, session, sql, verdict, send, tab, node)
        except Exception as error:
            if policy.enforced:
                raise
            log.warning("Observe mode cannot record this statement: %s", error)
            tab.incomplete.add("not_recorded")
            self._blind_until = began + _SPARED * (self.clock.elapsed() - began)
            return verdict, None

    def _fly(self, flight: Flight, sql: str, send: Send) -> tuple[Reply, Span | None]:
        """The answer, and when the request ran. That is None while it runs on."""
        try:
            reply = send(sql, True)
            if reply.ok and reply.running:
                flight.query_id = reply.query_id
                return reply, None
            return reply, flight.session.rules.link.true_span(
                reply.query_id, (flight.started, self.clock.now())
            )
        except BaseException:
            # The client is gone, or was interrupted; the server knows of neither.
            self._give_up(flight, cancel=True)
            self.land(flight, "", ok=False)
            raise

    def _give_up(self, flight: Flight, *, cancel: bool) -> None:
        flight.cancelled = flight.cancelled or refusals.stopped()
        flight.statement = None
        if not (cancel and flight.session.rules.link.control.cancel(flight.session.id)):
            for window in flight.windows:
                window.unsure = True
