"""A reservation while this process answers for it: when it must stop, and what its outcome adds to its windows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.spans import Span, length
from airflow_dex.core.billing.timeline import CLOCK_SKEW
from airflow_dex.core.billing.warehouse import CACHED_WITHIN
from airflow_dex.core.billing.windows import GRACE, RENEW_EVERY
from airflow_dex.core.estimator import Sample
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.fixes import Fix, Shortage
from airflow_dex.core.gate.life_cycle import Execution, Outcome, Reservation
from airflow_dex.core.gate.open_window import OpenWindow
from airflow_dex.core.gate.session import Session
from airflow_dex.core.gate.timeouts import LAG
from airflow_dex.core.gate.usage import BudgetUsage
from airflow_dex.core.gate.waits import Waits
from airflow_dex.core.ledger.records import Status
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Cost

_SERVER_FIRST = 1.0
"""How long after its timeout a single statement is left for the server to end."""

_SENT_WITHIN = 10.0
"""A statement that started later than this after its admission did not get the time that it was given."""


@dataclass(eq=False)
class Running:
    reservation: Reservation
    session: Session
    usage: BudgetUsage
    windows: list[OpenWindow]
    execution: Execution | None = None
    cancelled_at: float = math.inf
    cancelled_for: DexRefusal | None = None
    """None if it was for its timeout."""
    cancel_again_at: float = 0.0
    poll_at: float = 0.0
    waits: Waits = field(default_factory=Waits)
    _is_alone_until: int = -1
    """No other statement has overlapped it while its usage has started this many."""

    def begin(self) -> None:
        reservation, usage = self.reservation, self.usage
        if not self.windows:
            return
        usage.watch.start(reservation.started)
        self._is_alone_until = usage.watch.started if usage.watch.running == 1 else -1
        usage.estimate += reservation.estimate
        self.windows[0].estimate += reservation.estimate
        for held in self.windows:
            held.watch.start(reservation.started)
            held.running_with_steps += reservation.has_steps
            held.altered |= held.window.warehouse in reservation.raises
            held.incomplete |= reservation.incomplete.get(held.window.warehouse, frozenset())
            usage.incomplete |= held.incomplete

    def must_stop(self, now: float) -> tuple[float, DexRefusal | None]:
        """When it has to be cancelled, as things stand, and why. The reason is given once that time has come."""
        reservation, times = self.reservation, [math.inf]
        if reservation.timeout is None or not self.windows:
            return math.inf, None
        if reservation.cause != "user":
            # A batch gets no grace: each of its statements starts the clock anew.
            times.append(
                reservation.started + reservation.timeout + _SERVER_FIRST * (reservation.statements == 1)
            )
        seconds = now - reservation.started
        if reservation.limit and not self.windows[0].window.is_prepaid:
            # Credits can run out early: on two warehouses at once, or on one that somebody has resized.
            rate = sum(held.snapshot.pricing.rate for held in self.windows)
            times.append(now + self.usage.seconds_left(reservation.limit, rate, now) + 2 * _SERVER_FIRST)
            if times[-1] <= now and times[-1] <= min(times):
                return now, refusals.killed_at_own_budget(reservation.limit, seconds, self.fix(seconds, now))
        for held in self.windows:
            window, decision = held.window, held.decision
            if held.ended_by:
                return now, held.ended_by
            if decision.lease_bound and window.lease_until and window.lease_until < window.deadline - LAG:
                times.append(window.lease_until - LAG)
                if times[-1] <= now and decision.by_holds:
                    return now, refusals.killed_by_holds(decision.lease_bound, seconds)
                if times[-1] <= now:
                    return now, refusals.killed_at_shared_budget(
                        decision.lease_bound, seconds, self.fix(seconds, now)
                    )
            if held.unanswered_since is not None and not window.is_prepaid:
                times.append(held.unanswered_since + GRACE)
                if times[-1] <= now:
                    return now, refusals.grace_ended()
        return min(times), None

    def fix(self, seconds: float, now: float) -> Fix:
        """For a statement stopped after this long. What it needs is unknown, so it is given as much again."""
        windows, more = self.windows, max(seconds, 1.5 * (self.reservation.estimate.seconds or 0) - seconds)
        statuses = {status.budget.name: status for held in windows for status in held.decision.statuses}
        pricing = reduce(or_, (held.window.pricing for held in windows))
        policy, task_key, limit = windows[0].account.policy, self.usage.task_key, self.reservation.limit
        shortage = Shortage(
            policy, task_key, pricing, limit, list(statuses.values()), windows[0].window.is_prepaid
        )
        used = self.usage.used(now).seconds
        return shortage.fix(max(round(used + more), math.ceil(1.5 * used)))

    def mark_cancelled(self, now: float, reason: DexRefusal | None) -> None:
        if self.cancelled_at == math.inf:
            self.cancelled_at, self.cancelled_for = now, reason

    def reached_timeout(self, ran: Span) -> bool:
        timeout, cancelled = self.reservation.timeout, ran[1] > self.cancelled_at - CLOCK_SKEW
        return bool(timeout and (not self.cancelled_for if cancelled else ran[1] - ran[0] > timeout - 0.1))

    def why_it_failed(self, outcome: Outcome, now: float) -> DexRefusal | None:
        """None if the failure is not the gate's doing."""
        assert outcome.ran, "the gate has filled it in"
        stop, seconds = self._stop(outcome.ran, now), outcome.ran[1] - outcome.ran[0]
        if stop and stop.budget == refusals.OWN and self.waits.explain_stop(outcome):
            return refusals.waited_too_long(seconds, outcome.waited)
        return stop

    def _stop(self, ran: Span, now: float) -> DexRefusal | None:
        cancelled = ran[1] > self.cancelled_at - CLOCK_SKEW
        for_time = not self.cancelled_for or self.cancelled_for.budget == refusals.OWN
        if cancelled and for_time and ran[0] > self.reservation.started + _SENT_WITHIN:
            return refusals.sent_late()
        if cancelled and self.cancelled_for:
            return self.cancelled_for
        if self.reached_timeout(ran):
            return self._timeout_refusal(ran[1] - ran[0], now)
        return next((held.interrupted_by for held in self.windows if held.interrupted_by), None)

    def record(self, outcome: Outcome) -> None:
        assert outcome.ran, "the gate has filled it in"
        reservation, usage = self.reservation, self.usage
        if not self.windows:
            return
        ran = outcome.ran if outcome.sent and outcome.parts is None else (0.0, 0.0)
        usage.watch.stop(reservation.started, ran)
        if usage.watch.started == self._is_alone_until:  # Or else another statement may have worked.
            usage.waited += Spend.of(outcome.waited, sum(held.snapshot.pricing.rate for held in self.windows))
        for held in self.windows:
            held.watch.stop(reservation.started, ran)
            held.running_with_steps -= reservation.has_steps
            held.active_at = outcome.ran[1]
            held.may_be_running |= outcome.may_be_running
            held.running_ids = outcome.query_ids if outcome.may_be_running else ()
            held.query_ids += outcome.query_ids
            held.batch_ids += outcome.query_ids[:1] if reservation.has_steps else ()
            if not outcome.ok:
                held.status, held.code = _status(outcome), outcome.stop[0] if outcome.stop else ""
        for part in outcome.parts or ():
            held = next(each for each in self.windows if each.window.place == part.window.place)
            held.add(part)
            usage.watch.done += part.statement_seconds
            usage.incomplete |= held.incomplete
        if outcome.sent and outcome.parts is None:
            self._record_span(outcome, ran)

    def leave(self) -> None:
        """Another process takes over, and counts all of its time."""
        if self.windows:
            self.usage.watch.stop(self.reservation.started, (0.0, 0.0))

    def _record_span(self, outcome: Outcome, ran: Span) -> None:
        reservation, seconds = self.reservation, ran[1] - ran[0]
        quick = seconds < CACHED_WITHIN
        never_ran = not (outcome.compiled or reservation.has_steps)
        light = quick and (never_ran or reservation.cost < Cost.BILLED) and not reservation.raises
        # Of a request with steps on several warehouses, any one may have been skipped.
        surely_ran = outcome.stop or not quick or (outcome.ok and reservation.writes_rows)
        used = len(self.windows) == 1 and reservation.cost and surely_ran
        for held in self.windows:
            if outcome.busy is None:
                held.ended.append((ran[1], math.inf if reservation.has_steps else 1))
                (held.light if light else held.busy).append(ran)
                held.used += [ran] if used else []
                held.repeats += [ran] if reservation.repeats and outcome.ok else []
            else:
                held.busy = list(outcome.busy.get(held.window.warehouse, [ran]))
                # The calls that followed it are statements too, and come after its end.
                held.ended.append((max([ran[1], *(end for _, end in held.busy)]), math.inf))
                held.watch.done = length(held.busy)
                held.incomplete.add("approximate")
        killed = not outcome.ok and _status(outcome) == "killed"
        if reservation.statement and not outcome.may_be_running and (outcome.ok or killed):
            timed_out = killed and reservation.timeout and seconds > reservation.timeout - 0.1
            took = max(seconds, (reservation.timeout or 0) + 0.001) if timed_out else seconds
            self.windows[0].samples.append(
                Sample(reservation.statement, took - outcome.waited, ran[1], killed=killed)
            )

    def _timeout_refusal(self, seconds: float, now: float) -> DexRefusal | None:
        reservation = self.reservation
        if reservation.cause == "execution_timeout":
            return refusals.out_of_time()
        if reservation.cause == "own_budget" and reservation.limit:
            return refusals.killed_at_own_budget(reservation.limit, seconds, self.fix(seconds, now))
        if reservation.cause == "prepaid" and reservation.too_long:
            return DexRefusal("killed_at_budget", reservation.too_long)
        if reservation.cause == "user":
            return None
        decision = min((held.decision for held in self.windows), key=lambda each: each.window.deadline)
        if decision.bound and decision.window.deadline - now < RENEW_EVERY:
            return refusals.killed_at_shared_budget(decision.bound, seconds, self.fix(seconds, now))
        return refusals.timeout_outdated(seconds)


def _status(outcome: Outcome) -> Status:
    if not outcome.stop:
        return "failed"
    return "killed" if outcome.stop[0].startswith("killed") else "stopped"
