"""Work that has been admitted and has not ended: when it must stop, why it failed, and the watchdog that sees to it."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from operator import or_
from typing import Protocol

from airflow_dex.core.billing.amounts import Amount, show_seconds
from airflow_dex.core.billing.budgets import OWN, BudgetStatus
from airflow_dex.core.billing.spans import Span
from airflow_dex.core.billing.warehouse import CLOCK_SKEW
from airflow_dex.core.billing.windows import GRACE, LEASE, RENEW_EVERY
from airflow_dex.core.clock import Call, Clock
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.core.gate.mode import LIFTED
from airflow_dex.core.gate.session import Session
from airflow_dex.core.gate.tries import Tries
from airflow_dex.core.gate.window import Jobs, OpenWindow
from airflow_dex.core.gate.work import CANCEL_TAKES, LAG, MARGIN, Execution, Outcome, Reservation
from airflow_dex.exceptions import DexRefusal

log = logging.getLogger(__name__)

_SERVER_FIRST = 1.0
"""How long after its timeout a single statement is left for the server to end."""

_TIMEOUT_SLACK = 3.25
"""With 1%, how far below the own budget a timeout may be: it is rounded down, and kept from the statement before."""

_FIRST_LOOK, _LAST_LOOK = 5.0, 0.7
"""When the watchdog looks for a wait: this long after the start, and this long before the timeout."""

_LOOKS, _SOONEST = 10, 0.4
"""Under a short timeout it looks sooner and more often."""

_LEAST_WAIT, _LEAST_SHARE = 0.5, 0.05
"""A shorter wait does not explain a stop."""


class Watchdog:
    """Starts each job when it is due, in a thread of its own. So no renewal or cancel waits for another's network."""

    def __init__(self, clock: Clock, *, has_thread: bool) -> None:
        """Without a thread, the caller has to `tick`. A triggerer has too many tasks for a thread each."""
        self._clock, self._has_thread = clock, has_thread
        self._bell, self._lock = clock.new_bell(), clock.new_lock()
        self._watched: dict[Callable[[], Jobs], None] = {}
        self._under_way: set[Callable[[], object]] = set()
        self._is_started = False

    def watch(self, *lists: Callable[[], Jobs]) -> None:
        """Do the jobs that each function lists, until it lists none. The thread ends when nothing is watched."""
        with self._lock:
            self._watched |= dict.fromkeys(lists)
            if self._has_thread and not self._is_started:
                self._clock.spawn(self._tick_until_idle, "dex-watchdog")
                self._is_started = True
        self.wake()

    def wake(self) -> None:
        """Have the jobs' times looked at again. It takes no lock, so a signal handler can call it."""
        if self._is_started:
            self._bell.ring()

    def tick(self) -> float:
        """Start the jobs that are due, and return the seconds until the next is. It waits for no network."""
        due = math.inf
        with self._lock:
            under_way = set(self._under_way)  # First, or a job that ends meanwhile would still look due.
            listed = {jobs: list(jobs()) for jobs in self._watched}
            self._watched = dict.fromkeys(jobs for jobs, found in listed.items() if found)
            for job, at in chain.from_iterable(listed.values()):
                if job not in under_way and at <= self._clock.now():
                    under_way.add(job)
                    self._under_way.add(job)
                    Call(self._clock, partial(self._run, job))
                elif job not in under_way:
                    due = min(due, at - self._clock.now())
        return min(due, LAG) if under_way and not self._has_thread else due

    def _run(self, job: Callable[[], object]) -> None:
        try:
            job()
        except Exception:
            log.exception("The watchdog will try again.")
            self._clock.sleep(1)
        finally:
            self._under_way.discard(job)
            self.wake()

    def _tick_until_idle(self) -> None:
        while True:
            try:
                with self._lock:
                    pause = self.tick()
                    if not self._watched:
                        self._is_started = False
                        return
            except Exception:
                log.exception("The watchdog will try again.")
                pause = 1.0
            self._bell.wait(pause + 0.001)


