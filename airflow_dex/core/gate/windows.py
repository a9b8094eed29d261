"""Opens, renews and settles a task's windows in the ledger. A window serves many statements in a row."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from airflow_dex.core.billing.admission import SHORTEST, Decision, WindowRequest
from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import Budget, BudgetStatus, TaskKey
from airflow_dex.core.billing.spans import Span
from airflow_dex.core.billing.timeline import Timeline
from airflow_dex.core.billing.warehouse import DETACHED_ABORT, Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import GRACE, Window, WindowUsage
from airflow_dex.core.estimator import Estimate, Statement
from airflow_dex.core.gate import abandoned, refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.clock import Clock
from airflow_dex.core.gate.fixes import Fix, Shortage
from airflow_dex.core.gate.life_cycle import Request
from airflow_dex.core.gate.mode import Mode
from airflow_dex.core.gate.open_window import OpenWindow
from airflow_dex.core.gate.timeouts import LAG, MARGIN
from airflow_dex.core.gate.usage import BudgetUsage
from airflow_dex.core.ledger.records import Settlement
from airflow_dex.exceptions import DexRefusal

if TYPE_CHECKING:
    from airflow_dex.core.ledger.ledger import Ledger
    from airflow_dex.core.ledger.outbox import Outbox

log = logging.getLogger(__name__)

_ASK_AGAIN = 5.0
_EXPECTED_IF_UNKNOWN = 60.0


@dataclass
class Need:
    """What a billed request needs of its windows."""

    request: Request
    usage: BudgetUsage
    warehouses: list[str]
    limit: Amount | None
    raises: dict[str, Pricing]
    statement: Statement | None = None
    estimate: Estimate = field(default_factory=Estimate)
    repeats: bool = False
    waiting_since: float | None = None
    opened: set[str] = field(default_factory=set)
    """The ids of the windows that were opened for it."""

    @property
    def account(self) -> AccountContext:
        return self.request.session.rules.account

    @property
    def min_seconds(self) -> float:
        request = self.request
        if request.prepaid:
            return request.prepaid.seconds or 0
        # An estimate refuses for good, so any later try is one that a person asked for, or that failed otherwise.
        gets_a_real_try = self.usage.task_key.try_number > 1 or request.cleans_up
        return 0 if gets_a_real_try or request.session.rules.ignore_estimate else self.estimate.least

    @property
    def or_try(self) -> str:
        """How to get past the estimate."""
        return " Or clear the task, which then runs up to its budget." if self.usage.task_key.run_id else ""

    def fix(
        self, statuses: Sequence[BudgetStatus], now: float, own_left: float = math.inf, or_else: str = ""
    ) -> Fix:
        """For a refusal. The task starts again from the top, so it needs the time that it has used too."""
        account, prepaid = self.account, self.request.prepaid
        pricing = reduce(
            or_,
            [
                *(account.snapshot(name, fresher_than=math.inf).pricing for name in self.warehouses),
                *self.raises.values(),
            ],
        )
        likely = self.estimate.high or 2 * self.estimate.low
        seconds = max(self.min_seconds, min(own_left, max(likely, _EXPECTED_IF_UNKNOWN)))
        shortage = Shortage(account.policy, self.usage.task_key, pricing, self.limit, statuses, bool(prepaid))
        return shortage.fix(self.usage.used(now).seconds + seconds, or_else)


class Windows:
    """The caller holds the gate's lock, except for `renew`."""

    def __init__(
        self,
        ledger: Callable[[], Ledger],
        outbox: Outbox | None,
        clock: Clock,
        mode: Mode,
        lock: AbstractContextManager[object],
    ) -> None:
        self._ledger, self._outbox, self._clock, self._mode, self._lock = ledger, outbox, clock, mode, lock
        self.own_bill = False
        self.before_opening: Callable[[AccountContext, str], None] = lambda account, warehouse: None

    def cover(self, need: Need, seconds: float) -> list[OpenWindow] | None:
        """A window of up to `seconds` on each of its warehouses. None means that it must wait and ask again."""
        keys = [(need.account.name, warehouse) for warehouse in need.warehouses]
        self.settle_idle(need.usage, keep=keys)
        windows = []
        for key in keys:
            held = need.usage.windows.get(key)
            if held and not self._can_serve(held, need, seconds):
                if held.watch.running:
                    self._refuse_unless_it_can_wait(need)
                    return None
                self.settle(need.usage, held)
                held = None
            if not (held := held or self._open(need, key, seconds)):
                self.settle_idle(need.usage)  # Nobody waits while holding an idle window.
                return None
            windows.append(held)
        return windows

    def renew(
        self, usage: BudgetUsage, held: OpenWindow, wanted: Window | None = None, *, looked: bool = False
    ) -> None:
        """Never fails. It holds no lock while the ledger answers. With `looked`, the snapshot is news to the ledger."""
        account, now = held.account, self._clock.now()
        if held.window.aborts_detached and now - held.asked_at > DETACHED_ABORT:
            held.interrupted_by = refusals.paused_too_long()
        held.asked_at, held.unanswered_since = now, held.unanswered_since or now
        window = wanted or held.window
        budgets = [budget for budget in window.budgets if budget.name == refusals.OWN]
        budgets += account.shared_budgets(window.task_key, now)
        window = replace(
            window,
            budgets=tuple(budgets),
            pricing=window.pricing | held.snapshot.pricing,
            query_ids=held.running_ids,
        )
        if window.pricing.per_query:
            queries = wanted.queries if wanted else max(1, held.watch.running)
            window = replace(window, query_seconds=held.watch.read_summed(now), queries=queries)
        enforced = self._mode.enforces(account.policy)
        busy, counted = held.busy_so_far(now), held.counted_at(held.snapshot.at)
        request = WindowRequest(window, now, enforced=enforced, busy=busy, counted=counted)
        try:
            decision = self._ledger().renew(request, held.snapshot if looked else None)
            if decision.lease_bound and self._end_lapsed(account, decision):
                decision = self._ledger().renew(request)
        except DexRefusal as error:
            if held.unanswered_since == now:
                log.warning("%s Running statements go on for up to %d minutes.", error, GRACE / 60)
            return
        held.unanswered_since = None
        if decision.answer != "granted":
            held.ended_by = refusals.window_closed()
            held.interrupted_by = held.ended_by if decision.answer == "ended" else held.interrupted_by
            return
        with self._lock:
            if decision.window.renewed >= held.window.renewed:
                held.decision = decision
            usage.reserved = max(usage.reserved, held.window.deadline - held.window.opened)

    def settle_idle(self, usage: BudgetUsage, keep: Collection[tuple[str, str]] = ()) -> None:
        for key, held in list(usage.windows.items()):
            if not held.watch.running and key not in keep:
                self.settle(usage, held)

    def settle(self, usage: BudgetUsage, held: OpenWindow) -> None:
        """What the ledger cannot take now waits in the outbox."""
        window, after = held.window, None
        try:
            after = held.account.snapshot(window.warehouse)
        except Exception as error:
            log.warning("Settling without a last look at the warehouse: %s", error)
        settlement = held.settlement(after, usage.id, self._clock.error)
        settlement.detail.update({"shown_by": usage.shown_by} if usage.shown_by else {})
        try:
            if held.may_be_running:
                usage.incomplete.add("left_running")
                spend = self._leave_running(replace(window, query_ids=held.running_ids))
            else:
                spend = self._charge(usage, settlement, held.snapshot)
        finally:  # After any other fault its lease lapses, and a later gate charges it.
            self.forget(usage, held)
        usage.billed[window.warehouse] += spend
        usage.ran_on[window.warehouse] += held.watch.done
        usage.settled_credits += held.statement_credits(self._clock.now())

    def charge_unreserved(
        self, account: AccountContext, usage: BudgetUsage, warehouse: str, ran: Span, query_id: str
    ) -> None:
        snapshot, task_key = account.snapshot(warehouse), usage.task_key
        budgets = tuple(account.shared_budgets(task_key, snapshot.at))
        window = Window(
            self._clock.new_id(), task_key, account.name, warehouse, *ran, snapshot.pricing, budgets
        )
        with self._ledger().transaction(snapshot.at, budgets) as transaction:
            transaction.open(window)
        held = OpenWindow(account, Decision("granted", window), snapshot, snapshot.at, busy=[ran], used=[ran])
        held.query_ids, held.ended = [query_id], [(ran[1], 1)]
        settlement = held.settlement(snapshot, usage.id, self._clock.error)
        usage.billed[warehouse] += self._charge(usage, settlement, snapshot)

    def forget(self, usage: BudgetUsage, held: OpenWindow) -> None:
        del usage.windows[held.key]
        if self._outbox:
            self._outbox.release(held.window.id)

    def statuses(self, need: Need) -> list[BudgetStatus]:
        """For a message, so it never fails."""
        now = self._clock.now()
        if not (budgets := need.account.shared_budgets(need.usage.task_key, now)) or self.own_bill:
            return (
                [BudgetStatus(Budget(refusals.OWN, need.limit, ""), Spend(), Spend())] if need.limit else []
            )
        with suppress(DexRefusal):
            return self._ledger().statuses(budgets, now)
        return []

    def deliver_outbox(self) -> None:
        if self._outbox:
            self._outbox.deliver(self._ledger(), self._clock.now())

    def _can_serve(self, held: OpenWindow, need: Need, seconds: float) -> bool:
        """Renews the window first, where the request needs more of it."""
        now, window, session = self._clock.now(), held.window, need.request.session
        if window.id not in need.opened and (window.is_prepaid or need.request.prepaid):
            return False
        new_day = now >= held.midnight_after(window.opened)
        other_limit = any(each.name == refusals.OWN and each.limit != need.limit for each in window.budgets)
        if not held.watch.running and (
            new_day or other_limit or held.may_have_suspended(now) or held.altered
        ):
            return False
        wanted = replace(
            window,
            pricing=window.pricing | need.raises.get(window.warehouse, window.pricing),
            sessions=tuple(dict.fromkeys(filter(None, [*window.sessions, session.id]))),
            aborts_detached=window.aborts_detached and session.aborts_detached and bool(need.request.send),
            queries=max(window.queries, held.watch.running + 1) if window.pricing.per_query else 1,
        )
        enforced = self._mode.enforces(need.account.policy)
        short = enforced and window.deadline - now - LAG < seconds
        worth_asking = held.decision.bound is None or now - held.asked_at > _ASK_AGAIN
        # While the ledger does not answer, only the watchdog waits for it.
        ledger_is_away = now - (held.unanswered_since or now) > LAG
        due = wanted != window or (short and worth_asking) or now >= held.renew_at
        if due and not (ledger_is_away or window.is_prepaid):
            # The longer a window has served, the more slack it asks for, so renewals stay few.
            deadline = now + seconds + MARGIN + min(30, now - window.opened)
            self.renew(need.usage, held, replace(wanted, deadline=deadline))
        if held.ended_by or now - (held.unanswered_since or now) > GRACE:
            return False
        if not enforced:
            return True
        window, now = held.window, self._clock.now()
        if (
            short
            and held.unanswered_since
            and held.decision.bound is None
            and window.deadline < now + seconds / 2
        ):
            return False  # It would be stopped by a deadline that only the outage keeps from moving.
        lease = window.held_until(now) if held.decision.lease_bound else window.deadline
        needed = 1 if window.id in need.opened or held.decision.bound is None else max(1, need.min_seconds)
        spare = LAG + session.set_up_took
        covered = window.pricing | wanted.pricing == window.pricing
        return covered and window.deadline - now - spare >= needed and lease - now - spare >= 1

    def _refuse_unless_it_can_wait(self, need: Need) -> None:
        if need.request.session.uncommitted or not self._mode.enforces(need.account.policy):
            raise DexRefusal("budget_held", "The task's own statements hold what is left. Retry it.")

    def _open(self, need: Need, key: tuple[str, str], seconds: float) -> OpenWindow | None:
        account, usage, session = need.account, need.usage, need.request.session
        policy, warehouse = account.policy, key[1]
        self.deliver_outbox()
        self.before_opening(account, warehouse)
        snapshot = account.snapshot(warehouse, fresher_than=1.0)
        if not snapshot.up and snapshot.pricing.never_suspends and need.request.verdict.cost:
            self._mode.object(policy, usage, refusals.never_suspends(warehouse))
        now, enforced = self._clock.now(), self._mode.enforces(policy)
        task_key, budgets = self._budgets(need, now)
        window = Window(
            self._clock.new_id(),
            task_key,
            *key,
            opened=now,
            deadline=now + seconds + MARGIN,
            pricing=snapshot.pricing | need.raises.get(warehouse, snapshot.pricing),
            budgets=budgets,
            sessions=(session.id,) if session.id else (),
            lease_until=None if need.request.prepaid else now,
            aborts_detached=session.aborts_detached and bool(need.request.send),
        )
        waited = now - (need.waiting_since or now)
        can_wait = enforced and not session.uncommitted and waited < policy.budget.max_wait
        expected = (
            min(seconds, need.estimate.high or _EXPECTED_IF_UNKNOWN) if need.request.verdict.cost else 0
        )
        # One more second covers the way to the server, and the timeout's rounding down.
        least = need.min_seconds + 1 + session.set_up_took
        request = WindowRequest(window, now, least, expected if can_wait else 0, enforced)

        decision = self._ask(request, snapshot)
        if self._end_lapsed(account, decision) and decision.answer != "granted" and enforced:
            return self._open(need, key, seconds)
        usage.note(decision.statuses)
        if decision.answer == "held" and can_wait:
            if need.waiting_since is None and decision.bound:
                log.info("Waiting for other tasks' holds on %s.", decision.bound.budget.name)
            need.waiting_since = need.waiting_since or now
            return None
        if decision.answer != "granted" and (enforced or decision.answer != "held"):
            self._mode.object(
                policy, usage, _denial(need, decision, now, None if session.uncommitted else waited)
            )

        held = usage.windows[key] = OpenWindow(account, decision, snapshot, now, active_at=now)
        need.opened.add(window.id)
        usage.reserved = max(usage.reserved, held.window.deadline - now)
        if usage.uptime is None and need.statement:
            usage.uptime = snapshot.uptime(need.estimate.seconds or 0)
        if (late := self._clock.now() - now) > MARGIN - 2 * LAG and not (
            decision.bound or held.window.is_prepaid
        ):
            # The ledger was slow to answer, which must not come out of the task's time.
            self.renew(usage, held, replace(held.window, deadline=held.window.deadline + 2 * late))
        return held

    def _budgets(self, need: Need, now: float) -> tuple[TaskKey, tuple[Budget, ...]]:
        task_key, policy = need.usage.task_key, need.account.policy
        budgets = need.account.shared_budgets(task_key, now)
        if need.limit and (self.own_bill or not budgets):
            task_key = replace(task_key, own_total=f"own:{need.usage.id}")
            budgets.insert(0, Budget(refusals.OWN, need.limit, task_key.own_total))
        if not budgets:
            self._mode.object(policy, need.usage, refusals.no_budget(policy))
        return task_key, tuple(budgets)

    def _ask(self, request: WindowRequest, snapshot: WarehouseSnapshot) -> Decision:
        outbox, window = self._outbox, request.window
        if outbox:
            outbox.make_room(window.id)
        try:
            decision = self._ledger().reserve(request, snapshot)
        except BaseException:
            if outbox:
                # The window may have been opened all the same. Left alone, it would expire and be charged.
                outbox.keep(Settlement(window, WindowUsage(), "refused", "ledger_unreachable"))
            raise
        if outbox and request.enforced and decision.answer != "granted":
            outbox.release(window.id)
        return decision

    def _end_lapsed(self, account: AccountContext, decision: Decision) -> bool:
        """Says whether that has freed anything."""
        if not decision.lapsed:
            return False
        now = self._clock.now()
        denied = decision.answer in ("spent", "held")
        lease_ended = decision.lease_bound and decision.window.held_until(now) < now + SHORTEST
        spent = (
            None if decision.by_holds else decision.bound if denied else lease_ended and decision.lease_bound
        )
        with suppress(DexRefusal):
            budget = spent.budget if spent and self._mode.enforces(account.policy) else None
            return abandoned.end_lapsed(decision.lapsed, account, self._ledger(), self._clock, budget)
        return False

    def _charge(self, usage: BudgetUsage, settlement: Settlement, before: WarehouseSnapshot) -> Spend:
        try:
            spend, statuses = self._ledger().settle(settlement, self._clock.now())
        except DexRefusal as error:
            log.warning("%s The charge is kept on this host, for the next task to deliver.", error)
            usage.incomplete.add("not_yet_in_ledger")
            if self._outbox:
                self._outbox.keep(settlement)
            return _if_alone(settlement, before)
        usage.note(statuses)
        return spend

    def _leave_running(self, window: Window) -> Spend:
        """A prepaid window is charged in full. A lease is charged later, by the gate that proves its end."""
        now = self._clock.now()
        with suppress(DexRefusal):  # Then it lapses or expires by itself.
            if window.is_prepaid:
                return self._ledger().expire({window.id: window.deadline}, now, "left_running")
            self._ledger().let_lapse(window, now)
        return Spend()


