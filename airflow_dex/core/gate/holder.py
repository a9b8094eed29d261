"""A budget holder: a task's try, or a dbt node that is charged by itself. It owns its windows and what it has used."""

from __future__ import annotations

import logging
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

from airflow_dex.core.billing.amounts import Amount, Spend, show_seconds
from airflow_dex.core.billing.budgets import OWN, BudgetStatus, TaskKey
from airflow_dex.core.billing.stopwatch import Stopwatch
from airflow_dex.core.clock import Call
from airflow_dex.core.estimator import Estimate
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.refusals import when
from airflow_dex.core.gate.window import Jobs, OpenWindow
from airflow_dex.core.gate.work import Outcome, Reservation
from airflow_dex.core.ledger.client import LedgerClient
from airflow_dex.core.ledger.records import Entry, Status
from airflow_dex.exceptions import DexRefusal

log = logging.getLogger(__name__)

_LOOKUPS_AT_ONCE = 16

NOT_SET_UP = ("no_budget", "no_warehouse")
"""True of every task until the policy is written, so the ledger is spared these warnings. `replay` says each once."""


class TableAge(NamedTuple):
    """Of a model with a `fresh_for`."""

    built_at: float
    seconds: float
    due_at: float

    def __str__(self) -> str:
        age = show_seconds(round(self.seconds))
        if self.due_at <= self.built_at + self.seconds:
            return f"{age} old, and due in the next scheduled run"
        return f"{age} old, and next built in the first scheduled run from {when(self.due_at)}"


@dataclass(frozen=True)
class Decided:
    """What reuse decided about one build."""

    name: str
    why_built: str
    """Why the build was sent. Empty if it was reused."""
    requests: int
    saved_seconds: float = 0.0
    saved_credits: float = 0.0
    age: TableAge | None = None


class _Quick(NamedTuple):
    """A statement that was counted from its sending to its answer, with no look at Snowflake's record."""

    account: AccountContext
    query_id: str
    seconds: float
    rate: float
    share: float
    """The part of the statement's time that no other statement covers, roughly."""