class Waits:
    """A statement's time on another session's lock, or in a warehouse's queue.

    No free call says how long a statement waited for locks, so the watchdog looks while it runs.
    """

    def __init__(self, reservation: Reservation) -> None:
        self._started, timeout = reservation.started, reservation.timeout or 0
        self._is_needed = bool(timeout and reservation.limit and reservation.statement)
        writes = reservation.statement and (reservation.has_steps or reservation.statement.writes)
        self._may_lock = reservation.alters or bool(timeout and (writes or reservation.writes_rows))
        self._last = self._started + (timeout or math.inf) - _LAST_LOOK
        self._every = min(RENEW_EVERY, max(_SOONEST, (timeout or math.inf) / _LOOKS))
        self._asked_at, self._seen_at = 0.0, self._started
        self._for_locks = self._unseen = 0.0
        self._is_waiting = self._saw_queue = False

    @property
    def next_look(self) -> float:
        if not (self._is_needed or self._may_lock) or self._asked_at >= self._last:
            return math.inf
        following = (
            self._asked_at + self._every if self._asked_at else self._started + min(_FIRST_LOOK, self._every)
        )
        return min(self._last, following) if self._may_lock else self._last

    def look(self, execution: Execution, windows: Sequence[OpenWindow], now: float) -> set[int]:
        """Return the sessions whose locks the statement is waiting for."""
        self._asked_at = now
        try:
            blockers = execution.blockers() if self._may_lock else None
        except Exception as error:
            log.info("Cannot tell whether the statement is waiting: %s", error)
            return set()
        is_waiting = blockers is not None
        self._for_locks, self._unseen = self._until(now, is_waiting)
        self._is_waiting, self._seen_at = is_waiting, now
        if self.next_look == math.inf:
            snapshots = (held.account.glance(held.window.warehouse, fresher_than=0.2) for held in windows)
            self._saw_queue = any(snapshot and snapshot.queued for snapshot in snapshots)
        return blockers or set()

    def added_to(self, outcome: Outcome) -> Outcome:
        """Add the seconds that the work waited, and those in which it may have waited unseen."""
        assert outcome.ran, "the gate has filled it in"
        seconds, (for_locks, unseen) = outcome.ran[1] - outcome.ran[0], self._until(outcome.ran[1], False)
        waited = min(seconds, for_locks + (outcome.queued or 0))
        return replace(outcome, waited=waited, unproved=min(seconds - waited, max(outcome.unproved, unseen)))

    def explanation(self, outcome: Outcome) -> DexRefusal | None:
        """A retryable stop, if waiting may be why the work reached its own budget."""
        assert outcome.ran, "the gate has filled it in"
        seconds = outcome.ran[1] - outcome.ran[0]
        enough = max(_LEAST_WAIT, _LEAST_SHARE * seconds)
        # Where Snowflake does not say how long the work queued, a queue on its warehouse has to do.
        if outcome.waited >= enough or (outcome.queued is None and self._saw_queue):
            return refusals.waited_too_long(seconds, outcome.waited)
        return (
            refusals.waited_too_long(seconds, None)
            if self._until(outcome.ran[1], False)[1] >= enough
            else None
        )

    def _until(self, at: float, is_waiting: bool) -> tuple[float, float]:
        """The seconds on locks up to a look at this time, and those that no look covers."""
        gap = max(0.0, at - self._seen_at)
        # When a wait began or ended is unknown, and the task gets the benefit of that.
        if self._is_waiting or is_waiting:
            return self._for_locks + gap, self._unseen
        was_missed = gap > 2 * self._every + MARGIN or (self._seen_at == self._started and at >= self._last)
        return self._for_locks, self._unseen + (gap if self._may_lock and was_missed else 0)


class Task(Protocol):
    """What running work needs of the gate's task."""

    watchdog: Watchdog
    tries: Tries
    stopping: bool

    def finish_if_ended(self, running: Running) -> bool: ...


