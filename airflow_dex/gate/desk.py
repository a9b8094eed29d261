"""The gate's counter at the ledger: it extends and settles a tab's windows, and records refusals."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from airflow_dex.billing.admission import Ask
from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.timeline import Timeline
from airflow_dex.billing.warehouse import Sighting
from airflow_dex.billing.windows import Window
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.clock import Clock
from airflow_dex.gate.link import Link
from airflow_dex.gate.open_window import OpenWindow
from airflow_dex.gate.tab import Tab
from airflow_dex.ledger.book import Book
from airflow_dex.ledger.ledger import Ledger
from airflow_dex.ledger.outbox import Outbox
from airflow_dex.ledger.records import Entry, Settlement, Status

log = logging.getLogger(__name__)


class Desk:
    """The caller holds the gate's lock."""

    def __init__(
        self, ledger: Callable[[], Ledger], outbox: Outbox, clock: Clock, new_id: Callable[[], str]
    ) -> None:
        self.ledger, self.outbox, self.clock, self.new_id = ledger, outbox, clock, new_id
        self.own_bill = False
        """Whether the task's own budget covers its bill even where a shared one applies."""
        self.before_reserving: Callable[[Link, str], None] = lambda link, warehouse: None

    def extend(self, tab: Tab, held: OpenWindow, wanted: Window, sighting: Sighting) -> bool:
        """False if somebody else has settled the window meanwhile."""
        ask = Ask(wanted, self.clock.now())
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
        settlement = held.settlement(after, tab.id, self.clock.error)
        try:
            if held.unsure:
                tab.incomplete.add("left_running")
                spend = self.ledger().abandon([window], window.deadline, self.clock.now(), "left_running")
            else:
                spend, standings = self.ledger().settle(settlement, self.clock.now())
                tab.note(standings)
        except DexRefusal as error:
            log.warning("%s The charge is kept on this host, for the next task to deliver.", error)
            spend = _at_most(settlement, held.sighting)
            tab.incomplete.add("not_yet_in_ledger")
            if not held.unsure:
                self.outbox.keep(settlement)
        self.outbox.release(window.id)
        del tab.windows[key]
        tab.billed[window.warehouse] += spend
        tab.ran_on[window.warehouse] += held.watch.done
        tab.settled_credits += held.watch.done * held.sighting.terms.rate / 3600

    def observe(self, tab: Tab, link: Link, warehouse: str) -> None:
        """Tell the ledger how the warehouse looks now."""
        sighting = link.sight(warehouse)
        with self.ledger().book(self.clock.now()) as book:
            observe(book, tab, link, warehouse, sighting, "warehouse_changed" if sighting.up else "suspended")

    def deliver_kept(self) -> None:
        self.outbox.deliver(self.ledger(), self.clock.now())

    def record(self, tab: Tab, refusal: DexRefusal, status: Status = "refused") -> None:
        """Note a refusal in the ledger, if it is there to be written to."""
        now, detail = self.clock.now(), {"message": refusal.message, "budget": refusal.budget}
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


def observe(book: Book, tab: Tab, link: Link, warehouse: str, sighting: Sighting, reason: str) -> None:
    """Correct the charges. This run's refunds are credited to this task, so that task totals equal the run total."""
    corrections = book.timeline(f"{link.account.name}/{warehouse}").observe(sighting)
    book.correct(corrections, reason)
    for window_id, change in corrections.items():
        for payer in book.entries_of(window_id)[:1]:
            if (payer.dag_id, payer.run_id) == (tab.work.dag_id, tab.work.run_id):
                tab.billed[warehouse] += change
    tab.warehouse = tab.warehouse or warehouse


def _at_most(settlement: Settlement, before: Sighting) -> Spend:
    """The charge if nobody else has paid for any of it."""
    timeline = Timeline()
    for sighting in filter(None, (before, settlement.usage.after)):
        timeline.observe(sighting)
    return timeline.settle(settlement.window, settlement.usage)
