"""The life cycle of all gated work.

running = gate.reserve(request)         # estimate, open a window, choose the timeout
outcome = gate.run(running, execution)  # send and wait; the watchdog renews and cancels
gate.finish(running, outcome)           # add the time to the window, which stays open for the next statement
gate.flush()                            # settle the idle windows in the ledger
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from airflow_dex.core.billing.admission import Decision
from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import BudgetStatus, TaskKey
from airflow_dex.core.billing.spans import Span
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.clock import Clock
from airflow_dex.core.gate import abandoned, refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.admitting import PendingRequest, Request
from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.core.gate.mode import LIFTED, Mode, Observe, Switchable
from airflow_dex.core.gate.reading import Estimator, Guard
from airflow_dex.core.gate.running import Running, Watchdog
from airflow_dex.core.gate.session import Rules, Send, Session
from airflow_dex.core.gate.tries import Processes, Tries
from airflow_dex.core.gate.window import OpenWindow
from airflow_dex.core.gate.work import UNREAD, Execution, Outcome, Reservation
from airflow_dex.core.ledger.client import LedgerClient
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.snowflake.metadata import MetadataSession
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Cost, Verdict

if TYPE_CHECKING:
    from airflow_dex.core.ledger.ledger import Ledger
    from airflow_dex.core.ledger.outbox import Outbox


class Gate:
    """One try of one task. Its clients may call it from several threads."""

    def __init__(
        self,
        task_key: TaskKey,
        ledger: Callable[[], Ledger],
        outbox: Outbox | None,
        *,
        clock: Clock | None = None,
        time_limit: float = math.inf,
        try_id: str = "",
        resumed: bool = False,
        in_trigger: bool = False,
        before_window: Callable[[AccountContext, str], None] = lambda account, warehouse: None,
        processes: Processes | None = None,
        read_switch: Callable[[], bool] | None = None,
    ) -> None:
        """
        :param ledger: Called when the ledger is first needed.
        :param time_limit: What execution_timeout leaves.
        :param try_id: The same in each process of the try. It is `resumed` if earlier ones ran part of the try.
        :param in_trigger: A trigger ticks the watchdog itself, and leaves observe mode's warnings to the task.
        :param before_window: Given the account and the warehouse, before each window opens there.
        :param read_switch: Says whether the budgets are switched off. It is called in a thread of its own.
        """
        self.task_key, self.clock, self.before_window = task_key, clock or Clock(), before_window
        self.ledger = cache(ledger)
        self._ledger = LedgerClient(self.ledger, outbox, self.clock)
        self.tries = Tries(processes or Processes(), self.ledger)
        self.holder = BudgetHolder(self._ledger, task_key, try_id)
        self.every_holder = [self.holder]
        """The task's own, and those of the dbt nodes that are charged by themselves."""
        self.accounts: dict[tuple[Any, ...], AccountContext] = {}
        self.guard, self.estimator = Guard(), Estimator(self.ledger)
        self.watchdog = Watchdog(self.clock, has_thread=not in_trigger)
        self.earlier_tries: list[dict[str, Any]] = []
        self.more_time = Spend()
        """What a person has added to this try's own budget, and to each of its nodes'."""
        self.stopping = self.is_cleanup = self.pays_own_bill = False
        self._ends, self._resumed, self._in_trigger = self.clock.elapsed() + time_limit, resumed, in_trigger
        self._enforce = Switchable(self.clock, self.holder, read_switch)
        self._observe = Observe(self.clock, self.holder)
        self._running: dict[Running, None] = {}
        self._reported_elsewhere: set[BudgetHolder] = set()
        self._consumers: Mapping[str, str] | None = None
        self._recovered: dict[AccountContext, bool] = {}
        self._recovering = self.clock.new_lock()

    # Before any work

    def mode(self, policy: Policy) -> Mode:
        return self._enforce if policy.enforced else self._observe

    def lift(self) -> None:
        """Switch the budgets off for the rest of the try."""
        self._enforce.lift()

    def add_account(
        self,
        key: tuple[Any, ...],
        policy: Policy,
        metadata: MetadataSession,
        conn_id: str = "",
        **options: Any,
    ) -> AccountContext:
        """`options` are those of AccountContext. If two threads add the same key, both get the first account."""
        if policy.is_lifted:
            self.lift()
        account = AccountContext(policy, self.mode(policy), metadata, self.clock, conn_id, **options)
        return self.accounts.setdefault(key, account)

    def login(
        self, rules: Rules, warehouse: str | None, parameters: Mapping[str, Any], *, guesses: bool = False
    ) -> Session:
        """Build the session state and parameters for a new login. See `Session.for_login`."""
        session = Session.for_login(
            self.holder, rules, warehouse, parameters, self.time_left(), guesses=guesses
        )
        self.holder.note_warehouse(session.warehouse)
        return session

    def check(
        self, session: Session, sql: str, holder: BudgetHolder | None = None, send: Send | None = None
    ) -> Verdict:
        """Return the guard's verdict. Raises DexRefusal if the SQL may not run."""
        mode = session.rules.account.mode
        with mode.ignore_errors_if_observing(holder):
            try:
                return self.guard.check(session, sql, send) if mode.records else UNREAD
            except DexRefusal as refusal:
                if refusal.retryable:
                    raise
                verdict = self.guard.read(session, sql)
                mode.refuse_or_warn(refusal, holder)
                return verdict
        return UNREAD

    # The life cycle

    def reserve(self, request: Request) -> Running:
        """Return once the request has its windows and its timeout, waiting for others' holds if it must."""
        account, holder = request.session.rules.account, request.holder or self.holder
        request = replace(request, is_cleanup=True) if self.is_cleanup else request
        try:
            with account.mode.ignore_errors_if_observing(holder):
                if account.mode.records:
                    return self._track(*self._admit(request, holder), request.session, holder)
            unrecorded = Reservation(self.clock.new_id(), self.clock.now())
            return self._track(unrecorded, [], request.session, holder)
        finally:
            self._watch(holder)  # After a refusal too, which may leave a window idle.

    def _admit(self, request: Request, holder: BudgetHolder) -> tuple[Reservation, list[OpenWindow]]:
        account = request.session.rules.account
        was_capped = account.mode.caps
        try:
            pending = PendingRequest(request, holder, self)
            self.recover(account, or_refuse=bool(pending.warehouses))
            return pending.admit()
        except DexRefusal as refusal:
            if not (was_capped and refusal.code in LIFTED and account.mode.is_lifted()):
                raise
        return self._admit(request, holder)

    def run(self, running: Running, execution: Execution, *, wait: bool = True) -> Outcome | None:
        """Send the work and wait for its end. None if it runs on, which takes `wait=False` or an async query."""
        with self._ending_if_interrupted(running):
            outcome = running.start(execution)
        return self.wait(running) if wait and not (outcome or execution.unattended) else outcome

    def wait(self, running: Running) -> Outcome:
        with self._ending_if_interrupted(running):
            while True:
                self.clock.wait(running.pause(), lambda: self.stopping)
                if outcome := running.interrupt() if self.stopping else running.poll():
                    return outcome

    def finish(self, running: Running, outcome: Outcome) -> None:
        """Add the work's time to its windows and its holder. Finishing it again changes nothing."""
        reservation, holder, account = running.reservation, running.holder, running.session.rules.account
        for warehouse, snapshot in () if running.has_ended else outcome.snapshots:
            with suppress(DexRefusal):  # Then the ledger infers the resumes from the gaps.
                self.ledger().observe(f"{account.name}/{warehouse}", snapshot)
        if not self._untrack(running, outcome):
            return
        limit, now = reservation.limit, self.clock.now()
        may_warn = reservation.timeout is None and not self._in_trigger
        if limit and may_warn and holder.seconds_left(limit, 1) < 0 and not holder.was_warned_of_own_budget:
            began, ended = outcome.ran or (reservation.started, now)
            refusal = refusals.own_budget_spent(limit, holder.used(now), running.fix(ended - began))
            holder.warn(refusal)
        if reservation.raises:
            holder.flush()

    def flush(self) -> None:
        """Settle every idle window in the ledger. The watchdog does so too, within half a tail."""
        for holder in list(self.every_holder):
            holder.flush()

    def flush_soon(self, holder: BudgetHolder) -> None:
        """Have the watchdog settle a holder's idle windows, so that the caller need not wait for that."""
        holder.expect_no_more()
        self.watchdog.wake()

    def close(self) -> None:
        """Finish and flush everything. Unattended work is left to run, unless the task was told to stop."""
        for running in list(self._running):
            if running.is_unattended and not self.stopping and not self.finish_if_ended(running):
                self.finish(running, replace(running.left_running(), ok=True))
            elif not running.has_ended:
                self.finish(running, running.interrupt())
        self.flush()
        for account in list(self.accounts.values()):
            account.close()

    # Work that crosses processes

    def hand_over(self, running: Running) -> None:
        """Leave the work's windows open in the ledger, for another process to take over."""
        for held in running.windows:  # So that any gate can look its queries up, should nobody take over.
            held.renew()
        self._untrack(running, None)

    def take_over(
        self, reservation: Reservation, account: AccountContext, holder: BudgetHolder | None = None
    ) -> Running:
        """Resume tracking a reservation that another process made."""
        if reservation.policy.get("is_lifted"):
            self.lift()
        holder, pairs = holder or self.holder, zip(reservation.windows, reservation.snapshots, strict=True)
        windows = [
            OpenWindow(self._ledger, account, Decision("granted", w), seen, w.renewed) for w, seen in pairs
        ]
        warehouse = windows[0].window.warehouse if windows else None
        holder.note_target(warehouse, reservation.limit)
        if self._in_trigger:
            holder.add_used(reservation.used)
        if windows:
            with holder.admitting:
                for held in windows:
                    holder.add_window(held, reservation.uptime)
                holder.begin(reservation, windows)
        session = Session(holder.task_key, Rules(account), warehouse)
        return self._track(reservation, windows, session, holder)

    def recover(self, account: AccountContext, *, or_refuse: bool = True) -> None:
        """End what the task's earlier tries left running, and read what this try's earlier processes used.

        All of the task's billed work waits for this, once. Work that is free tries only once.
        """
        or_refuse &= account.mode.caps or not account.mode.enforces
        is_needed = self.task_key.try_number > 1 or self._resumed
        if not is_needed or self._recovered.get(account) or (account in self._recovered and not or_refuse):
            return
        with self._recovering, nullcontext() if or_refuse else suppress(DexRefusal):
            if self._recovered.setdefault(account, False):
                return
            if self.task_key.try_number > 1:
                self.earlier_tries = abandoned.end_earlier_tries(
                    self.task_key, self.tries.processes.own, account, self.ledger()
                )
            if self._resumed:
                self.deliver_outbox()
                key = self.task_key
                self.holder.carry_over(
                    self.ledger().entries(**key.instance, try_number=key.try_number, node=key.node)
                )
            self._recovered[account], self._resumed = True, False

    def note_earlier_tries(self, tries: list[dict[str, Any]]) -> None:
        self.earlier_tries = tries

    # Async queries

    def poll_unattended(self) -> None:
        """Finish the unattended work that has ended."""
        for running in list(self._running):
            if running.is_unattended:
                self.finish_if_ended(running)

    def poll_overdue(self, session: Session) -> None:
        """Before a session's next request, find out whether its async query was stopped."""
        for running in list(self._running):
            is_overdue = running.session is session and running.is_unattended and running.is_overdue
            if is_overdue and not self.finish_if_ended(running):
                session.require_rollback()

    def runs_unattended(self, session: Session) -> bool:
        """Whether an async query of this session is still running."""
        theirs = (each for each in list(self._running) if each.session is session and each.is_unattended)
        return not all(map(self.finish_if_ended, theirs))

    def finish_if_ended(self, running: Running) -> bool:
        """Poll unattended work, and say whether it has ended."""
        if not running.has_ended and (outcome := running.poll()):
            self.finish(running, outcome)
            if outcome.refusal:
                self.refuse(outcome.refusal, running.holder)
        return running.has_ended

    # The task as a whole

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def time_left(self) -> float:
        return self._ends - self.clock.elapsed()

    def stop(self) -> None:
        """Cancel what runs and admit nothing more. It takes no lock, so a signal handler can call it."""
        self.stopping = True
        for holder in self.every_holder:
            holder.expect_no_more()
        self.watchdog.wake()

    def begin_cleanup(self) -> None:
        """Let the task's callbacks run. Neither its execution_timeout nor an order to stop applies to them."""
        self.is_cleanup, self._ends, self.stopping = True, math.inf, False

    def set_more_time(self, spend: Spend) -> None:
        self.more_time = spend

    def pay_own_bill(self, pays: bool = True) -> None:
        """Have the task's own budget cover the minimum and the tail, even where a shared budget applies."""
        self.pays_own_bill = pays

    def refuse(
        self,
        refusal: DexRefusal,
        holder: BudgetHolder | None = None,
        *,
        goes_on: bool = False,
        is_cleanup: bool = False,
    ) -> DexRefusal:
        """Put a refusal or a stop on record. One that is not the cause of the task's end is only mentioned.

        A callback's refusal is never the cause. Otherwise `BudgetHolder.refuse` decides, and takes the same options.
        """
        holder = holder or self.holder
        is_cause = not self.is_cleanup and holder.refuse(refusal, goes_on=goes_on, is_cleanup=is_cleanup)
        if not is_cause and refusal.code != (holder.refusal and holder.refusal.code):
            self.holder.advise(f"A later statement was refused or stopped: [{refusal.code}]")
        return refusal

    # Its budget holders

    @property
    def holders(self) -> list[BudgetHolder]:
        """The holders that the task itself reports."""
        return [holder for holder in self.every_holder if holder not in self._reported_elsewhere]

    @property
    def has_run(self) -> bool:
        return any(holder.has_run for holder in self.holders)

    @property
    def has_refusal(self) -> bool:
        return any(holder.refusal for holder in self.holders)

    def node_holder(self, node: str, budget: Amount | None) -> BudgetHolder:
        """Add a holder for a dbt node that is admitted and charged by itself, perhaps with a budget of its own."""
        shown_by = None if self._consumers is None else self._consumers.get(node, "")
        task_key, budget = replace(self.task_key, node=node), budget and budget.plus(self.more_time)
        self.every_holder.append(
            holder := BudgetHolder(self._ledger, task_key, budget=budget, shown_by=shown_by)
        )
        return holder

    def unreported_holder(self, task_key: TaskKey, holder_id: str = "") -> BudgetHolder:
        """Make a holder for another try's work. This task does not report it."""
        return BudgetHolder(self._ledger, task_key, holder_id)

    def show_nodes_in(self, consumers: Mapping[str, str]) -> None:
        """Name the task that shows each dbt node of a WATCHER's producer."""
        self._consumers = consumers
        self.holder.show_in("")

    def note_reported_elsewhere(self, holders: Iterable[BudgetHolder]) -> None:
        self._reported_elsewhere.update(holders)

    # The ledger, outside the life cycle

    def deliver_outbox(self) -> None:
        self._ledger.deliver_outbox()

    def statuses(self, account: AccountContext) -> list[BudgetStatus]:
        """Read the shared budgets that apply to the task."""
        now = self.clock.now()
        return self.ledger().statuses(account.shared_budgets(self.task_key, now), now)

    def look_at(self, account: AccountContext, warehouse: str, reason: str = "") -> WarehouseSnapshot:
        """Tell the ledger how the warehouse looks now.

        This run's refunds are credited to this task, so that task totals equal the run total.
        """
        snapshot = account.snapshot(warehouse)
        reason = reason or ("warehouse_changed" if snapshot.up else "suspended")
        if refund := self.ledger().observe(f"{account.name}/{warehouse}", snapshot, reason, self.task_key):
            self.holder.note_charge(warehouse, refund)
        self.holder.note_warehouse(warehouse)
        return snapshot

    def charge_unreserved(
        self, account: AccountContext, holder: BudgetHolder, warehouse: str, ran: Span, query_id: str
    ) -> None:
        """Charge a statement of the gate's own that was taken to be free, and was not."""
        snapshot, task_key = account.snapshot(warehouse), holder.task_key
        budgets, task_key = tuple(account.shared_budgets(task_key, snapshot.at)), account.stamped(task_key)
        window = Window(
            self.clock.new_id(), task_key, account.name, warehouse, *ran, snapshot.pricing, budgets
        )
        with self.ledger().transaction(snapshot.at, budgets) as transaction:
            transaction.open(window)
        held = OpenWindow(self._ledger, account, Decision("granted", window), snapshot, snapshot.at)
        # Like a write, it is known to have used the warehouse, however quick it was.
        reservation = Reservation(window.id, ran[0], windows=(window,), cost=Cost.BILLED, writes_rows=True)
        held.begin(reservation)
        held.end(reservation, Outcome(True, ran, (query_id,)), ran)
        with holder.admitting:
            holder.settle(held)

    @contextmanager
    def _ending_if_interrupted(self, running: Running) -> Iterator[None]:
        """The client is gone, or was interrupted. The server knows of neither."""
        try:
            yield
        except BaseException:
            if not running.has_ended:
                self.finish(running, running.interrupt())
                running.holder.flush()
            raise

    def _track(
        self, reservation: Reservation, windows: list[OpenWindow], session: Session, holder: BudgetHolder
    ) -> Running:
        self._running[running := Running(reservation, session, holder, windows, self)] = None
        return running

    def _untrack(self, running: Running, outcome: Outcome | None) -> bool:
        is_news = running.end(outcome)
        self._running.pop(running, None)
        self._watch(running.holder)
        return is_news

    def _watch(self, holder: BudgetHolder) -> None:
        if holder.windows:
            self.watchdog.watch(holder.jobs)
        else:
            self.watchdog.wake()