class Running:
    """A reservation that this process answers for. Another process gets its own from `Gate.take_over`."""

    def __init__(
        self,
        reservation: Reservation,
        session: Session,
        holder: BudgetHolder,
        windows: list[OpenWindow],
        task: Task,
    ) -> None:
        self.reservation, self.session, self.holder, self.windows = reservation, session, holder, windows
        self._task, self._watchdog, self._clock = task, task.watchdog, holder.ledger.clock
        self._execution: Execution | None = None
        self._waits, self._lock = Waits(reservation), self._clock.new_lock()
        self._cancelling = self._clock.new_lock()
        """Held while the watchdog's cancel is on its way, which must not meet a resent statement."""
        self._resent_after = 0.0
        self._cancelled_at = self._cancel_answered_at = math.inf
        self._cancelled_for: DexRefusal | None = None
        """None if the cancel was for the timeout."""
        self._cancel_again_at = self._polled_at = 0.0
        self.has_ended = False

    # The steps of `Gate.run`, for callers that cannot wait

    @property
    def is_unattended(self) -> bool:
        return bool(self._execution and self._execution.unattended)

    @property
    def is_overdue(self) -> bool:
        return self._cancelled_at < math.inf or self._reached_timeout(
            (self.reservation.started, self._clock.now())
        )

    @property
    def cancelled_for(self) -> DexRefusal | None:
        """The stop for which the work was cancelled. None if there was none, or only the work's timeout."""
        return self._cancelled_for

    @property
    def is_at_risk(self) -> bool:
        """True if a budget or the ledger's silence may soon have the work cancelled."""
        now = self._clock.now()
        return any(held.decision.lease_bound or held.unanswered_for(now) > LEASE for held in self.windows)

    def start(self, execution: Execution) -> Outcome | None:
        """Send the work. None if it runs on."""
        self._execution = execution
        if self.windows:
            self._watchdog.watch(self._jobs, self.holder.jobs)
        elif self.reservation.alters:
            self._watchdog.watch(self._jobs)
        if outcome := execution.start(self._note_resend):
            return self._conclude(outcome)
        for held in self.windows:
            held.note_running(execution.query_ids)
        # An earlier cancel had nothing to end.
        self._cancel_answered_at, self._cancel_again_at = math.inf, 0.0
        self._watchdog.wake()
        return None

    def poll(self) -> Outcome | None:
        assert self._execution, "it has been started"
        self._polled_at, outcome = self._clock.now(), self._execution.poll()
        # Delegated work may take a last step after its cancel.
        deadlines = (window.deadline for window in self.reservation.windows if window.is_delegated)
        patience = min(self._cancel_answered_at + self._execution.ends_within, self._cancelled_at + LEASE)
        if not outcome and self._polled_at > max([patience, *deadlines]):
            outcome = self.left_running()
        return outcome and self._conclude(outcome)

    def pause(self) -> float:
        """Seconds until the next poll."""
        assert self._execution, "it has been started"
        now = self._clock.now()
        stop_at = min(self._stop_time(now)[0], self._cancelled_at)
        return min(self._execution.pause(), stop_at + 0.2 - now if stop_at > now else 0.5)

    def interrupt(self) -> Outcome:
        """End the work because its task is ending. It is cancelled, unless its execution is to be left running."""
        execution, patience = self._execution, self._clock.now()
        if not execution:
            return Outcome(ok=False, sent=False)
        self._mark_cancelled(patience, refusals.stopped())
        if execution.cancel_on_stop:
            patience += execution.ends_within
            self._cancel()
        while not (outcome := execution.poll()) and self._clock.now() < patience:
            self._clock.sleep(0.2)
        return self._conclude(outcome or self.left_running())

    def left_running(self) -> Outcome:
        query_ids = self._execution.query_ids if self._execution else ()
        unproved = self._clock.now() - self.reservation.started
        return Outcome(False, None, query_ids, "It was left running.", may_be_running=True, unproved=unproved)

    def end(self, outcome: Outcome | None) -> bool:
        """Add the outcome to the holder and its windows, or with None, hand those over. False if that was done."""
        with self._lock:
            if self.has_ended:
                return False
            if outcome and outcome.stop and (self.reservation.timeout or self.session.is_timed):
                self.session.require_rollback()
            if outcome and self.windows:
                self.holder.end(self.reservation, self.windows, self._dated(outcome))
            elif self.windows:
                self.holder.hand_over(self.reservation, self.windows)
            self.has_ended = True
            return True

    # What the watchdog does

    def _jobs(self) -> Jobs:
        if (execution := self._execution) and not self.has_ended:
            if self.windows:
                stop_at = self._stop_time(self._clock.now())[0] if self._cancelled_at == math.inf else 0.0
                yield self._cancel_if_due, max(stop_at, self._cancel_again_at)
            yield self._look_for_wait, self._waits.next_look
            if execution.unattended:
                yield self._finish_if_ended, self._polled_at + execution.pause()

    def _finish_if_ended(self) -> None:
        self._task.finish_if_ended(self)

    def _look_for_wait(self) -> None:
        assert self._execution, "it has been started"
        blockers = self._waits.look(self._execution, self.windows, self._clock.now())
        self._task.tries.end_abandoned(self.session.rules.account, blockers)

    def _cancel_if_due(self) -> None:
        with self._cancelling:
            stop_at, reason = self._stop_time(now := self._clock.now())
            if stop_at <= now and self._cancelled_at == math.inf:
                cause, mode = reason(), self.windows[0].account.mode
                # A lease is cancelled LAG before its end, so that much time can go on Airflow's answer.
                if not (cause and cause.code in LIFTED and mode.is_lifted(deadline=LAG)):
                    self._mark_cancelled(now, cause)
            if self._cancelled_at <= now and not self.has_ended:
                self._cancel()

    def _cancel(self) -> None:
        """Sent again and again, since a cancel can be lost, overtake its statement, or fall within a batch."""
        assert self._execution, "it has been started"
        now, longest = self._clock.now(), 5.0 if self.reservation.is_delegated else 1.0
        self._cancel_again_at = now + min(longest, max(0.1, (now - self._cancelled_at) / 2))
        try:
            self._execution.cancel()
            self._cancel_answered_at = min(self._cancel_answered_at, self._clock.now())
        except Exception as error:
            log.warning("The statement could not be cancelled: %s", error)

    def _mark_cancelled(self, now: float, reason: DexRefusal | None) -> None:
        with self._lock:
            if self._cancelled_at == math.inf:
                self._cancelled_for, self._cancelled_at = reason, now

    def _note_resend(self) -> None:
        """The server's timeout may only start now, so the watchdog's does too, as far as the budgets cover.

        The first copy may be running, so the server's timeout must bound the whole request. And no other statement
        may have spent the budget meanwhile.
        """
        reservation, clock = self.reservation, self._clock
        if not reservation.timeout or reservation.has_steps or not self.holder.has_only(reservation):
            return
        for held, before in zip(self.windows, reservation.snapshots, strict=True):
            if held.unanswered_for(clock.now()) <= LAG:
                opened = held.asleep_until(before) or held.window.opened
                deadline = clock.now() + reservation.timeout + MARGIN
                held.renew(replace(held.window, opened=opened, deadline=deadline))
        with self._cancelling:
            self._resent_after = clock.now() - reservation.started
            if self._cancelled_at < math.inf and self._stop_time(clock.now())[0] > clock.now():
                # The driver paused for longer than the timeout. The cancels so far had nothing to end.
                self._cancelled_at, self._cancel_answered_at, self._cancelled_for = math.inf, math.inf, None
        self._watchdog.wake()

    def _stop_time(self, now: float) -> tuple[float, Callable[[], DexRefusal | None]]:
        """When the work has to be cancelled, as things stand, and what gives the reason. None is for its timeout."""
        reservation, seconds = self.reservation, now - self.reservation.started
        if not self.windows or (reservation.timeout is None and not self.session.is_timed):
            return math.inf, lambda: None
        if self._task.stopping and self._execution and self._execution.cancel_on_stop:
            return now, refusals.stopped
        if reservation.timeout is None:
            return math.inf, lambda: None
        stops: list[tuple[float, Callable[[], DexRefusal | None]]] = [(math.inf, lambda: None)]
        if reservation.cause != "user":
            timeout_at = reservation.started + reservation.timeout
            deadline = min(held.window.deadline for held in self.windows)
            if reservation.cause != "execution_timeout":
                timeout_at = max(timeout_at, min(timeout_at + self._resent_after, deadline - LAG))
            # A batch gets no grace: each of its statements starts the clock anew.
            stops.append((timeout_at + (_SERVER_FIRST if reservation.statements == 1 else 0), lambda: None))
        if not self.windows[0].account.mode.caps:  # The timeout has been sent, and stands.
            return min(stops, key=lambda stop: stop[0])
        if (limit := reservation.limit) and not self.windows[0].window.is_delegated:
            # Credits can run out early: on two warehouses at once, or on one that somebody has resized.
            left = self.holder.seconds_left(limit, self.holder.spend_rate or self._rate) + self._resent_after
            stops.append((now + left + 2 * _SERVER_FIRST, partial(self._at_own_budget, limit, seconds)))
        for held in self.windows:
            if held.ended_by:
                return now, refusals.window_closed
            decision, unanswered_since = held.decision, held.unanswered_since
            if decision.lease_bound:
                cut_by = self._by_holds if decision.by_holds else self._at_shared_budget
                stops.append((held.lease_ends, partial(cut_by, decision.lease_bound, seconds)))
            if unanswered_since is not None and not held.window.is_prepaid:
                stops.append((unanswered_since + GRACE, refusals.grace_ended))
        return min(stops, key=lambda stop: stop[0])

    # Why it failed

    def _conclude(self, outcome: Outcome) -> Outcome:
        """Add when the work ran, and why it failed if that was the gate's doing."""
        outcome = self._waits.added_to(self._dated(outcome))
        assert outcome.ran, "it has just been dated"
        if outcome.ok or outcome.stop or not outcome.sent:
            return outcome
        ran, now = outcome.ran, self._clock.now()
        if self._task.stopping and ran[1] > now - CANCEL_TAKES - CLOCK_SKEW and self.windows:
            # dbt's own cancel can come before the watchdog's.
            self._mark_cancelled(ran[1], refusals.stopped())
        at_deadline = self.reservation.cause == "shared_budget" and self._reached_timeout(ran)
        by_others = outcome.cancelled and self._cancelled_at == math.inf
        for held in (held for held in self.windows if not held.window.is_delegated):
            # Has the budget more room by now? Has somebody else ended the window?
            in_doubt = at_deadline or held.window.has_lapsed(now)
            if by_others or (in_doubt and held.unanswered_for(now) <= LAG):
                held.renew(replace(held.window, deadline=now + MARGIN + LEASE))
        if isinstance(self._cancelled_for, _AtOwnBudget) or self._reached_timeout(ran):
            self.holder.confirm_quick_statements()
        with self._lock:
            stop = None if self.has_ended else self._why_stopped(outcome, ran)
        return replace(outcome, stop=stop.args if stop else None)

    def _why_stopped(self, outcome: Outcome, ran: Span) -> DexRefusal | None:
        """The stop that explains a failure, if the gate caused it. A stop is final only if Snowflake spent the time."""
        if ran[1] > self._cancelled_at - CLOCK_SKEW and self._cancelled_for:
            stop: DexRefusal | None = self._cancelled_for
        elif self._reached_timeout(ran):
            stop = self._at_timeout(ran[1] - ran[0])
        elif outcome.cancelled and self.session.has_stray_cancel:
            return refusals.stray_cancel()
        else:
            return next((held.interrupted_by for held in self.windows if held.interrupted_by), None)
        if not stop or stop.retryable:
            return stop
        if stop.budget == OWN and (waited := self._waits.explanation(outcome)):
            return waited
        if isinstance(stop, _AtOwnBudget):
            is_spent = self._has_spent(stop.limit, outcome, ran)
            return stop if is_spent else refusals.time_not_proved(stop.limit, stop.fix)
        # A window holds from its opening, so a late start may be all that the shared budget was short of.
        since = min([self.reservation.started, *(w.window.opened for w in self.windows if w.has_run_nothing)])
        is_late = ran[0] - since > MARGIN + (ran[1] - ran[0]) / 100
        return refusals.sent_late() if is_late and self.reservation.cause != "prepaid" else stop

    def _has_spent(self, limit: Amount, outcome: Outcome, ran: Span) -> bool:
        """Whether Snowflake has surely spent the own budget, but for the rounding of a timeout that ran out."""
        used = self.holder.surely_used(self._clock.now(), outcome)
        left, timeout = self.holder.seconds_left(limit, self._rate, used), self.reservation.timeout or 0
        had_its_timeout = ran[1] - ran[0] - outcome.unproved > timeout - LAG
        return left <= (_TIMEOUT_SLACK + timeout / 100 if had_its_timeout else LAG)

    def _reached_timeout(self, ran: Span) -> bool:
        timeout, cancelled = self.reservation.timeout, ran[1] > self._cancelled_at - CLOCK_SKEW
        return bool(timeout and (not self._cancelled_for if cancelled else ran[1] - ran[0] > timeout - 0.1))

    def _at_timeout(self, seconds: float) -> DexRefusal | None:
        reservation = self.reservation
        if reservation.cause == "execution_timeout":
            return refusals.out_of_time()
        if reservation.cause == "own_budget" and reservation.limit:
            return self._at_own_budget(reservation.limit, seconds)
        if reservation.cause == "prepaid" and reservation.too_long:
            return DexRefusal(
                "killed_at_budget", reservation.too_long.replace("{seconds}", show_seconds(seconds))
            )
        if reservation.cause == "user":
            return None
        held = min(self.windows, key=lambda each: each.window.deadline)
        has_no_room = held.window.deadline - self._clock.now() < RENEW_EVERY and held.unanswered_since is None
        if held.decision.bound and has_no_room:
            return self._at_shared_budget(held.decision.bound, seconds)
        return refusals.timeout_outdated(seconds, self.fix(seconds))

    def _at_own_budget(self, limit: Amount, seconds: float) -> DexRefusal:
        return _AtOwnBudget(limit, seconds, self.fix(seconds))

    def _by_holds(self, status: BudgetStatus, seconds: float) -> DexRefusal:
        return refusals.killed_by_holds(status, seconds, has_other_windows=len(self.windows) > 1)

    def _at_shared_budget(self, status: BudgetStatus, seconds: float) -> DexRefusal:
        return refusals.killed_at_shared_budget(status, seconds, self.fix(seconds))

    def fix(self, seconds: float) -> refusals.Fix:
        """The fix for work that was stopped after this long. What it needs is unknown, so it is given as much again."""
        windows, more = self.windows, max(seconds, 1.5 * (self.reservation.estimate.seconds or 0) - seconds)
        statuses = {status.budget.name: status for held in windows for status in held.decision.statuses}
        shortage = refusals.Shortage(
            windows[0].account.policy,
            self.holder.task_key,
            reduce(or_, (held.window.pricing for held in windows)),
            self.reservation.limit,
            list(statuses.values()),
            windows[0].window.is_prepaid,
        )
        used = self.holder.used(self._clock.now()).seconds
        return shortage.fix(max(round(used + more), math.ceil(1.5 * used)))

    @property
    def _rate(self) -> float:
        return sum(held.snapshot.pricing.rate for held in self.windows)

    def _dated(self, outcome: Outcome) -> Outcome:
        return outcome if outcome.ran else replace(outcome, ran=(self.reservation.started, self._clock.now()))


class _AtOwnBudget(DexRefusal):
    """A stop at the own budget's statement time, as against one at the bill that the own budget may also pay."""

    def __init__(self, limit: Amount, seconds: float, fix: refusals.Fix) -> None:
        super().__init__(*refusals.killed_at_own_budget(limit, seconds, fix).args)
        self.limit, self.fix = limit, fix
