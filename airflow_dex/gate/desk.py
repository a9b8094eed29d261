"""Opens, extends and settles a tab's windows in the ledger."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from airflow_dex.billing.admission import Ask
from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.budgets import Budget, Work
from airflow_dex.billing.timeline import Timeline
from airflow_dex.billing.warehouse import MINIMUM, Sighting
from airflow_dex.billing.windows import Usage, Window
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import refusals
from airflow_dex.gate.clock import Clock
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.open_window import OpenWindow
from airflow_dex.gate.tab import Tab
from airflow_dex.ledger.ledger import Ledger
from airflow_dex.ledger.outbox import Outbox
from airflow_dex.ledger.queue import Waiter
from airflow_dex.ledger.records import Entry, Settlement, Status
from airflow_dex.policy.shared import shared_budgets

log = logging.getLogger(__name__)

LAG = 0.5
"""Allowed for a request to reach the server, where its timeout starts."""

MARGIN = 2.0
"""A window is this much longer than its timeout, so that the statements after the first fit in it too."""

LEASE = 60.0
"""In observe mode nothing ends a statement, so its window is this short and the watchdog renews it."""

_ASK_AGAIN = 5.0
_LIKELY_IF_UNKNOWN = 60.0


class Desk:
    """The caller holds the gate's lock."""

    def __init__(
        self, ledger: Callable[[], Ledger], outbox: Outbox, clock: Clock, new_id: Callable[[], str]
    ) -> None:
        self.ledger, self._outbox, self._clock, self._new_id = ledger, outbox, clock, new_id
        self.own_bill = False
        """Whether the task's own budget covers its bill even where a shared one applies."""

    def cover(self, flight: Flight, seconds: float) -> bool:
        """Give the flight a window of up to `seconds` on each of its warehouses. False means: wait."""
        account = flight.session.rules.link.account.name
        keys = [(account, warehouse) for warehouse in flight.warehouses]
        self.settle_idle(flight.tab, keep=keys)
        flight.windows = []
        for key in keys:
            if (window := self._reuse(flight, key, seconds)) is None and key not in flight.tab.windows:
                window = self._reserve(flight, key, seconds)
            if window is None:
                self.settle_idle(flight.tab)
                return False
            flight.windows.append(window)
        return True

    def extend(self, tab: Tab, held: OpenWindow, wanted: Window, sighting: Sighting) -> bool:
        """False if somebody else has settled the window meanwhile."""
        ask = Ask(wanted, self._clock.now())
        decision = self.ledger().extend(ask, sighting, enforce=held.link.policy.enforced)
        if decision is None:
            return False
        if decision.outcome != "granted":
            decision = replace(decision, shortened=decision.outcome == "held")
        held.decision, held.sighting, held.asked_at = decision, sighting, ask.now
        tab.reserved = max(tab.reserved, held.window.deadline - held.window.opened)
        return True

    def settle_idle(self, tab: Tab, keep: list[tuple[str, str]] | None = None) -> None:
        for key, held in list(tab.windows.items()):
            if not held.watch.running and key not in (keep or ()):
                self.settle(tab, key)

    def settle(self, tab: Tab, key: tuple[str, str]) -> None:
        """Never fails: what the ledger cannot take now waits in the outbox."""
        held = tab.windows[key]
        window, after = held.window, None
        try:
            after = held.link.sight(window.warehouse)
        except Exception as error:
            log.warning("Settling without a last look at the warehouse: %s", error)
        settlement = held.settlement(after, tab.id)
        try:
            if held.unsure:
                tab.incomplete.add("left_running")
                spend = self.ledger().abandon([window], window.deadline, self._clock.now(), "left_running")
            else:
                spend, standings = self.ledger().settle(settlement, self._clock.now())
                tab.note(standings)
        except DexRefusal as error:
            log.warning("%s The charge is kept on this host, for the next task to deliver.", error)
            spend = _at_most(settlement, held.sighting)
            tab.incomplete.add("not_yet_in_ledger")
            if not held.unsure:
                self._outbox.keep(settlement)
        del tab.windows[key]
        tab.billed[window.warehouse] += spend
        tab.ran_on[window.warehouse] += held.watch.done
        tab.settled_credits += held.watch.done * held.sighting.terms.rate / 3600

    def deliver_kept(self) -> None:
        self._outbox.deliver(self.ledger(), self._clock.now())

    def record(self, tab: Tab, refusal: DexRefusal, status: Status = "refused") -> None:
        """Note a refusal in the ledger, if it is there to be written to."""
        now, detail = self._clock.now(), {"message": refusal.message}
        entry = Entry("refusal", status, tab.work, now, now, "", tab.warehouse or "", code=refusal.code)
        if refusal.code not in ("ledger_unreachable", "ledger_not_shared"):
            with suppress(DexRefusal):
                self.ledger().record(replace(entry, detail=detail))

    def object(self, tab: Tab, refusal: DexRefusal, *, enforced: bool) -> None:
        """Refuse; or in observe mode, note what would have been refused."""
        if enforced:
            raise refusal
        if refusal.code not in tab.objections:
            log.warning("In enforce mode this would have been refused: %s", refusal)
            tab.objections[refusal.code] = refusal
            self.record(tab, refusal, "success")

    def _reuse(self, flight: Flight, key: tuple[str, str], seconds: float) -> OpenWindow | None:
        """The tab's open window there, if it can serve. If not, it is settled as soon as it is idle."""
        tab = flight.tab
        if (held := tab.windows.get(key)) is None:
            return None
        now, enforced = self._clock.now(), held.link.policy.enforced
        window = held.window
        same_day = now // 86400 == window.opened // 86400
        if held.watch.running or (same_day and not held.may_have_suspended(now) and not held.altered):
            terms = window.terms | flight.raises.get(window.warehouse, window.terms)
            sessions = tuple(dict.fromkeys([*window.sessions, flight.session.id]))
            short = window.deadline - now - LAG < (seconds if enforced else LEASE / 2)
            worth_asking = held.decision.bound is None or now - held.asked_at > _ASK_AGAIN
            is_open = True
            if (short and worth_asking) or (terms, sessions) != (window.terms, window.sessions):
                sighting = held.link.sight(window.warehouse, fresher_than=_ASK_AGAIN)
                # The longer a window has served, the more slack it asks for, so extensions stay few.
                length = seconds + MARGIN + min(30, now - window.opened) if enforced else LEASE
                wanted = replace(
                    window, deadline=now + length, terms=terms | sighting.terms, sessions=sessions
                )
                is_open = self.extend(tab, held, wanted, sighting)
            if is_open and (
                not enforced
                or (held.window.terms | terms == held.window.terms and self._serves(flight, held))
            ):
                return held
        if not held.watch.running:
            self.settle(tab, key)
        elif flight.session.uncommitted or not enforced:
            raise DexRefusal("budget_held", "The task's own statements hold what is left. Retry it.")
        return None

    def _serves(self, flight: Flight, held: OpenWindow) -> bool:
        left = held.window.deadline - self._clock.now() - LAG - flight.session.set_up_took
        if held.window.id in flight.granted or held.decision.bound is None:
            return left >= 1
        could_wait = held.decision.shortened and not flight.session.uncommitted
        return left >= max(1, _least(flight), (flight.estimate.high or 0) if could_wait else 0)

    def _reserve(self, flight: Flight, key: tuple[str, str], seconds: float) -> OpenWindow | None:
        tab, session, link = flight.tab, flight.session, flight.session.rules.link
        policy, ledger = link.policy, self.ledger()
        self.deliver_kept()
        sighting = link.sight(key[1], fresher_than=1.0)
        if not sighting.up and not sighting.terms.tail and flight.verdict.cost:
            self.object(tab, refusals.never_suspends(key[1]), enforced=policy.enforced)

        now = self._clock.now()
        work, budgets = self._budgets(flight, now)
        terms = sighting.terms | flight.raises.get(key[1], sighting.terms)
        window = Window(
            self._new_id(), work, *key, now, now + seconds + MARGIN, terms, budgets, sessions=(session.id,)
        )
        # One more second covers the way to the server, and the timeout's rounding down.
        least = _least(flight) + 1 + session.set_up_took
        likely = min(seconds, flight.estimate.high or _LIKELY_IF_UNKNOWN) if flight.statement else 0
        can_wait = not session.uncommitted
        waiter = flight.waiter = flight.waiter or Waiter(self._new_id(), now)
        try:
            ask = Ask(window, now, least, likely if can_wait else 0)
            decision = ledger.reserve(
                ask, sighting, waiter=waiter if can_wait else None, lease=None if policy.enforced else LEASE
            )
        except BaseException:
            # The window may have been booked all the same. Left alone, it would be charged in full.
            self._outbox.keep(Settlement(window, Usage(), "refused", "ledger_unreachable"))
            raise
        tab.note(decision.standings)
        if decision.outcome != "granted":
            waited = now - waiter.since
            if decision.outcome == "held" and (
                not policy.enforced or (can_wait and waited < policy.budget.max_wait)
            ):
                if policy.enforced:
                    if not waited and decision.bound:
                        log.info("Waiting for other tasks' holds on %s.", decision.bound.budget.name)
                    return None
            else:
                refusal = refusals.denied(decision, flight.estimate, policy, waited if can_wait else None)
                self.object(tab, refusal, enforced=policy.enforced)
        held = tab.windows[key] = OpenWindow(link, decision, sighting, now, active_at=now)
        flight.granted.add(window.id)
        late = self._clock.now() - now
        if policy.enforced and decision.bound is None and late > MARGIN - 2 * LAG:
            # The ledger was slow to answer, which must not come out of the task's time.
            self.extend(tab, held, replace(held.window, deadline=held.window.deadline + 2 * late), sighting)
        tab.reserved = max(tab.reserved, held.window.deadline - now)
        if tab.uptime is None and flight.statement:
            tab.uptime = uptime(sighting, flight.estimate.seconds or 0)
        return held

    def _budgets(self, flight: Flight, now: float) -> tuple[Work, tuple[Budget, ...]]:
        tab, policy = flight.tab, flight.session.rules.link.policy
        work, budgets = tab.work, shared_budgets(policy, tab.work, now)
        if flight.limit and (self.own_bill or not budgets):
            work = replace(work, own_total=f"own:{tab.id}")
            budgets.insert(0, Budget(refusals.OWN, flight.limit, work.own_total))
        if not budgets:
            self.object(tab, refusals.no_budget(policy), enforced=policy.enforced)
        return work, tuple(budgets)


def uptime(sighting: Sighting, statement_seconds: float) -> float:
    """What the tail and the minimum can add to this much statement time."""
    return max(sighting.terms.tail, 0 if sighting.up else MINIMUM - statement_seconds)


def _least(flight: Flight) -> float:
    return 0 if flight.session.rules.ignore_estimate else flight.estimate.low


def _at_most(settlement: Settlement, before: Sighting) -> Spend:
    """The charge if nobody else has paid for any of it."""
    timeline = Timeline()
    for sighting in filter(None, (before, settlement.usage.after)):
        timeline.observe(sighting)
    return timeline.settle(settlement.window, settlement.usage)