class BudgetHolder:
    """The user of one budget: a task or a dbt node. Its sets and dicts are only replaced, so any thread may read them.

    `admitting` is held while one of its windows opens or is settled, and so across calls to Snowflake and the ledger.
    No other holder needs that lock, and neither does a renewal, a cancel or the end of a statement.
    """

    def __init__(
        self,
        ledger: LedgerClient,
        task_key: TaskKey,
        holder_id: str = "",
        *,
        budget: Amount | None = None,
        shown_by: str | None = None,
    ) -> None:
        """`budget` is a node's own, and takes the place of the task's."""
        self.ledger, self._clock = ledger, ledger.clock
        self.task_key, self.id, self.budget = task_key, holder_id or ledger.clock.new_id(), budget
        self.shown_by = shown_by
        """Under WATCHER, the consumer that shows the holder's figures, or "" for the producer. Otherwise None."""
        self.admitting, self._lock = self._clock.new_lock(), self._clock.new_lock()
        self.windows: Mapping[tuple[str, str], OpenWindow] = {}
        """By account and warehouse."""
        self.limit: Amount | None = None
        """The budget that the holder's latest statement ran under."""
        self.warehouse: str | None = None
        self.billed: Mapping[str, Spend] = {}
        self.ran_on: Mapping[str, float] = {}
        self.statuses: Mapping[str, BudgetStatus] = {}
        self.estimate = Estimate()
        self.uptime: float | None = None
        """What the minimum and the tail were expected to add, when its first window opened."""
        self.refusal: DexRefusal | None = None
        self.warnings: Mapping[str, DexRefusal] = {}
        """What observe mode let through, by code."""
        self.incomplete: frozenset[str] = frozenset()
        self.advice: frozenset[str] = frozenset()
        """What failed nothing, but needs a person."""
        self.query_ids: list[str] = []
        self.decided: list[Decided] = []
        self.suspended: list[str] = []
        self._watch, self._settled_credits, self._reserved = Stopwatch(), 0.0, 0.0
        self._waited = self._unproved = Spend()
        self._alone: tuple[str, int] | None = None
        """The reservation that started with nothing else running, and how many had started by then."""
        self._quick: list[_Quick] = []
        self.unconfirmed_seconds, self._is_done = 0.0, False

    # Its own budget

    @property
    def has_run(self) -> bool:
        return bool(self._watch.done)

    @property
    def reserved(self) -> float:
        """The length of the holder's longest window."""
        return max([self._reserved, *(w.window.deadline - w.window.opened for w in self.windows.values())])

    @property
    def spend_rate(self) -> float:
        """The credits an hour that its statements are using just now."""
        pricings = [(held.snapshot.pricing, held.running) for held in self.windows.values()]
        return sum(each.rate * (running if each.per_query else min(1, running)) for each, running in pricings)

    def statement_seconds(self, now: float) -> float:
        with self._lock:
            return self._watch.read(now)

    def used(self, now: float) -> Spend:
        """The holder's statement time, less locks, queues and the network. Statements that overlap count once."""
        with self._lock:
            running = sum(held.statement_time(now).credits for held in self.windows.values())
            return Spend(self._watch.read(now), self._settled_credits + running) - self._waited

    def surely_used(self, now: float, ending: Outcome | None = None) -> Spend:
        """The part of `used` that Snowflake is known to have spent, with a statement that is `ending`.

        A statement that has not been answered may still be on its way.
        """
        spans, unproved = ([ending.ran], ending.unproved) if ending and ending.ran else ([], 0.0)
        with self._lock:
            unproved += self._watch.read(now) - self._watch.read_ended(*spans)
            return self.used(now) - self._unproved - Spend.of(unproved, self.spend_rate)

    def confirm_quick_statements(self) -> None:
        """Look up the statements that were too quick to ask about, and give back what went on the network."""
        with self._lock:
            quick, self._quick, self.unconfirmed_seconds = self._quick, [], 0.0
        is_answering = True
        for start in range(0, len(quick), _LOOKUPS_AT_ONCE):
            some = quick[start : start + _LOOKUPS_AT_ONCE]
            calls = [Call(self._clock, partial(q.account.query, q.query_id)) for q in some if is_answering]
            states = [call.result(math.inf) for call in calls]  # Each has its own deadline.
            is_answering = any(states)
            for each, state in zip_longest(some, states):
                ran = state.span[1] - state.span[0] if state and state.span else 0.0
                not_run = Spend.of(max(0.0, each.seconds - ran) * each.share, each.rate)
                with self._lock:
                    if state and state.span and each.share == 1:
                        self._waited += not_run
                    else:
                        self._unproved += not_run

    def seconds_left(self, limit: Amount | None, rate: float, used: Spend | None = None) -> float:
        """How long the holder's statements may still run, at this many credits an hour."""
        if limit is None:
            return math.inf
        spent = limit.measure(self.used(self._clock.now()) if used is None else used)
        return (limit.value - spent) / limit.measure(Spend.of(1, rate))

    def add_used(self, used: Spend) -> None:
        """Count statement time that another process has measured."""
        with self._lock:
            self._watch.add(used.seconds)
            self._settled_credits += used.credits

    def carry_over(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """Add what the try's earlier processes settled: a rescheduled sensor or a resumed deferral has one budget."""
        if self.billed or self.windows or self.has_run:
            return
        for entry in (entry for entry in entries if entry["detail"].get("tab") == self.id):
            seconds = entry["statement_seconds"]
            self.add_used(Spend.of(seconds, entry["detail"]["rate"]))
            self.note_charge(entry["warehouse"], Spend(entry["billed_seconds"], entry["credits"]), seconds)
            self.note_queries(*entry["detail"]["query_ids"])

    # Its statements and windows

    def add_window(self, held: OpenWindow, uptime: float | None) -> None:
        with self._lock:
            self.windows = {**self.windows, held.key: held}
            self.uptime = uptime if self.uptime is None else self.uptime

    def begin(self, reservation: Reservation, windows: Sequence[OpenWindow]) -> None:
        """Start a statement's time. The caller holds `admitting`, so the windows are not settled meanwhile."""
        with self._lock:
            self._watch.start(reservation.started)
            self._alone = (reservation.id, self._watch.started) if self._watch.running == 1 else None
            self._is_done = False
            self.estimate += reservation.estimate
            for held in windows:
                held.begin(reservation)
            self.note_incomplete(*(kind for kinds in reservation.incomplete.values() for kind in kinds))

    def has_only(self, reservation: Reservation) -> bool:
        """Whether no other statement has overlapped this one."""
        return self._alone == (reservation.id, self._watch.started)

    def end(self, reservation: Reservation, windows: Sequence[OpenWindow], outcome: Outcome) -> None:
        ran = outcome.ran if outcome.sent and outcome.parts is None else None
        rate = sum(held.snapshot.pricing.rate for held in windows)
        with self._lock:
            self._watch.stop(reservation.started, ran or (0.0, 0.0))
            self._watch.add(sum(part.statement_seconds for part in outcome.parts or ()))
            # Beside another statement, which may have worked, a wait is only possibly the holder's.
            was_alone = self.has_only(reservation)
            self._waited += Spend.of(outcome.waited if was_alone else 0, rate)
            self._unproved += Spend.of(outcome.unproved + (0 if was_alone else outcome.waited), rate)
            if outcome.is_unconfirmed and ran and reservation.timeout and reservation.limit:
                share = 1.0 if was_alone else 1 / max(2, self._watch.running + 1)
                self._quick.append(
                    _Quick(windows[0].account, outcome.query_ids[0], ran[1] - ran[0], rate, share)
                )
                self.unconfirmed_seconds += ran[1] - ran[0]
            for held in windows:
                incomplete = held.end(reservation, outcome, ran)
                if outcome.parts:
                    self.note_incomplete(*incomplete)

    def hand_over(self, reservation: Reservation, windows: Sequence[OpenWindow]) -> None:
        """Forget a statement and its windows. Another process takes them over, and counts all of their time."""
        with self._lock:
            self._watch.stop(reservation.started, (0.0, 0.0))
        for held in windows:
            self._forget(held)

    def flush(self, keep: Collection[tuple[str, str]] = ()) -> None:
        """Settle each idle window, except those to `keep`."""
        if self.windows.keys() - keep:
            with self.admitting:
                for key, held in self.windows.items():
                    if not held.running and key not in keep:
                        self.settle(held)

    def expect_no_more(self) -> None:
        """Have the watchdog settle the idle windows now, unless another statement comes first."""
        self._is_done = True

    def settle(self, held: OpenWindow) -> None:
        """Charge an idle window. The caller holds `admitting`."""
        try:
            spend, statuses = held.settle(
                {"tab": self.id, **({"shown_by": self.shown_by} if self.shown_by else {})}
            )
            time = held.statement_time(self._clock.now())
            self.note_charge(held.window.warehouse, spend, time.seconds)
            self.note_statuses(statuses or ())
            if statuses is None or held.may_be_running:
                self.note_incomplete("left_running" if held.may_be_running else "not_yet_in_ledger")
        finally:  # After any other fault the lease lapses, and a later gate charges the window.
            self._forget(held, held.statement_time(self._clock.now()).credits)

    def jobs(self) -> Jobs:
        for held in self.windows.values():
            if held.running:
                yield from held.jobs()
            elif self._is_done:
                yield self.flush, 0.0
            else:
                yield self._settle_overdue, held.settle_at

    def _settle_overdue(self) -> None:
        with self.admitting:
            self.flush(keep=[key for key, held in self.windows.items() if held.settle_at > self._clock.now()])

    def _forget(self, held: OpenWindow, credits: float = 0.0) -> None:
        with self._lock:
            self._reserved, self._settled_credits = self.reserved, self._settled_credits + credits
            self.windows = {key: other for key, other in self.windows.items() if other is not held}
        self.ledger.release(held.window)

    # Its refusals

    def refuse(self, refusal: DexRefusal, *, goes_on: bool = False, is_cleanup: bool = False) -> bool:
        """Take a refusal as the cause of the holder's end, and record it. False if an earlier one stays the cause.

        :param goes_on: The client goes on to other work after a refusal, as dbt does.
        :param is_cleanup: The refused work only tidies up after an earlier refusal, as dbt's on-run-end does.
        """
        with self._lock:
            earlier = self.refusal
            if earlier and (is_cleanup or _stays_the_cause(earlier, refusal, goes_on=goes_on)):
                return False
            self.refusal = refusal
        if not earlier or earlier.code != refusal.code:
            self._record(refusal, "refused")
        return True

    def replace_refusal(self, refusal: DexRefusal | None) -> None:
        """Reword the cause of the holder's end, or forget a refusal that the task has handled."""
        self.refusal = refusal

    def warn(self, refusal: DexRefusal) -> None:
        """Record what observe mode has let through."""
        if self.note_warning(refusal):
            log.warning("In enforce mode this would have been refused: %s", refusal)
            if refusal.code not in NOT_SET_UP:
                self._record(refusal, "success")

    def note_warning(self, refusal: DexRefusal) -> bool:
        """Remember a warning without recording it. False if the holder has one with that code."""
        with self._lock:
            is_new = refusal.code not in self.warnings
            self.warnings = {refusal.code: refusal, **self.warnings}
            return is_new

    @property
    def was_warned_of_own_budget(self) -> bool:
        return any(warning.budget == OWN for warning in self.warnings.values())

    def _record(self, refusal: DexRefusal, status: Status) -> None:
        if refusal.code.startswith("ledger_"):
            return
        now = self._clock.now()
        detail: dict[str, Any] = {"message": refusal.message, "budget": refusal.budget}
        if refusal.shortfall:
            detail["shortfall"] = refusal.shortfall
        if self.shown_by is not None:
            detail["shown_by"] = self.shown_by
        entry = Entry("refusal", status, self.task_key, now, now, "", self.warehouse or "", code=refusal.code)
        with suppress(DexRefusal):
            self.ledger.get().record(replace(entry, detail=detail))

    # What its report says

    def show_in(self, task_id: str) -> None:
        self.shown_by = task_id

    def note_target(self, warehouse: str | None, limit: Amount | None) -> None:
        """Remember where the latest billed request runs, and under which budget."""
        self.warehouse, self.limit = warehouse, limit

    def note_warehouse(self, warehouse: str | None) -> None:
        self.warehouse = self.warehouse or warehouse

    def note_charge(self, warehouse: str, spend: Spend, statement_seconds: float | None = None) -> None:
        with self._lock:
            self.billed = {**self.billed, warehouse: self.billed.get(warehouse, Spend()) + spend}
            if statement_seconds is not None:
                self.ran_on = {**self.ran_on, warehouse: self.ran_on.get(warehouse, 0) + statement_seconds}

    def note_statuses(self, statuses: Iterable[BudgetStatus]) -> None:
        with self._lock:
            self.statuses = {**self.statuses, **{status.budget.name: status for status in statuses}}

    def note_incomplete(self, *kinds: str) -> None:
        with self._lock:
            self.incomplete = self.incomplete.union(kinds)

    def advise(self, words: str) -> None:
        with self._lock:
            self.advice |= {words}

    def note_queries(self, *query_ids: str) -> None:
        self.query_ids += query_ids

    def note_build(self, decided: Decided) -> None:
        self.decided.append(decided)

    def note_suspend(self, warehouse: str) -> None:
        self.suspended.append(warehouse)


def _stays_the_cause(earlier: DexRefusal, later: DexRefusal, *, goes_on: bool) -> bool:
    """Whether the earlier of a holder's two refusals explains its end better than the later."""
    is_worse = earlier.retryable and not later.retryable
    if goes_on and not is_worse:
        return True
    if later.code in ("stopped", "waited_too_long"):
        # Statements that run side by side are stopped together, and not each can prove its own time.
        return earlier.budget == OWN and earlier.code in ("killed_at_budget", "budget_spent")
    return (earlier.code, later.code) == ("killed_at_budget", "budget_spent")
