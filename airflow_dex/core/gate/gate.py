"""The one life cycle of all gated work: reserve, watch, settle."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from airflow_dex.core.billing.admission import Decision
from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import BudgetStatus, TaskKey
from airflow_dex.core.billing.spans import Span
from airflow_dex.core.billing.timeline import CLOCK_SKEW
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.gate import abandoned, refusals, timeouts
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.admitting import Admitter
from airflow_dex.core.gate.clock import Clock
from airflow_dex.core.gate.estimating import Estimator
from airflow_dex.core.gate.guarding import Guard
from airflow_dex.core.gate.life_cycle import UNREAD, Execution, Outcome, Request, Reservation
from airflow_dex.core.gate.mode import Mode
from airflow_dex.core.gate.open_window import OpenWindow
from airflow_dex.core.gate.reusing import Reuse
from airflow_dex.core.gate.running import Running
from airflow_dex.core.gate.session import (
    ABORT_DETACHED,
    TAG,
    TIMEOUT,
    Rules,
    Send,
    Session,
    in_upper_case,
    users_timeout,
)
from airflow_dex.core.gate.tags import query_tag
from airflow_dex.core.gate.usage import BudgetUsage
from airflow_dex.core.gate.watchdog import Watchdog
from airflow_dex.core.gate.windows import Windows
from airflow_dex.core.ledger.records import Entry, Status
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Verdict

if TYPE_CHECKING:
    from airflow_dex.core.ledger.ledger import Ledger
    from airflow_dex.core.ledger.outbox import Outbox

log = logging.getLogger(__name__)

_CANCEL_TAKES = 3.0
"""Airflow kills a task five seconds after it asked it to stop."""

_TRY = ("dag_id", "run_id", "task_id", "map_index", "try_number", "node")


class Gate:
    """One try of one task. Its clients may call it from several threads."""

    def __init__(
        self,
        task_key: TaskKey,
        ledger: Callable[[], Ledger],
        outbox: Outbox | None,
        *,
        time_limit: float = math.inf,
        clock: Clock | None = None,
    ) -> None:
        """`ledger` is called when the ledger is first needed. `time_limit` is what execution_timeout leaves."""
        self.task_key, self.clock = task_key, clock or Clock()
        self.usage = BudgetUsage(task_key, self.clock.new_id())
        self.usages = [self.usage]
        """The task's, and those of the dbt nodes that are charged by themselves."""
        self.accounts: dict[tuple[Any, ...], AccountContext] = {}
        self.earlier_tries: list[dict[str, Any]] = []
        self.resumed = False
        """Earlier processes ran part of this try, and what they used has yet to be read from the ledger."""
        self.is_cleaning_up = False
        """The task has ended, and its callbacks are running."""
        self.more_time = Spend()
        """What a person has added to this try's own budget, and to each of its nodes'."""
        self.tasks_of_nodes: Mapping[str, str] | None = None
        """For a WATCHER's producer: the task that shows each of its dbt nodes."""
        self.handed_over: list[BudgetUsage] = []
        """The usages that those tasks report, in place of this one."""
        self.reuse_in: Callable[[Session, Any], Reuse] = lambda session, connection: Reuse()
        """Is given each enforced session, with the connector's connection."""
        self.ledger, self._lock = cache(ledger), self.clock.new_lock()
        self._running: dict[str, Running] = {}
        self._cleared_up: set[AccountContext] = set()
        self._ends = self.clock.elapsed() + time_limit
        self.guard = Guard()
        self.mode = Mode(self.clock, lambda usage, refusal: self._record(usage, refusal, "success"))
        self.estimator = Estimator(self.ledger)
        self._windows = Windows(self.ledger, outbox, self.clock, self.mode, self._lock)
        self.watchdog = Watchdog(
            self.clock, self._windows, self._running, self.usages, self._lock, self._poll_unattended
        )
        self._admitter = Admitter(
            self.clock,
            self.mode,
            self._windows,
            self.estimator,
            self._lock,
            self.time_left,
            lambda: self.stopping,
        )

    # Before any work

    def login(
        self, rules: Rules, warehouse: str | None, parameters: Mapping[str, Any], *, guesses: bool = False
    ) -> Session:
        """A session to be. The client logs in with its warehouse and `login_parameters()`, then sets its id.

        With `guesses`, its user and its account are taken to set no tag and no timeout. `confirm` then checks that.
        """
        policy, given = rules.account.policy, in_upper_case(parameters)
        session = Session(self.task_key, rules, warehouse)
        session.autocommit = str(given.get("AUTOCOMMIT", True)).lower() == "true"
        session.tag_is_inherited = True
        with self.mode.sparing(policy, self.usage):
            if self.mode.records(policy):
                inherited = "" if guesses else rules.account.inherited_tag
                users = inherited if given.get(TAG) is None else str(given[TAG])
                session.tag = session.tag_at_login = query_tag(self.task_key, users)
                session.tag_is_inherited = bool(inherited)
        if self.mode.enforces(policy):
            session.is_timed, session.pinned = True, not rules.keeps_warehouse
            session.warehouse = warehouse or (policy.snowflake.warehouse if session.pinned else None)
            if not guesses or given.get(TIMEOUT) is not None:
                session.users_timeout = users_timeout(rules.account, given)
            limit = rules.budget if rules.budget and rules.budget.unit == "seconds" else None
            own_budget = self.usage.seconds_left(limit, 1, self.clock.now())
            session.timeout = timeouts.at_login(session, own_budget, self.time_left())
            session.aborts_detached = session.abort_is_set = ABORT_DETACHED not in given
        self.usage.warehouse = self.usage.warehouse or session.warehouse
        return session

    def confirm(self, session: Session, parameters: Mapping[str, Any]) -> bool:
        """Whether a session that was made on a guess has logged in as it should have."""
        account, given = session.rules.account, in_upper_case(parameters)
        with self.mode.sparing(account.policy, self.usage):
            session.tag_is_inherited = bool(account.inherited_tag)
            if session.is_timed:
                session.users_timeout = users_timeout(account, given)
            hides_tag = session.tag_is_inherited and given.get(TAG) is None
            return not (hides_tag or (session.timeout or 0) > (session.users_timeout or math.inf))
        return False

    def check(
        self, session: Session, sql: str, usage: BudgetUsage | None = None, send: Send | None = None
    ) -> Verdict:
        """The guard's verdict. Raises DexRefusal if the SQL may not run."""
        policy, usage = session.rules.account.policy, usage or self.usage
        with self.mode.sparing(policy, usage):
            try:
                return self.guard.check(session, sql, send) if self.mode.records(policy) else UNREAD
            except DexRefusal as refusal:
                verdict = self.guard.read(session, sql)
                self.mode.object(policy, usage, refusal)
                return verdict
        return UNREAD

    # The life cycle

    def reserve(self, request: Request) -> Reservation:
        """Returns once the request has its windows and its timeout, waiting for others' holds if it must."""
        session, usage = request.session, request.usage or self.usage
        account, running = session.rules.account, None
        request = replace(request, cleans_up=True) if self.is_cleaning_up else request
        with self.mode.sparing(account.policy, usage):
            if self.mode.records(account.policy):
                need = self._admitter.need_of(request, usage)
                self.clear_up(account, or_refuse=need is not None)
                running = self._admitter.admit(need, self._begin) if need else None
                running = running or self._begin(self._admitter.admit_free(request, usage))
        unrecorded = Reservation(self.clock.new_id(), self.clock.now())
        return (running or self._begin(Running(unrecorded, session, usage, []))).reservation

    def watch(self, reservation: Reservation, execution: Execution) -> Outcome:
        """Start the work and wait for its end, while the watchdog renews its leases."""
        outcome = self.start(reservation, execution)
        with self._interrupting(reservation):
            while not outcome:
                self.clock.wait(self.pause(reservation), lambda: self.stopping)
                outcome = self.interrupt(reservation) if self.stopping else self.poll(reservation)
        return outcome

    def settle(self, reservation: Reservation, outcome: Outcome, *, keep_open: bool = False) -> None:
        """Charge the work. Settling again, here or in another process, changes nothing.

        With `keep_open`, its windows stay open for the task's next statement, and are charged when they fall idle.
        """
        with self._lock:
            if not (running := self._running.pop(reservation.id, None)):
                return
            usage, policy = running.usage, running.session.rules.account.policy
            ran = outcome.ran or (reservation.started, self.clock.now())
            running.record(replace(outcome, ran=ran))
            running.session.owes_rollback |= bool(outcome.stop and reservation.timeout)
            for warehouse, snapshot in outcome.snapshots:
                with suppress(DexRefusal):  # Then the ledger infers the resumes from the gaps.
                    self.ledger().observe(f"{running.session.rules.account.name}/{warehouse}", snapshot)
            limit, now = reservation.limit, self.clock.now()
            if (
                reservation.timeout is None
                and limit
                and usage.seconds_left(limit, 1, now) < 0
                and usage.reports
                and not usage.has_objection_to(refusals.OWN)
            ):
                fix = running.fix(ran[1] - ran[0], now)
                self.mode.object(policy, usage, refusals.own_budget_spent(limit, usage.used(now), fix))
            if reservation.raises or not keep_open:
                self._windows.settle_idle(usage)

    # The steps of `watch`, for callers that cannot wait

    def start(self, reservation: Reservation, execution: Execution) -> Outcome | None:
        """None if the work runs on."""
        running = self._running[reservation.id]
        running.execution = execution
        with self._interrupting(reservation):
            outcome = execution.start()
        if outcome:
            return self._conclude(running, outcome)
        for held in running.windows:
            held.running_ids = execution.query_ids if held.watch.running == 1 else ()
        return None

    def poll(self, reservation: Reservation) -> Outcome | None:
        running = self._running[reservation.id]
        assert running.execution, "it has been started"
        outcome = running.execution.poll()
        # Prepaid work may take a last step after its cancel.
        prepaid_until = (held.window.deadline for held in running.windows if held.window.is_prepaid)
        if not outcome and self.clock.now() > max([running.cancelled_at + _CANCEL_TAKES, *prepaid_until]):
            outcome = _left_running(running)
        return outcome and self._conclude(running, outcome)

    def pause(self, reservation: Reservation) -> float:
        """Seconds until the next poll."""
        running, now = self._running[reservation.id], self.clock.now()
        assert running.execution, "it has been started"
        stop_at = min(running.must_stop(now)[0], running.cancelled_at)
        return min(running.execution.pause(), stop_at + 0.2 - now if stop_at > now else 0.5)

    def interrupt(self, reservation: Reservation) -> Outcome:
        """The task is ending first. The work is cancelled, unless its execution is to be left running."""
        running = self._running[reservation.id]
        execution, patience = running.execution, self.clock.now()
        if not execution:
            return Outcome(ok=False, sent=False)
        running.mark_cancelled(patience, refusals.stopped())
        if execution.cancel_on_stop:
            patience += _CANCEL_TAKES
            try:
                execution.cancel()
            except Exception as error:
                log.warning("The statement could not be cancelled: %s", error)
        while not (outcome := execution.poll()) and self.clock.now() < patience:
            self.clock.sleep(0.2)
        return self._conclude(running, outcome or _left_running(running))

    def hand_over(self, reservation: Reservation) -> None:
        """Leave its windows open in the ledger, for another process to take over."""
        running = self._running[reservation.id]
        for held in running.windows:  # So that any gate can look its queries up, should nobody take over.
            self._windows.renew(running.usage, held)
        with self._lock:
            del self._running[reservation.id]
            running.leave()
            for held in running.windows:
                self._windows.forget(running.usage, held)

    def take_over(self, reservation: Reservation, account: AccountContext, usage: BudgetUsage) -> None:
        """Answer for a reservation that another process made."""
        windows = [
            OpenWindow(account, Decision("granted", window), snapshot, asked_at=window.renewed)
            for window, snapshot in zip(reservation.windows, reservation.snapshots, strict=True)
        ]
        warehouse = windows[0].window.warehouse if windows else None
        with self._lock:
            if usage not in self.usages:
                self.usages.append(usage)
            usage.windows |= {held.key: held for held in windows}
            usage.warehouse, usage.limit, usage.uptime = warehouse, reservation.limit, reservation.uptime
            usage.reserved = max([0.0, *(window.deadline - window.opened for window in reservation.windows)])
            self._begin(
                Running(reservation, Session(usage.task_key, Rules(account), warehouse), usage, windows)
            )

    # Refusals

    def refuse(
        self, refusal: DexRefusal, usage: BudgetUsage | None = None, *, is_cause: bool = True
    ) -> DexRefusal:
        """Put a refusal or a stop on record. One that is not the cause of the task's end is only mentioned."""
        usage = usage or self.usage
        with self._lock:
            follows_a_kill = usage.refusal and (usage.refusal.code, refusal.code) == (
                "killed_at_budget",
                "budget_spent",
            )
            if follows_a_kill or not is_cause:
                if refusal.code != (usage.refusal and usage.refusal.code):
                    self.usage.advice.add(f"A later statement was refused or stopped: [{refusal.code}]")
                return refusal
            if usage.refusal is None or usage.refusal.code != refusal.code:
                self._record(usage, refusal, "refused")
            usage.refusal = refusal
        return refusal

    # The task as a whole

    @property
    def stopping(self) -> bool:
        return self.watchdog.stopping

    @property
    def every_usage(self) -> list[BudgetUsage]:
        return [*self.usages, *self.handed_over]

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def runs_unattended(self, session: Session) -> bool:
        """Whether an async query of this session is still running."""
        self.catch_up()
        return any(
            running.session is session and running.execution and running.execution.unattended
            for running in list(self._running.values())
        )

    def stop(self) -> None:
        """Cancel what runs and admit nothing more. It takes no lock, so a signal handler can call it."""
        self.watchdog.stopping = True

    def begin_clean_up(self) -> None:
        """For the task's callbacks. Neither its execution_timeout nor an order to stop applies to them."""
        self.is_cleaning_up, self._ends, self.watchdog.stopping = True, math.inf, False

    def time_left(self) -> float:
        return self._ends - self.clock.elapsed()

    def node_usage(self, node: str, budget: Callable[[], Amount | None]) -> BudgetUsage:
        """For a dbt node that is admitted and charged by itself. `budget` gives its own, or refuses it."""
        usage = BudgetUsage(replace(self.task_key, node=node), self.clock.new_id())
        usage.shown_by = (self.tasks_of_nodes or {}).get(node, "")
        self.usages.append(usage)
        try:
            usage.budget = (own := budget()) and own.plus(self.more_time)
        except DexRefusal as refusal:
            self.refuse(refusal, usage)
        return usage

    def catch_up(self, session: Session | None = None) -> None:
        """Find out what has become of unattended work: all of it, or that of a session which is overdue."""
        for running in list(self._running.values()):
            if running.execution and running.execution.unattended and session in (None, running.session):
                ran = (running.reservation.started, self.clock.now())
                overdue = running.cancelled_at < math.inf or running.reached_timeout(ran)
                if (overdue or not session) and not self._poll_unattended(running) and overdue:
                    running.session.owes_rollback = True

    def rest(self, *usages: BudgetUsage) -> None:
        """Settle every idle window of these budget holders, or of all."""
        with self._lock:
            for usage in usages or list(self.usages):
                self._windows.settle_idle(usage)

    def close(self) -> None:
        """Settle everything. Unattended work is left to run, unless the task was told to stop."""
        for running in list(self._running.values()):
            unattended = running.execution and running.execution.unattended and not self.stopping
            if unattended and not self._poll_unattended(running):
                self.settle(running.reservation, replace(_left_running(running), ok=True))
            elif running.reservation.id in self._running:
                self.settle(running.reservation, self.interrupt(running.reservation))
        self.rest()
        for account in self.accounts.values():
            account.close()

    def before_each_window(self, hook: Callable[[AccountContext, str], None]) -> None:
        """`hook` is given the account and the warehouse, before each window opens there."""
        self._windows.before_opening = hook

    def pay_own_bill(self, pays: bool = True) -> None:
        """The task's own budget then covers the minimum and the tail, even where a shared one applies."""
        self._windows.own_bill = pays

    def charge_unreserved(
        self, account: AccountContext, usage: BudgetUsage, warehouse: str, ran: Span, query_id: str
    ) -> None:
        """For a statement of the gate's own that was taken to be free, and was not."""
        with self._lock:
            self._windows.charge_unreserved(account, usage, warehouse, ran, query_id)

    def deliver_outbox(self) -> None:
        """Settle what earlier tasks on this host could not."""
        with self._lock:
            self._windows.deliver_outbox()

    def clear_up(self, account: AccountContext, *, or_refuse: bool = True) -> None:
        """End what the task's earlier tries left running, and read what this try's earlier processes used."""
        try:
            with self._lock:
                if self.task_key.try_number > 1 and account not in self._cleared_up:
                    self.earlier_tries = abandoned.end_earlier_tries(
                        self.task_key,
                        account,
                        self.ledger(),
                        self.clock,
                        end_sessions=self.mode.enforces(account.policy),
                    )
                    self._cleared_up.add(account)
                if self.resumed:
                    self._windows.deliver_outbox()
                    self.usage.carry_over(
                        self.ledger().entries(**{k: getattr(self.task_key, k) for k in _TRY})
                    )
                    self.resumed = False
        except DexRefusal:
            if or_refuse:
                raise

    def statuses(self, account: AccountContext) -> list[BudgetStatus]:
        """Of the shared budgets that apply to the task."""
        now = self.clock.now()
        return self.ledger().statuses(account.shared_budgets(self.task_key, now), now)

    def look_at(self, account: AccountContext, warehouse: str, reason: str = "") -> WarehouseSnapshot:
        """Tell the ledger how the warehouse looks now.

        This run's refunds are credited to this task, so that task totals equal the run total.
        """
        snapshot = account.snapshot(warehouse)
        reason = reason or ("warehouse_changed" if snapshot.up else "suspended")
        refund = self.ledger().observe(f"{account.name}/{warehouse}", snapshot, reason, self.task_key)
        with self._lock:
            if refund:
                self.usage.billed[warehouse] += refund
            self.usage.warehouse = self.usage.warehouse or warehouse
        return snapshot

    def _begin(self, running: Running) -> Running:
        with self._lock:
            running.begin()
            self._running[running.reservation.id] = running
            if running.windows:
                self.watchdog.start()
        return running

    def _conclude(self, running: Running, outcome: Outcome) -> Outcome:
        """Adds when the work ran, and why it failed if that was the gate's doing."""
        ran = outcome.ran or (running.reservation.started, self.clock.now())
        outcome = replace(outcome, ran=ran)
        outcome = replace(outcome, waited=running.waits.total(outcome))
        if outcome.ok or outcome.stop or not outcome.sent:
            return outcome
        if self.stopping and ran[1] > self.clock.now() - _CANCEL_TAKES - CLOCK_SKEW and running.windows:
            # dbt's own cancel can come before the watchdog's.
            running.mark_cancelled(ran[1], refusals.stopped())
        at_shared_budget = running.reservation.cause == "shared_budget" and running.reached_timeout(ran)
        by_others = outcome.cancelled and running.cancelled_at == math.inf
        for held in running.windows:
            # Has the budget more room by now? Has somebody else ended the window?
            in_doubt = at_shared_budget or held.window.has_lapsed(self.clock.now())
            if by_others or (in_doubt and not held.unanswered_since):
                deadline = self.clock.now() + timeouts.MARGIN + 60
                self._windows.renew(running.usage, held, replace(held.window, deadline=deadline))
        stop = running.why_it_failed(outcome, self.clock.now())
        return replace(outcome, stop=stop.args if stop else None)

    def _poll_unattended(self, running: Running) -> bool:
        """Settles it if it has ended, and says whether it has."""
        try:
            outcome = self.poll(running.reservation)
        except KeyError:  # Another thread has.
            return True
        if outcome:
            self.settle(running.reservation, outcome, keep_open=True)
            if outcome.refusal:
                self.refuse(outcome.refusal, running.usage)
        return outcome is not None

    @contextmanager
    def _interrupting(self, reservation: Reservation) -> Iterator[None]:
        """The client is gone, or was interrupted. The server knows of neither."""
        try:
            yield
        except BaseException:
            if reservation.id in self._running:
                self.settle(reservation, self.interrupt(reservation))
            raise

    def _record(self, usage: BudgetUsage, refusal: DexRefusal, status: Status) -> None:
        """Note a refusal in the ledger, if it is there to be written to."""
        if not refusal.code.startswith("ledger_"):
            now, budgets = self.clock.now(), [status.budget for status in usage.statuses.values()]
            detail: dict[str, Any] = {"message": refusal.message, "budget": refusal.budget}
            if refusal.shortfall:
                limits = {each.name: [each.as_written, each.limit.unit] for each in budgets}
                detail |= {"shortfall": refusal.shortfall, "limits": limits}
            if self.tasks_of_nodes is not None:
                detail["shown_by"] = usage.shown_by
            entry = Entry(
                "refusal", status, usage.task_key, now, now, "", usage.warehouse or "", code=refusal.code
            )
            with suppress(DexRefusal):
                self.ledger().record(replace(entry, detail=detail))


def _left_running(running: Running) -> Outcome:
    query_ids = running.execution.query_ids if running.execution else ()
    return Outcome(ok=False, query_ids=query_ids, message="It was left running.", may_be_running=True)
