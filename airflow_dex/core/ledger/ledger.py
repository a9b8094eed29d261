"""Reserving, renewing and settling. Each call is one transaction, and is safe to repeat."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sqlalchemy import URL, Text, cast, select

from airflow_dex.core.billing.admission import KEPT_AFTER_WORK, SHORTEST, Admission, Decision, WindowRequest
from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import COMMON, Budget, BudgetStatus, TaskKey, dag_key
from airflow_dex.core.billing.spans import Span, clip
from airflow_dex.core.billing.timeline import Timeline
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.billing.windows import Window, WindowUsage
from airflow_dex.core.estimator import Sample, Statement
from airflow_dex.core.ledger import history, schema, zones
from airflow_dex.core.ledger.connections import Login
from airflow_dex.core.ledger.dag_keys import matching, unkeyed
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.open_windows import WHOLE, OpenWindows
from airflow_dex.core.ledger.records import (
    ENDED_BY_OTHERS,
    LATE,
    MIDNIGHT,
    REVIVED,
    Entry,
    Expiry,
    Settlement,
    task_key_of,
)
from airflow_dex.core.ledger.transaction import LedgerTransaction

_FINGERPRINT, _MOST_FINGERPRINTS = 6, 20
"""An entry keeps this many characters of up to this many fingerprints, to tell whether a task's SQL has changed."""