def _denial(need: Need, decision: Decision, now: float, waited: float | None) -> DexRefusal:
    assert decision.bound, "only a budget can deny a window"
    if decision.answer == "held":
        return refusals.held(decision.bound, waited)
    own_left = need.usage.seconds_left(need.limit, decision.window.pricing.rate, now)
    or_else = need.or_try if decision.answer == "too_short" and not need.request.prepaid else ""
    fix = need.fix(list(dict.fromkeys([*decision.statuses, decision.bound])), now, own_left, or_else)
    if decision.answer != "too_short":
        return refusals.denied(decision.bound, decision.window, fix)
    if need.request.prepaid:
        return refusals.over_estimate(Estimate(least=need.min_seconds), decision.room, decision.bound, fix)
    return refusals.over_estimate(need.estimate, decision.room, decision.bound, fix)


def _if_alone(settlement: Settlement, before: WarehouseSnapshot) -> Spend:
    """The charge if nobody else has paid for any of it."""
    if settlement.window.pricing.per_query:
        return Spend.of(settlement.usage.query_seconds, settlement.window.pricing.rate)
    timeline = Timeline()
    for snapshot in filter(None, (before, settlement.usage.after)):
        timeline.observe(snapshot)
    return timeline.settle(settlement.window, settlement.usage)
