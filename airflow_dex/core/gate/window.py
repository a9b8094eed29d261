"""A window that this process holds, from its opening to its settlement. It serves many statements in a row."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from airflow_dex.core.billing.admission import SHORTEST, Decision, WindowRequest
from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import OWN, BudgetStatus, period_of
from airflow_dex.core.billing.spans import Span, length, union
from airflow_dex.core.billing.stopwatch import Stopwatch
from airflow_dex.core.billing.timeline import Timeline
from airflow_dex.core.billing.uptime import Uptime
from airflow_dex.core.billing.warehouse import (
    CACHED_WITHIN,
    COUNT_LAG,
    DETACHED_ABORT,
    MINIMUM,
    WarehouseSnapshot,
)
from airflow_dex.core.billing.windows import GRACE, RENEW_EVERY, Window, WindowUsage
from airflow_dex.core.estimator import Estimate, Sample
from airflow_dex.core.gate import abandoned, refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.work import CANCEL_TAKES, LAG, Outcome, Reservation
from airflow_dex.core.ledger.client import LedgerClient
from airflow_dex.core.ledger.records import Settlement, Status
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Cost

log = logging.getLogger(__name__)

Jobs = Iterator[tuple[Callable[[], object], float]]
"""What the watchdog is to do, each with the time at which it is due."""

MAX_IDS = 1000
"""Query ids kept in an entry or an XCom. Its sessions find the rest."""

_MAX_SAMPLES = 50
_MAX_IDLE = 30.0
_RETRY_EVERY = 5.0

_LOOK_AHEAD = 1.0
"""The warehouse is looked at this long before a renewal, which does not wait for the answer."""

_LOOK_EVERY_CLUSTERED = 2.0
_REPORTED = ("pricing", "clusters", "up", "resumed_on")


class Activity:
    """What has run in one window so far. The window's lock guards it."""

    def __init__(self, warehouse: str) -> None:
        self._warehouse, self.watch = warehouse, Stopwatch()
        self.busy: list[Span] = []
        self.used: list[Span] = []
        """The part of `busy` that surely ran on the warehouse."""
        self.altered = False
        self.incomplete: set[str] = set()
        self._light: list[Span] = []
        self._repeats: set[Span] = set()
        """The spans of `busy` that reuse would probably have saved."""
        self._ended: list[tuple[float, float]] = []
        """When each request ended, and as how many statements SHOW may count it."""
        self._running_with_steps, self._estimate = 0, Estimate()
        self._status: tuple[Status, str] = "success", ""
        self._samples: list[Sample] = []
        self._query_ids: list[str] = []
        self._batch_ids: list[str] = []

    def begin(self, reservation: Reservation) -> None:
        self.watch.start(reservation.started)
        self._running_with_steps += reservation.has_steps
        self.altered |= self._warehouse in reservation.raises
        self.incomplete |= reservation.incomplete.get(self._warehouse, frozenset())
        if self._is_first_of(reservation):
            self._estimate += reservation.estimate

    def end(self, reservation: Reservation, outcome: Outcome, ran: Span | None) -> None:
        """`ran` is None for work that was not sent, or that had a gate of its own."""
        self.watch.stop(reservation.started, ran or (0.0, 0.0))
        self._running_with_steps -= reservation.has_steps
        self._query_ids += outcome.query_ids
        self._batch_ids += outcome.query_ids[:1] if reservation.has_steps else ()
        if not outcome.ok:
            self._status = _status(outcome), outcome.stop[0] if outcome.stop else ""
        for part in outcome.parts or ():
            if part.window.warehouse == self._warehouse:
                self._add_part(part)
        if ran:
            self._add_span(reservation, outcome, ran)
        if ran and self._is_first_of(reservation):
            self._add_sample(reservation, outcome, ran)

    def busy_so_far(self, now: float) -> tuple[Span, ...]:
        return _joined([*self.busy, *self.watch.under_way(now)])

    def counted_at(self, at: float) -> int | None:
        """As how many statements a SHOW at that time may count this window's. None if that cannot be told."""
        ended = sum(count for end, count in self._ended if end + COUNT_LAG > at)
        return None if self._running_with_steps or math.isinf(ended) else int(ended) + self.watch.running

    def settlement(
        self, window: Window, after: WarehouseSnapshot | None, clock_error: float, detail: dict[str, Any]
    ) -> Settlement:
        pricing, incomplete = window.pricing, sorted(self.incomplete)
        detail = {
            "query_ids": self._query_ids[:MAX_IDS],
            "tail": pricing.tail,
            "rate": pricing.rate,
            **detail,
        }
        if pricing.per_query:  # `reconcile` finds its charge by these alone.
            detail |= {"query_ids": self._query_ids, "batch_ids": self._batch_ids}
        if "approximate" in incomplete:
            detail["approximate"] = True
        elif pricing.never_suspends:
            incomplete.append("no_auto_suspend")
        if incomplete:
            detail["incomplete"] = incomplete
        if self._repeats:
            detail["without_repeats"] = _joined([span for span in self.busy if span not in self._repeats])
        usage = WindowUsage(
            _joined(self.busy),
            _joined(self._light),
            after,
            self.altered,
            _joined(self.used),
            self.counted_at(after.at if after else -math.inf),
            clock_error,
            max(self.watch.summed, self.watch.done),
        )
        latest = {sample.statement.exact: sample for sample in self._samples}
        samples = tuple(sorted(latest.values(), key=lambda s: s.seconds)[-_MAX_SAMPLES:])
        return Settlement(window, usage, *self._status, self.watch.done, self._estimate, samples, detail)

    def _is_first_of(self, reservation: Reservation) -> bool:
        """A request on several warehouses has its estimate and its sample in the first one's entry."""
        return reservation.windows[0].warehouse == self._warehouse

    def _add_span(self, reservation: Reservation, outcome: Outcome, ran: Span) -> None:
        if outcome.busy is not None:
            self.busy = list(outcome.busy.get(self._warehouse, [ran]))
            # The calls that followed the work are statements too, and come after its end.
            self._ended.append((max([ran[1], *(end for _, end in self.busy)]), math.inf))
            self.watch.add(length(self.busy) - self.watch.done)
            self.incomplete.add("approximate")
            return
        quick = ran[1] - ran[0] - outcome.unproved < CACHED_WITHIN
        never_ran = not (outcome.compiled or reservation.has_steps)
        is_light = ran[1] - ran[0] < CACHED_WITHIN and (never_ran or reservation.cost < Cost.BILLED)
        (self._light if is_light and not reservation.raises else self.busy).append(ran)
        self._ended.append((ran[1], math.inf if reservation.has_steps else 1))
        # Of a request with steps on several warehouses, any one may have been skipped.
        surely_ran = outcome.stop or not quick or (outcome.ok and reservation.writes_rows)
        if len(reservation.windows) == 1 and reservation.cost and surely_ran:
            self.used.append(ran)
        if reservation.repeats and outcome.ok:
            self._repeats.add(ran)

    def _add_sample(self, reservation: Reservation, outcome: Outcome, ran: Span) -> None:
        seconds, timeout = ran[1] - ran[0], reservation.timeout
        killed = not outcome.ok and _status(outcome) == "killed"
        if killed and timeout and seconds > timeout - 0.1:
            seconds = max(seconds, timeout + 0.001)
        if reservation.statement and not outcome.may_be_running and (outcome.ok or killed):
            self._samples.append(
                Sample(reservation.statement, seconds - outcome.waited, ran[1], killed=killed)
            )

    def _add_part(self, part: Settlement) -> None:
        """Add what another gate recorded of work within this window."""
        self.busy += part.usage.busy
        self._light += part.usage.light
        self.used += part.usage.used
        self._ended += [(end, math.inf) for _, end in (*part.usage.busy, *part.usage.light)]
        self.watch.add(part.statement_seconds, part.usage.query_seconds)
        self._batch_ids += part.detail.get("batch_ids", ())
        self._samples += part.samples
        self._query_ids += part.detail.get("query_ids", ())
        self.incomplete |= set(part.detail.get("incomplete", ())) - {"no_auto_suspend"}
        if part.status != "success":
            self._status = part.status, part.code