class Ledger:
    """The ledger. Safe to call from many threads. A call that misses the DEADLINE raises `ledger_unreachable`."""

    def __init__(self, url: str | URL, login: Login = dict) -> None:
        self.database = Database(url, login)
        self.versions: Mapping[str, int] = {}
        """By publisher, the version of the policy in force, as of the latest transaction."""

    def reserve(self, request: WindowRequest, snapshot: WarehouseSnapshot) -> Decision:
        """Open a window, if the budgets can cover it."""
        window, now = request.window, request.now
        with self.transaction(now, window.budgets) as transaction:
            self._catch_up(transaction, window.place, snapshot)
            timeline = transaction.timeline(window.place)
            window = replace(
                window,
                may_wake=not timeline.surely_up(snapshot, now + 2 * SHORTEST),
                joined=snapshot.resumed_on if snapshot.up else None,
                joined_others=snapshot.up
                and transaction.is_alone(window)
                and timeline.shows_others(snapshot),
            )
            decision = self._admission_of(transaction, window).admit(replace(request, window=window))
            if not request.enforced:
                decision = replace(decision, window=window.only_recorded(now), lease_bound=None)
            if decision.answer == "granted" or not request.enforced:
                transaction.open(decision.window)
            return _with_lapsed(transaction, decision)

    def renew(self, request: WindowRequest, snapshot: WarehouseSnapshot | None = None) -> Decision:
        """Move a lease on as far as the budgets cover, and the deadline too if the request has a later one."""
        asked, now = request.window, request.now
        with self.transaction(now, asked.budgets, asked.id) as transaction:
            if snapshot:
                transaction.observe(asked.place, snapshot)
            stored = transaction.windows.get(asked.id) or self._revive(transaction, asked)
            if isinstance(stored, Decision):
                return stored
            if stored.being_ended:
                return Decision("ended", stored)
            if stored.is_prepaid:
                return Decision("granted", stored)
            timeline = transaction.timeline(stored.place)
            if snapshot and transaction.is_alone(stored) and timeline.shows_others(snapshot, request.counted):
                transaction.correct(timeline.credit_others(snapshot, request.counted), "kept_up_by_others")
            if stored.pricing.per_query:
                charged = _charged(transaction.entries_of(stored.id) if stored.has_entries else [])
                queries = {"query_seconds": asked.query_seconds - charged.seconds, "queries": asked.queries}
                stored = replace(stored, **queries, renewed=now)  # type: ignore[arg-type]
            if stored.opened < transaction.midnight:
                stored = self._charge_until_midnight(transaction, stored, request.busy)
            window = replace(
                stored,
                opened=max(stored.opened, asked.opened),  # A task moves it on if nothing has run yet.
                task_key=replace(stored.task_key, stamp=asked.task_key.stamp),
                deadline=asked.deadline,
                budgets=asked.budgets,
                pricing=stored.pricing | asked.pricing,
                sessions=tuple(dict.fromkeys([*stored.sessions, *asked.sessions])),
                query_ids=asked.query_ids,
                aborts_detached=stored.aborts_detached and asked.aborts_detached,
            )
            decision = Decision("granted", window.only_recorded(now))
            if request.enforced:
                decision = self._admission_of(transaction, window).renew(window, stored.deadline)
                if window.pricing != stored.pricing | timeline.pricing and (
                    decision.lease_bound and decision.window.held_until(now) < now + SHORTEST
                ):  # The budgets cannot cover the change, so it is not made.
                    window = replace(window, pricing=stored.pricing)
                    decision = self._admission_of(transaction, window).renew(window, stored.deadline)
                decision = _with_lapsed(transaction, decision)
            transaction.open(decision.window)
            return decision

    def let_lapse(self, window: Window, now: float) -> None:
        """Let a lease lapse while its statements run on unwatched. The hold stays until a gate proves their end."""
        with self.transaction(now) as transaction:
            if stored := transaction.windows.get(window.id):
                lapsing = {"lease_until": now, "renewed": now, "query_ids": window.query_ids}
                transaction.open(replace(stored, **lapsing, aborts_detached=False))  # type: ignore[arg-type]

    def announce_end(self, window: Window, now: float) -> None:
        """Record that somebody other than a window's worker is about to cancel its statements."""
        with self.transaction(now) as transaction:
            if stored := transaction.windows.get(window.id):
                transaction.open(replace(stored, being_ended=True))

    def settle(self, settlement: Settlement, now: float) -> tuple[Spend, list[BudgetStatus]]:
        """Charge a window. Returns all that it has been charged, and where its budgets now stand."""
        window, usage = settlement.window, settlement.usage
        with self.transaction(now, window.budgets, window.id) as transaction:
            stored = transaction.windows.get(window.id)
            earlier = transaction.entries_of(window.id) if not stored or stored.has_entries else []
            if stored:
                _keep_set_asides(transaction, window)
            spend = _charged(earlier)
            is_new = window.is_unreserved and not earlier
            if is_new and not (usage.after or transaction.timeline(window.place).latest):
                is_new = False  # The warehouse has never been seen, so nothing can be priced.
            if stored or is_new or (earlier and not _is_settled(earlier)):
                spend += self._charge(
                    transaction, _after_midnight(settlement, earlier), spend, late=not (stored or is_new)
                )
            elif usage.after and not earlier:
                transaction.observe(window.place, usage.after)
        # The transaction has read these budgets already, so the lock need not be held for this.
        return spend, self.statuses_in(transaction, window.budgets)

    def expire(
        self,
        ends: Mapping[str, float],
        now: float,
        reason: Expiry,
        *,
        only_lapsed: bool = False,
        is_recorded: bool = False,
    ) -> Spend:
        """Charge windows that their tasks cannot settle, as if each was busy until its end. `ends` is by window id.

        An end that Snowflake has not recorded counts no later than the window's statements can have run.
        """
        with self.transaction(now) as transaction:
            windows = transaction.windows.whole([each for each in transaction.windows if each in ends])
            charges = (
                transaction.expire(
                    window, min(ends[window.id], math.inf if is_recorded else window.abandoned_until), reason
                )
                for window in windows
                if window.has_lapsed(now) or not only_lapsed
            )
            return sum(charges, Spend())

    def observe(
        self,
        place: str,
        snapshot: WarehouseSnapshot,
        reason: str = "warehouse_changed",
        by: TaskKey | None = None,
    ) -> Spend:
        """Record a snapshot of a warehouse. Return the resulting change in the bill of the run of the task `by`."""
        with self.transaction(snapshot.at) as transaction:
            return self._catch_up(transaction, place, snapshot, reason, by)

    def announce_suspend(self, place: str, now: float) -> float | None:
        """Make admissions on a warehouse hold a resume, and return when its last gated statement ended.

        None if a window is open there, so that it must not be suspended.
        """
        with self.transaction(now) as transaction:
            if transaction.is_in_use(place):
                return None
            timeline = transaction.timeline(place)
            timeline.suspend_announced = now
            return timeline.busy_until

    def record(self, entry: Entry) -> None:
        with self.transaction(entry.recorded_at) as transaction:
            transaction.append(entry)

    def statuses(self, budgets: Sequence[Budget], now: float) -> list[BudgetStatus]:
        with self.database.looking_up() as batch:
            transaction = LedgerTransaction(batch, now, budgets, outlined=self.database.is_current)
        for zone in transaction.new_zones:
            for key, spender, spend in zones.sum_entries(self.database, zone, now)[0]:
                transaction.totals.add([key], spender, spend)
        return self.statuses_in(transaction, budgets)

    def timelines(self, places: Sequence[str]) -> list[Timeline]:
        """Return copies of these warehouses' timelines. Changes to the copies are not saved."""
        with self.database.looking_up() as batch:
            transaction = LedgerTransaction(batch, 0, outlined=self.database.is_current)
            return [transaction.read_timeline(place) for place in places]

    def open_windows(self) -> list[Window]:
        with self.database.looking_up() as batch:
            return list(OpenWindows(batch, batch.read(WHOLE)).values())

    def entries(self, **equal: Any) -> list[dict[str, Any]]:
        """The entries of one window, task or run, oldest first. `reading.find` is for larger searches."""
        query = select(schema.entries).where(*matching(schema.entries, **equal)).order_by(schema.entries.c.id)
        with self.database.looking_up() as batch:
            return [unkeyed(row) for row in batch.connection.execute(query).mappings()]

    def users_of_session(
        self, account: str, session: int, since: float, until: float
    ) -> list[tuple[TaskKey, str]]:
        """The try and the `Window.owner` of each closed window that opened in this span and had this session."""
        c = schema.entries.c
        query = select(schema.entries).where(
            c.account == account,
            c.opened_at.between(since, until),
            cast(c.detail, Text).contains(str(session)),
        )
        with self.database.looking_up() as batch:
            return [
                (task_key_of(row._asdict()), row.detail.get("process", ""))
                for row in batch.connection.execute(query)
                if session in row.detail.get("sessions", ())
            ]

    def history(self, account: str, statement: Statement) -> list[Sample]:
        if not self.database.is_created():  # A first command may price thousands of statements.
            return []
        with self.database.looking_up() as batch:
            return history.of(batch, account, statement)

    @contextmanager
    def transaction(
        self, now: float, budgets: Sequence[Budget] = (), window_id: str = "", *, patient: bool = False
    ) -> Iterator[LedgerTransaction]:
        """One transaction, which no other overlaps. Its first read takes in these budgets and this window."""
        while True:
            with self.database.transaction(patient=patient) as batch:
                transaction = LedgerTransaction(batch, now, budgets, outlined=True, window_id=window_id)
                self.versions = transaction.versions
                if not transaction.new_zones:
                    yield transaction
                    transaction.save()
                    return
            for zone in transaction.new_zones:
                zones.begin_to_use(self.database, zone, now)

    def _catch_up(
        self,
        transaction: LedgerTransaction,
        place: str,
        snapshot: WarehouseSnapshot,
        reason: str = "warehouse_changed",
        by: TaskKey | None = None,
    ) -> Spend:
        """Book what a snapshot shows, and what time has settled: overdue windows, late suspends and refunded tails."""
        corrected = transaction.observe(place, snapshot, reason, by)
        transaction.skip_suspended_time(place, snapshot)
        transaction.expire_overdue()
        transaction.charge_late_suspends(place)
        if not transaction.is_in_use(place):
            transaction.correct(transaction.timeline(place).credit_others(snapshot), "kept_up_by_others")
        return corrected

    def _revive(self, transaction: LedgerTransaction, window: Window) -> Window | Decision:
        """Take back the expiry of a lease whose worker turns out to be alive. A settled window stays closed."""
        earlier = transaction.entries_of(window.id)
        if any(row.kind == "expiry" and row.code in ENDED_BY_OTHERS for row in earlier):
            return Decision("ended", window)
        if window.is_unreserved and not earlier:
            return window
        if window.is_delegated or not earlier or _is_settled(earlier):
            return Decision("settled", window)
        transaction.correct({window.id: transaction.timeline(window.place).withdraw(window.id)}, REVIVED)
        opened = max(row.opened_at for row in earlier if row.kind == "expiry")
        return replace(window, opened=opened, has_entries=True)

    def _charge_until_midnight(
        self, transaction: LedgerTransaction, window: Window, ran: Sequence[Span]
    ) -> Window:
        """Charge a window's time before midnight and open the rest anew, since a window counts in its opening day."""
        midnight, timeline = transaction.midnight, transaction.timeline(window.place)
        if not (busy := tuple(clip(ran, window.opened, min(midnight, window.deadline)))):
            return replace(window, opened=midnight)
        if window.pricing.per_query:
            spend, window = window.cost_of_queries(window.renewed), replace(window, query_seconds=0.0)
        else:
            spend = timeline.settle(window, WindowUsage(busy, used=busy), idle_ends=midnight)
        transaction.close(
            replace(window, deadline=midnight),
            "settlement",
            "unknown",
            spend,
            code=MIDNIGHT,
            detail={"busy": busy},
        )
        joined = timeline.latest.resumed_on if timeline.latest else None
        return replace(window, opened=midnight, may_wake=False, joined=joined, has_entries=True)

    def _charge(
        self, transaction: LedgerTransaction, settlement: Settlement, so_far: Spend, *, late: bool
    ) -> Spend:
        window, usage = settlement.window, settlement.usage
        timeline, alone, spend = transaction.timeline(window.place), transaction.is_alone(window), Spend()
        if usage.after and usage.busy and usage.counted == 0 and settlement.status != "success":
            # It may be dated by its timeout, and the server can be late with that.
            timeline.note_unproved_end(usage.after.at)
        if usage.after:
            corrections = timeline.observe(usage.after, usage.busy, in_use=True)
            if usage.altered:
                raised = {payer: change for payer, change in corrections.items() if change.credits > 0}
                spend = sum((corrections.pop(payer) for payer in raised), spend)
            transaction.correct(corrections, "warehouse_changed")
            if alone and timeline.shows_others(usage.after, usage.counted):
                transaction.correct(timeline.credit_others(usage.after, usage.counted), "kept_up_by_others")
        if window.pricing.per_query:
            spend += Spend.of(usage.query_seconds, window.pricing.rate) - so_far
        else:
            spend += timeline.settle(window, usage, alone=alone)
        transaction.close(
            window,
            "correction" if late else "settlement",
            settlement.status,
            spend,
            code=LATE if late else settlement.code,
            statement_seconds=settlement.statement_seconds,
            estimate=settlement.estimate,
            detail={**settlement.detail, **_for_reports(settlement)},
        )
        transaction.correct(timeline.absorb_disproved({}), "warehouse_changed")
        transaction.charge_late_suspends(window.place)
        history.add(transaction.batch, window.account, settlement.samples)
        return spend

    def _admission_of(self, transaction: LedgerTransaction, window: Window) -> Admission:
        budgets = list(window.budgets)
        current = transaction.timeline(window.place).pricing
        if window.pricing | current != current:
            # Making the warehouse more expensive re-prices every window that is open on it.
            there = transaction.windows.whole([other.id for other in transaction.windows.on(window.place)])
            budgets += [budget for other in there if other.id != window.id for budget in other.budgets]
        return _admission(transaction, budgets, window.id)

    def statuses_in(self, transaction: LedgerTransaction, budgets: Sequence[Budget]) -> list[BudgetStatus]:
        admission = _admission(transaction, budgets)
        return [admission.status(budget) for budget in budgets]


