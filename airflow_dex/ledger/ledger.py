"""Reserving and settling. Each call is one transaction, and is safe to repeat."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy import URL

from airflow_dex.billing.admission import SHORTEST, Ask, Books, Decision
from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.budgets import Budget, Standing
from airflow_dex.billing.warehouse import Sighting
from airflow_dex.billing.windows import Window
from airflow_dex.ledger import history
from airflow_dex.ledger.batch import Batch
from airflow_dex.ledger.book import Book
from airflow_dex.ledger.database import Database
from airflow_dex.ledger.queue import Queue, Waiter
from airflow_dex.ledger.records import Entry, Settlement

_LATE = "late_settlement"


class Ledger:
    def __init__(self, url: str | URL) -> None:
        self.database = Database(url)

    def reserve(
        self, ask: Ask, sighting: Sighting, *, waiter: Waiter | None = None, lease: float | None = None
    ) -> Decision:
        """Open a window, as long as the budgets can cover.

        A `waiter` takes its turn behind those who have waited longer. With a `lease`, nothing is
        enforced: the window opens for that long whatever the decision.
        """
        with self.book(ask.now, ask.window.budgets) as book:
            window = ask.window
            self._catch_up(book, window.place, sighting)
            timeline = book.timeline(window.place)
            window = replace(
                window,
                may_wake=not timeline.surely_up(sighting, ask.now + 2 * SHORTEST),
                joined=sighting.resumed_on if sighting.up else None,
                joined_others=sighting.up and book.is_alone(window) and timeline.shows_others(sighting),
            )
            decision = self._decide(book, replace(ask, window=window))
            if lease:
                decision = replace(decision, window=replace(window, deadline=ask.now + lease))
            elif waiter:
                decision = _take_turn(book.queue, waiter, decision)
            if lease or decision.outcome == "granted":
                book.open(decision.window)
            return decision

    def extend(self, ask: Ask, sighting: Sighting, *, enforce: bool = True) -> Decision | None:
        """Move an open window's deadline on, as far as the budgets cover. None if it is no longer open."""
        with self.book(ask.now, ask.window.budgets) as book:
            if (stored := book.windows.get(ask.window.id)) is None:
                return None
            book.observe(stored.place, sighting)
            decision = self._decide(book, ask) if enforce else Decision("granted", ask.window, ())
            if decision.outcome == "granted":
                # A statement may be running against the old deadline, so it never moves back.
                window = replace(decision.window, deadline=max(decision.window.deadline, stored.deadline))
            else:
                window = replace(stored, sessions=ask.window.sessions)
            book.open(window)
            return replace(decision, window=window)

    def settle(self, settlement: Settlement, now: float) -> tuple[Spend, list[Standing]]:
        """Charge a window. Returns all that it has been charged, and where its budgets now stand."""
        window, usage = settlement.window, settlement.usage
        with self.book(now, window.budgets) as book:
            is_open = window.id in book.windows
            earlier = [] if is_open else book.entries_of(window.id)
            spend = sum((Spend(row.billed_seconds, row.credits) for row in earlier), Spend())
            settled = any(row.kind == "settlement" or row.code == _LATE for row in earlier)
            if is_open or (earlier and not settled):
                spend += self._charge(book, settlement, late=not is_open)
            elif usage.after and not earlier:
                book.observe(window.place, usage.after)
        # The book has read these budgets already, so the lock need not be held for this.
        return spend, self._standings(book, window.budgets)

    def abandon(self, windows: Sequence[Window], until: float, now: float, reason: str) -> Spend:
        """Charge windows in full, up to `until` at the latest, without waiting for them to expire."""
        with self.book(now) as book:
            still_open = [book.windows[w.id] for w in windows if w.id in book.windows]
            return sum((book.expire(w, min(w.deadline, until), reason) for w in still_open), Spend())

    def observe(self, place: str, sighting: Sighting) -> None:
        with self.book(sighting.at) as book:
            self._catch_up(book, place, sighting)

    def record(self, entry: Entry) -> None:
        with self.book(entry.recorded_at) as book:
            book.append(entry)

    def standings(self, budgets: Sequence[Budget], now: float) -> list[Standing]:
        with self.database.reading() as connection:
            return self._standings(Book(Batch(connection), now, budgets), budgets)

    def open_windows(self) -> list[Window]:
        with self.database.reading() as connection:
            return list(Book(Batch(connection), 0).windows.values())

    @contextmanager
    def book(self, now: float, budgets: Sequence[Budget] = ()) -> Iterator[Book]:
        """One transaction, which no other overlaps."""
        with self.database.transaction() as batch:
            book = Book(batch, now, budgets)
            yield book
            book.save()

    def _catch_up(self, book: Book, place: str, sighting: Sighting) -> None:
        book.observe(place, sighting)
        for window in [w for w in book.windows.values() if w.deadline < book.now]:
            book.expire(window, window.deadline, "deadline_passed")
        book.charge_late_suspends(place)

    def _charge(self, book: Book, settlement: Settlement, *, late: bool) -> Spend:
        window, usage = settlement.window, settlement.usage
        timeline, spend = book.timeline(window.place), Spend()
        if usage.after:
            corrections = timeline.observe(usage.after, usage.busy)
            if usage.altered:
                dearer = {payer: change for payer, change in corrections.items() if change.credits > 0}
                spend = sum((corrections.pop(payer) for payer in dearer), spend)
            book.correct(corrections, "warehouse_changed")
        spend += timeline.settle(window, usage, alone=book.is_alone(window))
        book.close(
            window,
            "correction" if late else "settlement",
            settlement.status,
            spend,
            code=_LATE if late else settlement.code,
            statement_seconds=settlement.statement_seconds,
            estimate=settlement.estimate,
            detail={**settlement.detail, **_for_reports(settlement)},
        )
        book.charge_late_suspends(window.place)
        history.add(book.batch, window.account, settlement.samples)
        return spend

    def _decide(self, book: Book, ask: Ask) -> Decision:
        window = ask.window
        budgets = list(window.budgets)
        current = book.timeline(window.place).terms
        if window.terms | current != current:
            # Making the warehouse dearer re-prices every window that is open on it.
            budgets += [
                b for other in book.windows.values() if other.place == window.place for b in other.budgets
            ]
        return self._books(book, budgets, window.place).decide(ask)

    def _standings(self, book: Book, budgets: Sequence[Budget]) -> list[Standing]:
        books = self._books(book, budgets)
        return [books.standing(budget) for budget in budgets]

    def _books(self, book: Book, budgets: Sequence[Budget], *places: str) -> Books:
        windows = list(book.windows.values())
        timelines = {place: book.timeline(place) for place in {*places, *(w.place for w in windows)}}
        return Books(windows, timelines, *book.totals.of(budgets))


def _for_reports(settlement: Settlement) -> dict[str, object]:
    detail: dict[str, object] = {"busy": settlement.usage.busy}
    if after := settlement.usage.after:
        detail["size"] = after.size
    if models := {sample.statement.node for sample in settlement.samples} - {""}:
        detail["models"] = sorted(models)
    return detail


def _take_turn(queue: Queue, waiter: Waiter, decision: Decision) -> Decision:
    if decision.outcome == "granted" and (wanted := queue.ahead(waiter, decision.window.budgets)):
        standing = next(s for s in decision.standings if s.budget.key == wanted.key)
        decision = replace(decision, outcome="held", bound=standing)
    if decision.outcome == "held" and decision.bound:
        queue.wait_for(waiter, decision.bound.budget)
    else:
        queue.leave(waiter)
    return decision