class OpenWindow:
    """A window with its lease. Its lock is never held across a call to Snowflake or the ledger."""

    def __init__(
        self,
        ledger: LedgerClient,
        account: AccountContext,
        decision: Decision,
        snapshot: WarehouseSnapshot,
        asked_at: float,
    ) -> None:
        self._ledger, self.account, self._clock = ledger, account, ledger.clock
        self.decision, self.snapshot = decision, snapshot
        """The ledger's latest decision, and the latest look at the warehouse."""
        self.asked_at = asked_at
        """When the ledger was last asked about the window, whether or not it answered."""
        self.unanswered_since = asked_at if decision.window.is_unreserved else None
        self.ended_by: DexRefusal | None = None
        """Set if somebody else has closed the window, so that its statements must stop."""
        self.interrupted_by: DexRefusal | None = None
        """If a statement fails now, this is probably why."""
        self.may_be_running = False
        """True if a statement may still be running in the window, unwatched."""
        self._activity, self._lock = Activity(decision.window.warehouse), self._clock.new_lock()
        self._first_seen, self._was_seen_up = snapshot, False
        self._running_ids: tuple[str, ...] = ()
        self._uptime: Uptime | None = None
        """For delegated work, whose statements are not seen, when the warehouse may have been busy."""
        self._active_at, self._looked_at = asked_at, 0.0
        self._reported = None if decision.window.is_unreserved else snapshot
        self._reprieve_until = 0.0
        self._is_renewal_due = self._has_lapsed_neighbours = False

    @property
    def window(self) -> Window:
        return self.decision.window

    @property
    def key(self) -> tuple[str, str]:
        return self.window.account, self.window.warehouse

    # Its statements

    @property
    def running(self) -> int:
        return self._activity.watch.running

    @property
    def has_run_nothing(self) -> bool:
        return not self._activity.busy and self._activity.watch.started <= 1

    def begin(self, reservation: Reservation) -> None:
        with self._lock:
            self._activity.begin(reservation)
            self._uptime = Uptime(reservation.started, self.snapshot) if reservation.is_delegated else None

    def note_running(self, query_ids: tuple[str, ...]) -> None:
        """Remember the queries that would run on if this process died, if they are all that runs here."""
        self._running_ids = query_ids if self.running == 1 else ()

    def end(self, reservation: Reservation, outcome: Outcome, ran: Span | None) -> set[str]:
        """Record a statement's end. Returns the kinds of spend that the window does not cover."""
        assert outcome.ran, "the gate has filled it in"
        with self._lock:
            self._active_at = max(self._active_at, outcome.ran[1])
            self.may_be_running |= outcome.may_be_running
            self._running_ids = outcome.query_ids if outcome.may_be_running else ()
            self._activity.end(reservation, outcome, ran)
            return set(self._activity.incomplete)

    def statement_time(self, now: float) -> Spend:
        with self._lock:
            watch, pricing = self._activity.watch, self.snapshot.pricing
            charged = watch.read_summed(now) if pricing.per_query else watch.read(now)
            return Spend(watch.read(now), charged * pricing.rate / 3600)

    def is_stale(self, now: float) -> bool:
        """True if the next statement needs a new window: it is another day, or the warehouse may have changed."""
        with self._lock:
            activity, tail = self._activity, self.snapshot.pricing.tail
            if self.running:
                return False
            if activity.altered or now >= self._midnight_after(self.window.opened):
                return True
            # After a suspend, the next statement would owe a minimum that this window does not hold.
            if self.snapshot.pricing.per_query:
                return False
            if not activity.busy:
                return now > self.window.opened + SHORTEST
            last_use = activity.busy[-1][1]
            if tail < MINIMUM:  # Answers from the cache may not have kept the warehouse up.
                last_use = activity.used[-1][1] if activity.used else activity.busy[0][1]
            return tail > 0 and now > last_use + max(tail - SHORTEST, tail / 2)

    # Its lease

    @property
    def renew_at(self) -> float:
        if self.unanswered_since is not None:
            return self.asked_at + _RETRY_EVERY
        # A lease that a budget has cut short may get longer when others settle.
        lease = (
            self.window.held_until(self.asked_at) - self.asked_at if self.decision.lease_bound else math.inf
        )
        lease = min(lease, self.lease_ends + LAG - self.asked_at)
        return min(self.asked_at + max(0.5, min(RENEW_EVERY, lease / 2)), self._midnight_after(self.asked_at))

    @property
    def lease_ends(self) -> float:
        """When statements must be cancelled because a budget has cut the lease short. Infinite if none has."""
        window = self.window
        if self.decision.lease_bound and window.lease_until and window.lease_until < window.deadline - LAG:
            return max(window.lease_until - window.stops_within - LAG, self._reprieve_until)
        return math.inf

    def unanswered_for(self, now: float) -> float:
        return now - (self.unanswered_since or now)

    def asleep_until(self, before: WarehouseSnapshot) -> float | None:
        """Until when the warehouse has surely not woken for this window. It looks only if a budget is tight."""
        if before.up or not (self.decision.bound and self.has_run_nothing):
            return None
        asked, seen = self._clock.now(), self.account.glance(self.window.warehouse)
        return asked if seen and not seen.up and seen.proves_idle(before) else None

    def jobs(self) -> Jobs:
        """While statements run, each of these goes on in a thread of its own, and none waits for another."""
        if self.ended_by or (self.window.is_delegated and self._clock.now() > self.window.deadline):
            return
        renew_at, looked_at = self.renew_at, max(self.snapshot.at, self._looked_at)
        yield self.renew, 0.0 if self._is_renewal_due and self.unanswered_since is None else renew_at
        look_at = max(renew_at - _LOOK_AHEAD, looked_at + 2 * _LOOK_AHEAD)
        if self.window.pricing.clusters > 1:
            look_at = looked_at + _LOOK_EVERY_CLUSTERED
        yield self._look, look_at
        if self._has_lapsed_neighbours:
            yield self._end_lapsed_neighbours, 0.0

    def renew(self, wanted: Window | None = None) -> bool:
        """Move the lease on, with the last snapshot that has come. False if the ledger did not answer."""
        request, snapshot = self._renewal(wanted)
        try:
            decision = self._ledger.get().renew(request, snapshot)
        except DexRefusal as error:
            if self.unanswered_since == request.now:
                log.warning("%s Running statements go on for up to %d minutes.", error, GRACE / 60)
            return False
        with self._lock:
            self.unanswered_since, self._reported = None, snapshot or self._reported
            if decision.answer != "granted":
                self.ended_by = refusals.window_closed()
                self.interrupted_by = self.ended_by if decision.answer == "ended" else self.interrupted_by
            elif decision.window.renewed >= self.window.renewed:
                if decision.lease_bound and decision.lapsed and not self._has_lapsed_neighbours:
                    # Ending those may give the time back. Meanwhile, briefly, the lease that was granted stands.
                    granted = (self.window.lease_until or 0) - self.window.stops_within - LAG
                    self._reprieve_until = min(granted, self._clock.now() + CANCEL_TAKES)
                    self._has_lapsed_neighbours = True
                self.decision = decision
        return True

    def _renewal(self, wanted: Window | None) -> tuple[WindowRequest, WarehouseSnapshot | None]:
        """What to ask the ledger, and the snapshot if the ledger has not had it."""
        shared = self.account.shared_budgets(self.window.task_key, self._clock.now())
        with self._lock:
            now, activity, snapshot = self._clock.now(), self._activity, self.snapshot
            if self.window.aborts_detached and now - self.asked_at > DETACHED_ABORT:
                self.interrupted_by = refusals.paused_too_long()
            self.asked_at, self._is_renewal_due = now, False
            self.unanswered_since = self.unanswered_since or now
            window = wanted or self.window
            window = replace(
                window,
                task_key=self.account.stamped(window.task_key),
                budgets=(*(budget for budget in window.budgets if budget.name == OWN), *shared),
                pricing=window.pricing | snapshot.pricing,
                query_ids=self._ids_to_look_up,
            )
            if window.pricing.per_query:
                queries = wanted.queries if wanted else max(1, self.running)
                window = replace(window, query_seconds=activity.watch.read_summed(now), queries=queries)
            busy, counted = activity.busy_so_far(now), activity.counted_at(snapshot.at)
            if self._uptime:
                busy, counted = tuple(self._uptime.busy(now)), None
                if not (
                    busy or snapshot.up
                ):  # Nothing has run, so the time that has passed need not be held.
                    window = replace(window, opened=max(window.opened, snapshot.at))
            request = WindowRequest(window, now, enforced=self.account.mode.caps, busy=busy, counted=counted)
            return request, None if snapshot is self._reported else snapshot

    def _look(self) -> None:
        self._looked_at = self._clock.now()
        if snapshot := self.account.glance(self.window.warehouse):
            with self._lock:
                self._is_renewal_due |= any(
                    getattr(snapshot, k) != getattr(self.snapshot, k) for k in _REPORTED
                )
                self.snapshot = snapshot
                self._was_seen_up |= snapshot.up
                if self._uptime:
                    self._uptime.see(snapshot)

    @property
    def _ids_to_look_up(self) -> tuple[str, ...]:
        """The queries whose end is the end of the window's work. Delegated work outlasts the query that starts it."""
        return () if self._uptime else self._running_ids

    def _end_lapsed_neighbours(self) -> None:
        try:
            if abandoned.end_lapsed(self.decision, self.account, self._ledger.get()):
                self.renew()
        finally:
            self._has_lapsed_neighbours, self._reprieve_until = False, 0.0

    def _midnight_after(self, at: float) -> float:
        """The next midnight in UTC, or in the zone of one of the window's budgets."""
        return min(period_of("day", at, zone)[1] for zone in {"", *(b.zone for b in self.window.budgets)})

    # Its settlement

    @property
    def settle_at(self) -> float:
        """An idle window is settled while SHOW can still tell whether the warehouse was woken, and by whom."""
        tail = self.snapshot.pricing.tail
        patience = min(_MAX_IDLE, max(2.0, tail / 2)) if tail else _MAX_IDLE
        return min(self._active_at + patience, self.window.held_until(self._active_at) - 1)

    def settle(self, detail: dict[str, Any]) -> tuple[Spend, list[BudgetStatus] | None]:
        """Charge the idle window. The statuses are None if the ledger has yet to be told."""
        if self.may_be_running:
            return self._leave_running(), []
        after = self.account.glance(self.window.warehouse)
        with self._lock:
            window, detail = replace(self.window, pricing=self.snapshot.pricing), {**detail}
            detail["conn_id"] = self.account.conn_id
            settlement = self._activity.settlement(window, after, self._clock.error, detail)
        stayed_down = after and not (after.up or self._was_seen_up) and after.proves_idle(self._first_seen)
        if stayed_down:  # Whatever was stopped, it never reached the warehouse.
            settlement = replace(settlement, usage=replace(settlement.usage, used=()))
        return self._ledger.settle(settlement) or (_charge_if_alone(settlement, self.snapshot), None)

    def _leave_running(self) -> Spend:
        """A prepaid window is charged in full. A lease is charged later, by a gate that proves its end."""
        window, now = replace(self.window, query_ids=self._ids_to_look_up), self._clock.now()
        with suppress(DexRefusal):  # Then it lapses or expires by itself.
            if window.is_prepaid or (window.is_delegated and now > window.deadline):
                return self._ledger.get().expire({window.id: window.deadline}, now, "left_running")
            self._ledger.get().let_lapse(window, now)
        return Spend()


def _status(outcome: Outcome) -> Status:
    if not outcome.stop:
        return "failed"
    return "killed" if outcome.stop[0].startswith("killed") else "stopped"


def _joined(spans: list[Span]) -> tuple[Span, ...]:
    """A thousand statements in a row are one stretch of time."""
    gap = 0.25
    return tuple((start, end - gap) for start, end in union((start, end + gap) for start, end in spans))


def _charge_if_alone(settlement: Settlement, before: WarehouseSnapshot) -> Spend:
    """The charge if nobody else has paid for any of the window."""
    if settlement.window.pricing.per_query:
        return Spend.of(settlement.usage.query_seconds, settlement.window.pricing.rate)
    timeline = Timeline()
    for snapshot in filter(None, (before, settlement.usage.after)):
        timeline.observe(snapshot)
    return timeline.settle(settlement.window, settlement.usage)