def _admission(transaction: LedgerTransaction, budgets: Sequence[Budget], window_id: str = "") -> Admission:
    others = [other for other in transaction.windows.outlines if other.id != window_id]
    own = next((each for each in transaction.windows.outlines if each.id == window_id), None)
    return Admission(transaction.now, others, transaction.read_timeline, transaction.totals.of(budgets), own)


def _keep_set_asides(transaction: LedgerTransaction, window: Window) -> None:
    """Keep an ending window's set-asides for a while longer, unless they had been freed before it opened."""
    timed = [each for each in window.budgets if each.part != COMMON and each.set_asides[each.part].until]
    for budget, tally in transaction.totals.of(timed).items():
        until, wanted = tally.kept_until[budget.part], transaction.now + KEPT_AFTER_WORK
        if window.opened < until < wanted:
            key = budget.extension_of(budget.set_asides[budget.part])
            transaction.totals.add([key], dag_key(budget.deployment), Spend(wanted - until))


def _with_lapsed(transaction: LedgerTransaction, decision: Decision) -> Decision:
    windows, own, now = transaction.windows, decision.window, transaction.now
    account = f"{own.account}/"
    ids = [
        w.id for w in windows.outlines if w.has_lapsed(now) and w.place.startswith(account) and w.id != own.id
    ]
    return replace(decision, lapsed=tuple(windows.whole(ids))) if ids else decision


def _charged(entries: Sequence[Any]) -> Spend:
    return sum((Spend(row.billed_seconds, row.credits) for row in entries), Spend())


def _is_settled(entries: Sequence[Any]) -> bool:
    return any((row.kind == "settlement" and row.code != MIDNIGHT) or row.code == LATE for row in entries)


def _after_midnight(settlement: Settlement, earlier: Sequence[Any]) -> Settlement:
    """Return the part of a settlement that has not been charged to an earlier day."""
    if not (parts := [row for row in earlier if row.code == MIDNIGHT]):
        return settlement
    since, usage = max(row.detail["busy"][-1][1] for row in parts), settlement.usage
    midnight = max(round(row.opened_at + row.reserved_seconds) for row in parts)
    busy, light, used = (
        tuple(clip(spans, since, math.inf)) for spans in (usage.busy, usage.light, usage.used)
    )
    return replace(
        settlement,
        window=replace(settlement.window, opened=max(midnight, settlement.window.opened), may_wake=False),
        # The old day was charged no tail past midnight, so even a window that was idle since midnight has to leave one.
        usage=replace(usage, busy=busy or ((since, since + 1e-3),), light=light, used=used),
    )


def _for_reports(settlement: Settlement) -> dict[str, object]:
    detail: dict[str, object] = {"busy": settlement.usage.busy}
    if after := settlement.usage.after:
        detail["size"] = after.size
    if models := {sample.statement.node for sample in settlement.samples} - {""}:
        detail["models"] = sorted(models)
    statements = [sample.statement for sample in settlement.samples]
    if 0 < len(shapes := {each.fingerprint[:_FINGERPRINT] for each in statements}) <= _MOST_FINGERPRINTS:
        detail["fingerprints"] = " ".join(sorted(shapes))
    if scanned := sum(each.bytes or 0 for each in statements):
        detail["bytes"] = scanned
    return detail
