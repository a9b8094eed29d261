"""Takes a request from the guard's verdict to the moment it may be sent: estimated, reserved and timed.

A billed request's timeout is the least of the task's own budget, its execution_timeout, the user's own timeout, and the
deadline of its windows. A free request is not held to any budget.
"""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from operator import or_
from typing import Protocol

from airflow_dex.core.billing.admission import Decision, WindowRequest
from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import OWN, Budget, BudgetStatus, TaskKey
from airflow_dex.core.billing.warehouse import SERVERLESS, Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import GRACE, Window
from airflow_dex.core.estimator import Estimate, Statement
from airflow_dex.core.gate import abandoned, refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.core.gate.mode import SWITCH_READ_EVERY
from airflow_dex.core.gate.reading import Estimator
from airflow_dex.core.gate.session import MAX_TIMEOUT, ROUNDING, Send, Session
from airflow_dex.core.gate.tries import Tries
from airflow_dex.core.gate.window import OpenWindow
from airflow_dex.core.gate.work import LAG, MARGIN, UNREAD, Cause, Delegated, Reservation, Withdrawn
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.core.snowflake import catalog
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Cost, Verdict, WarehouseChange, lexer

log = logging.getLogger(__name__)

ALLOWANCE = 30.0
"""The seconds by which a task's callbacks and dbt's on-run-end hooks may pass its own budget, all together."""

ACCELERATION = "query_acceleration"
"""Query acceleration is billed on top of a warehouse, and no timeout caps it."""

_MAX_PAUSE = _ASK_AGAIN = 5.0
_EXPECTED_IF_UNKNOWN = _ALTER_WAREHOUSE_TAKES = 60.0
_FREE_TAKES = 30
_MAY_BE_SLOW = re.compile(r"\bCLONE\b|\bON\s+ALL\b|\b(UN)?DROP\s+(DATABASE|SCHEMA)\b", re.IGNORECASE)

Limits = dict[Cause, float]
"""The seconds that each limit leaves."""


@dataclass(frozen=True)
class Request:
    session: Session
    verdict: Verdict = UNREAD
    sql: str = ""
    """Only for the estimate."""
    send: Send | None = None
    """Sets the session's timeout. None where the timeout travels with the request."""
    holder: BudgetHolder | None = None
    """By default, the task's."""
    node: str = ""
    delegated: Delegated | None = None
    is_withdrawn: Callable[[], bool] = lambda: False
    """True once the client has cancelled the request."""
    is_cleanup: bool = False
    """True for work after the task's own, such as a callback's. That may pass the task's own budget by a little."""


class Task(Protocol):
    """What an admission needs to know of the gate's task."""

    estimator: Estimator
    stopping: bool
    pays_own_bill: bool
    tries: Tries

    def time_left(self) -> float: ...
    def before_window(self, account: AccountContext, warehouse: str) -> None: ...


class PendingRequest:
    """One request on its way to a reservation. It is free if it has no `warehouses`."""

    def __init__(self, request: Request, holder: BudgetHolder, task: Task) -> None:
        self._request, self._holder, self._task = request, holder, task
        self._session, self._account = request.session, request.session.rules.account
        self._clock, self._mode, self._policy = self._account.clock, self._account.mode, self._account.policy
        self._caps = self._mode.caps
        """The mode's `caps`, copied only between steps, since another thread may see the switch at any time."""
        self._raises: dict[str, Pricing] = {}
        with self._mode.warn_on_refusal(holder):
            self._raises = _raised_pricing(self._session, request.verdict)
        self.warehouses = self._find_warehouses()
        self._limit = holder.budget or self._session.rules.budget
        if self._limit and self.warehouses and request.is_cleanup:
            rate = self._last_seen(self.warehouses[0]).pricing.rate
            self._limit = self._limit.plus(Spend.of(ALLOWANCE, rate))
        self._statement: Statement | None = None
        self._estimate, self._repeats = Estimate(), False
        self._waiting_since: float | None = None
        self._opened: set[str] = set()
        """The ids of the windows that were opened for this request."""

    def admit(self) -> tuple[Reservation, list[OpenWindow]]:
        """Return once the request has its windows and its timeout, and its time has started."""
        request, session = self._request, self._session
        if not self.warehouses:
            timeout = self._set_free_timeout()
            return Reservation(self._clock.new_id(), self._clock.now(), timeout, alters=self._alters), []
        self._find_estimate()
        # Waiting and setting up both take time, so after either everything is looked at again.
        while True:
            if request.is_withdrawn():
                raise Withdrawn
            with self._holder.admitting:
                seconds = self._window_seconds()
                accelerated = self._check_acceleration()
                if windows := self._cover(seconds):
                    if any(held.decision.bound for held in windows):  # A budget would shorten the timeout.
                        self._mode.is_lifted(fresher_than=SWITCH_READ_EVERY)
                    self._caps &= self._mode.caps
                    timeout, cause = self._choose_timeout(windows)
                    to_send = session.timeout_to_send(timeout) if timeout else self._uncapped_timeout()
                    if not (request.send and session.settings_for(to_send)):
                        reservation = self._reservation(windows, timeout, cause, accelerated)
                        self._holder.begin(reservation, windows)
                        return reservation, windows
            if windows and request.send:
                session.set_up(request.send, to_send)
            elif self._caps and self._mode.is_lifted(fresher_than=SWITCH_READ_EVERY):
                self._caps = False
            else:
                pause = min(_MAX_PAUSE, 0.5 + self._waited / 20)
                self._clock.wait(pause, lambda: self._task.stopping or request.is_withdrawn())

    # What it needs

    def _find_warehouses(self) -> list[str]:
        session, verdict, delegated = self._session, self._request.verdict, self._request.delegated
        named = [name or session.warehouse for name in verdict.warehouses] if verdict.cost else []
        named = list(delegated.warehouses) if delegated and delegated.warehouses else named
        # With no warehouse Snowflake can spend nothing, unless code takes the session to one.
        if None in named and (session.pinned or verdict.runs_code):
            keeps = session.rules.keeps_warehouse
            self._refuse(
                refusals.session_has_no_warehouse() if keeps else refusals.no_warehouse(self._policy)
            )
        if warehouses := list(dict.fromkeys([*filter(None, named), *self._raises])):
            self._holder.note_target(warehouses[0], self._holder.budget or session.rules.budget)
        for name in (name for name in warehouses if not (delegated and name.startswith(SERVERLESS))):
            self._account.note_needs(("warehouse", name))
            with self._mode.warn_on_refusal(self._holder):
                refusals.must_be_listed(self._policy, name)
        return warehouses

    def _find_estimate(self) -> None:
        request, estimator = self._request, self._task.estimator
        if request.verdict.cost is Cost.BILLED and request.sql:
            asked, now = (self._session, request.sql, request.verdict), self._clock.now()
            size = self._last_seen(self.warehouses[0]).size
            self._statement, self._estimate = estimator.estimate(*asked, size, request.node, now)
            self._repeats = estimator.repeats(*asked, self._statement, now)

    @property
    def _alters(self) -> bool:
        words = [token[1].upper() for token in islice(lexer.pattern("").finditer(self._request.sql), 2)]
        return self._mode.enforces and words[0] in ("ALTER", "DROP") and words[1] != "SESSION"

    @property
    def _min_seconds(self) -> float:
        """The fewest seconds with which the work can succeed."""
        if self._request.delegated:
            return self._request.delegated.least
        # An estimate refuses for good, so any later try is one that a person asked for, or that failed otherwise.
        gets_a_real_try = self._holder.task_key.try_number > 1 or self._request.is_cleanup
        return 0 if gets_a_real_try or self._session.rules.ignore_estimate else self._estimate.least

    def _check_acceleration(self) -> list[str]:
        """Return the warehouses that may accelerate the request. Refuses it if that could pass a budget."""
        account, verdict, names = self._account, self._request.verdict, []
        for name in self.warehouses if verdict.cost is Cost.BILLED else ():
            is_open = (account.name, name) in self._holder.windows
            seen = account.snapshot(name, fresher_than=math.inf if is_open else 1)
            if seen.accelerated or _accelerates(verdict):
                account.note_needs(("outside_spend", ACCELERATION))
                names.append(name)
        if names and refuses_acceleration(self._policy, self._holder.task_key, [self._limit]):
            self._refuse(refusals.accelerated(names[0], self._policy))
        return names

    def _last_seen(self, warehouse: str) -> WarehouseSnapshot:
        return self._account.snapshot(warehouse, fresher_than=math.inf)

    # Its windows

    def _window_seconds(self) -> float:
        limits, delegated = self._limits(), self._request.delegated
        if delegated:
            limits["own_budget"] += delegated.start_up
        return (delegated and delegated.seconds) or min(limits.values())

    def _cover(self, seconds: float) -> list[OpenWindow] | None:
        """Find or open a window of up to `seconds` on each warehouse. None means to wait, and ask again."""
        holder, keys = self._holder, [(self._account.name, warehouse) for warehouse in self.warehouses]
        holder.flush(keep=keys)
        windows = []
        for key in keys:
            held = holder.windows.get(key)
            if held and not self._can_use(held, seconds):
                if not held.running:
                    holder.settle(held)
                    held = None
                elif self._session.uncommitted or not self._caps:
                    raise DexRefusal("budget_held", "The task's own statements hold what is left. Retry it.")
                else:
                    return None
            if not (held := held or self._open(key[1], seconds)):
                holder.flush()  # Nobody waits while holding an idle window.
                return None
            windows.append(held)
        return windows

    def _can_use(self, held: OpenWindow, seconds: float) -> bool:
        """Whether an open window can serve the request. It is renewed first, if the request needs more of it."""
        now, window, session = self._clock.now(), held.window, self._session
        is_new = window.id in self._opened
        if not is_new and (window.is_delegated or self._request.delegated):
            return False
        has_other_limit = any(each.name == OWN and each.limit != self._limit for each in window.budgets)
        if held.is_stale(now) or (has_other_limit and not held.running):
            return False
        wanted = replace(
            window,
            pricing=window.pricing | self._raises.get(window.warehouse, window.pricing),
            sessions=tuple(dict.fromkeys(filter(None, [*window.sessions, session.id]))),
            aborts_detached=window.aborts_detached and session.aborts_detached and bool(self._request.send),
            queries=max(window.queries, held.running + 1) if window.pricing.per_query else 1,
        )
        is_short = self._caps and window.deadline - now - LAG < seconds
        is_worth_asking = held.decision.bound is None or now - held.asked_at > _ASK_AGAIN
        is_due = wanted != window or (is_short and is_worth_asking) or now >= held.renew_at
        # While the ledger does not answer, only the watchdog waits for it.
        if is_due and held.unanswered_for(now) <= LAG and not window.is_delegated:
            # The longer a window has served, the more slack it asks for, so renewals stay few.
            held.renew(replace(wanted, deadline=now + seconds + MARGIN + min(30, now - window.opened)))
        window, now, is_unbound = held.window, self._clock.now(), held.decision.bound is None
        if held.ended_by or held.is_stale(now):
            return False
        if held.unanswered_for(now) > GRACE:
            return self._mode.enforces and not self._caps
        if not self._caps:
            return True
        if is_short and held.unanswered_since and is_unbound and window.deadline < now + seconds / 2:
            return False  # The request would be stopped by a deadline that only the outage keeps from moving.
        lease = window.held_until(now) if held.decision.lease_bound else window.deadline
        needed = 1 if is_new or is_unbound else max(1, self._min_seconds)
        start = now + LAG + session.set_up_takes
        is_priced = window.pricing | wanted.pricing == window.pricing
        return is_priced and window.deadline - start >= needed and lease - start >= 1

    def _open(self, warehouse: str, seconds: float) -> OpenWindow | None:
        account, holder, ledger = self._account, self._holder, self._holder.ledger
        with self._mode.unless_lifted():
            ledger.deliver_outbox()
        self._task.before_window(account, warehouse)
        snapshot = account.snapshot(warehouse, fresher_than=1.0)
        if not snapshot.up and snapshot.pricing.never_suspends and self._request.verdict.cost:
            self._refuse(refusals.never_suspends(warehouse))
        can_wait = self._caps and not self._session.uncommitted
        can_wait &= self._waited < self._policy.budget.max_wait
        request = self._window_request(warehouse, snapshot, seconds, can_wait=can_wait)
        decision = self._reserve(request, snapshot)
        is_denied = decision.answer != "granted"
        if (
            decision.lapsed
            and abandoned.end_lapsed(decision, account, ledger.get())
            and is_denied
            and self._caps
        ):
            return self._open(warehouse, seconds)
        holder.note_statuses(decision.statuses)
        if decision.answer == "held" and can_wait:
            if self._waiting_since is None and decision.bound:
                log.info("Waiting for other tasks' holds on %s.", decision.bound.budget.name)
            self._waiting_since = self._waiting_since or request.now
            return None
        if is_denied and self._caps:
            raise self._denial(decision)
        if is_denied and decision.answer != "held":
            self._refuse(self._denial(decision))

        held = OpenWindow(ledger, account, decision, snapshot, request.now)
        holder.add_window(held, snapshot.uptime(self._estimate.seconds or 0) if self._statement else None)
        self._opened.add(held.window.id)
        late = self._clock.now() - request.now
        if late > MARGIN - 2 * LAG and not (decision.bound or held.window.is_delegated):
            # The ledger was slow to answer, which must not come out of the task's time.
            held.renew(replace(held.window, deadline=held.window.deadline + 2 * late))
        return held

    def _reserve(self, request: WindowRequest, snapshot: WarehouseSnapshot) -> Decision:
        """Reserve a window. With the budgets off, it opens even if the ledger is down, and is charged later."""
        with nullcontext() if self._caps else self._mode.unless_lifted():
            return self._holder.ledger.reserve(request, snapshot)
        # The ledger may have opened the first id, whose release waits in the outbox.
        window = replace(request.window, id=self._clock.new_id(), is_unreserved=True)
        return Decision("granted", window.only_recorded(self._clock.now()))

    def _window_request(
        self, warehouse: str, snapshot: WarehouseSnapshot, seconds: float, *, can_wait: bool
    ) -> WindowRequest:
        request, session, task_key = self._request, self._session, self._holder.task_key
        budgets = self._account.shared_budgets(task_key, self._clock.now())
        if self._limit and (self._task.pays_own_bill or not budgets):
            task_key = replace(task_key, own_total=f"own:{self._holder.id}")
            budgets.insert(0, Budget(OWN, self._limit, task_key.own_total))
        if not budgets:
            self._refuse(refusals.no_budget(self._policy))
        now = self._clock.now()
        stops_within = request.delegated.stops_within if request.delegated and not self._is_prepaid else 0.0
        window = Window(
            self._clock.new_id(),
            self._account.stamped(task_key),
            self._account.name,
            warehouse,
            opened=now,
            deadline=now + seconds + MARGIN,
            pricing=snapshot.pricing | self._raises.get(warehouse, snapshot.pricing),
            budgets=tuple(budgets),
            sessions=(session.id,) if session.id else (),
            lease_until=None if self._is_prepaid else now,
            stops_within=stops_within or 0.0,
            aborts_detached=session.aborts_detached and bool(request.send),
            process=self._task.tries.processes.own,
        )
        # One more second covers the way to the server, and the timeout's rounding down.
        least = self._min_seconds + 1 + min(session.set_up_takes, MARGIN)
        expected = min(seconds, self._estimate.high or _EXPECTED_IF_UNKNOWN)
        worth_waiting_for = expected if can_wait and request.verdict.cost else 0
        return WindowRequest(window, now, least, worth_waiting_for, self._caps)

    @property
    def _is_prepaid(self) -> bool:
        delegated = self._request.delegated
        pricings = (self._last_seen(name).pricing for name in self.warehouses)
        return bool(delegated and is_prepaid(delegated.stops_within, pricings))

    @property
    def _waited(self) -> float:
        return self._clock.now() - (self._waiting_since or self._clock.now())

    # Its timeout

    def _limits(self) -> Limits:
        """What the task's own limits leave. Refuses a request that they leave no time for."""
        verdict = self._request.verdict
        rate = sum(self._raises.get(name, self._last_seen(name).pricing).rate for name in self.warehouses)
        spare = self._holder.seconds_left(self._limit, rate) - max(1, self._min_seconds)
        if self._holder.unconfirmed_seconds > max(0, spare / 10):
            self._holder.confirm_quick_statements()
        # The user's timeout may apply to each step, so it does not bound a request that has several.
        users = None if verdict.has_steps else self._session.users_timeout
        limits: Limits = {
            "own_budget": self._holder.seconds_left(self._limit, rate) + ROUNDING,
            "execution_timeout": self._task.time_left() - LAG,
            "user": min(users or MAX_TIMEOUT, MAX_TIMEOUT if verdict.cost else _ALTER_WAREHOUSE_TAKES),
        }
        with self._mode.warn_on_refusal(self._holder):
            if self._task.stopping:
                raise refusals.stopped()
            if limits["execution_timeout"] < 1:
                raise refusals.out_of_time()
            self._check_own_budget(limits["own_budget"], rate)
        return {cause: max(1, seconds) for cause, seconds in limits.items()}

    def _choose_timeout(self, windows: list[OpenWindow]) -> tuple[int | None, Cause]:
        """The timeout and what set it. The session's present timeout is kept where it can be."""
        session, delegated = self._session, self._request.delegated
        deadline = min(held.window.deadline for held in windows)
        if not (session.is_timed and self._caps):
            return None, "user"
        if delegated:
            seconds = min(delegated.seconds or math.inf, deadline - self._clock.now()) - delegated.last_step
            limits: Limits = {"prepaid": seconds, "execution_timeout": self._task.time_left() - LAG}
            return max(1, int(min(*limits.values(), MAX_TIMEOUT))), min(limits, key=limits.__getitem__)
        limits, now = self._limits(), self._clock.now()
        limits["shared_budget"] = deadline - now - LAG
        cause = min(limits, key=lambda each: math.floor(min(limits[each], MAX_TIMEOUT + 1)))
        most = min(limits[cause], MAX_TIMEOUT)
        # Some limits run down while the timeout is being set: the own budget does beside another statement.
        is_ticking = cause != "user" and (cause != "own_budget" or self._holder.spend_rate > 0)
        lead = 2 * session.set_up_takes + 0.05 if is_ticking and self._request.send else 0
        # A session that sends many statements gives up 1% of its time, and is spared a SET each second.
        slack = min(10, int(most) // 100)
        if session.timeout and most - slack - 2 - lead < session.timeout <= most + 1e-6:
            return session.timeout, cause
        return max(1, int(most - lead) - (slack if now - session.set_up_at < 2 else 0)), cause

    def _uncapped_timeout(self) -> int | None:
        """The timeout for a session whose budgets are switched off, in place of the one that they gave it."""
        session = self._session
        return (
            max(session.timeout or 0, session.unbudgeted_timeout(self._task.time_left()))
            if session.is_timed
            else None
        )

    def _set_free_timeout(self) -> int | None:
        """Keep the session's timeout where that is surely long enough, since changing it takes a round trip.

        Returns the timeout only where it travels with the request.
        """
        session, sql, verdict = self._session, self._request.sql, self._request.verdict
        if not session.is_timed:
            return None
        longer = session.unbudgeted_timeout(self._task.time_left())
        if not self._request.send:
            return longer
        only_changes_session = not (verdict.creates or verdict.transaction == "end") or (
            session.is_plumbing(sql) and not session.uncommitted
        )
        is_short = not only_changes_session and (session.timeout or _FREE_TAKES) < _FREE_TAKES
        if (is_short or _MAY_BE_SLOW.search(sql)) and longer > (session.timeout or 0):
            session.set_up(self._request.send, longer)
        elif session.must_unset_abort:
            session.set_up(self._request.send, session.timeout)
        return None

    def _reservation(
        self, windows: list[OpenWindow], timeout: int | None, cause: Cause, accelerated: list[str]
    ) -> Reservation:
        verdict, delegated, now = self._request.verdict, self._request.delegated, self._clock.now()
        incomplete = {held.window.warehouse: verdict.outside_spend for held in windows}
        for name in accelerated:
            incomplete[name] |= {ACCELERATION}
        for name in (held.window.warehouse for held in windows if held.window.pricing.per_query):
            incomplete[name] |= {"approximate"}
        return Reservation(
            id=self._clock.new_id(),
            started=now,
            timeout=timeout,
            cause=cause,
            windows=tuple(held.window for held in windows),
            snapshots=tuple(held.snapshot for held in windows),
            limit=self._limit,
            cost=verdict.cost,
            statements=verdict.statements,
            has_steps=verdict.has_steps,
            alters=self._alters,
            writes_rows=verdict.writes_rows,
            incomplete=incomplete,
            raises=self._raises,
            statement=self._statement,
            estimate=self._estimate,
            repeats=self._repeats,
            uptime=self._holder.uptime,
            is_delegated=bool(delegated),
            too_long=delegated.too_long if delegated else "",
            policy={**self._account.portable_policy, "is_lifted": self._mode.enforces and not self._caps},
            used=self._holder.surely_used(now),
        )

    # Its refusals

    def _refuse(self, refusal: DexRefusal) -> None:
        self._mode.refuse_or_warn(refusal, self._holder)

    def _check_own_budget(self, left: float, rate: float) -> None:
        holder, limit = self._holder, self._limit
        is_spent = left < 1 and not holder.was_warned_of_own_budget
        is_too_short = limit and not self._request.delegated and self._min_seconds > int(left) > 0
        if not (limit and (is_spent or is_too_short)):
            return
        now = self._clock.now()
        used, surely_left = holder.used(now), holder.seconds_left(limit, rate, holder.surely_used(now))
        fix = self._fix(self._statuses(), or_else="" if is_spent else self._or_try)
        if self._caps and int(surely_left + ROUNDING) >= max(1, self._min_seconds):
            raise refusals.time_not_proved(limit, fix)
        if is_spent:
            raise refusals.own_budget_spent(limit, used, fix)
        raise refusals.over_estimate(self._estimate, int(left), None, fix)

    def _denial(self, decision: Decision) -> DexRefusal:
        assert decision.bound, "only a budget can deny a window"
        if decision.answer == "held":
            return refusals.held(decision.bound, None if self._session.uncommitted else self._waited)
        own_left = self._holder.seconds_left(self._limit, decision.window.pricing.rate)
        or_else = self._or_try if decision.answer == "too_short" and not self._request.delegated else ""
        fix = self._fix(list(dict.fromkeys([*decision.statuses, decision.bound])), own_left, or_else)
        if decision.answer != "too_short":
            return refusals.denied(decision.bound, decision.window, fix)
        estimate = Estimate(least=self._min_seconds) if self._request.delegated else self._estimate
        return refusals.over_estimate(estimate, decision.room, decision.bound, fix)

    @property
    def _or_try(self) -> str:
        """How to get past the estimate."""
        return " Or clear the task, which then runs up to its budget." if self._holder.task_key.run_id else ""

    def _fix(
        self, statuses: Sequence[BudgetStatus], own_left: float = math.inf, or_else: str = ""
    ) -> refusals.Fix:
        """The task starts again from the top, so it needs the time that it has used too."""
        pricing = reduce(
            or_, [*(self._last_seen(name).pricing for name in self.warehouses), *self._raises.values()]
        )
        likely = self._estimate.high or 2 * self._estimate.low
        seconds = max(self._min_seconds, min(own_left, max(likely, _EXPECTED_IF_UNKNOWN)))
        shortage = refusals.Shortage(
            self._policy, self._holder.task_key, pricing, self._limit, statuses, self._is_prepaid
        )
        return shortage.fix(self._holder.used(self._clock.now()).seconds + seconds, or_else)

    def _statuses(self) -> list[BudgetStatus]:
        """The budgets that pay the bill. They are for a message, so this never fails."""
        now = self._clock.now()
        if (
            not (budgets := self._account.shared_budgets(self._holder.task_key, now))
            or self._task.pays_own_bill
        ):
            return [BudgetStatus(Budget(OWN, self._limit, ""), Spend(), Spend())] if self._limit else []
        with suppress(DexRefusal):
            return self._holder.ledger.get().statuses(budgets, now)
        return []


def is_prepaid(stops_within: float | None, pricings: Iterable[Pricing]) -> bool:
    """Whether no lease can hold delegated work: it cannot be stopped, or can cause minimums that nobody sees."""
    return stops_within is None or any(pricing.has_short_tail for pricing in pricings)


def refuses_acceleration(policy: Policy, task_key: TaskKey, own: Iterable[Amount | None]) -> bool:
    """A budget in seconds still holds under query acceleration. One in credits or dollars does not."""
    limits = [*own, *(budget.limit for budget in shared_budgets(policy, task_key, 0))]
    in_money = any(limit and limit.unit != "seconds" for limit in limits)
    return in_money and ACCELERATION not in policy.snowflake.allow_outside_spend


def _accelerates(verdict: Verdict) -> bool:
    return any(
        name == "ENABLE_QUERY_ACCELERATION" and str(value).upper() == "TRUE"
        for change in verdict.warehouse_changes
        for name, value in change.settings
    )


def _raised_pricing(session: Session, verdict: Verdict) -> dict[str, Pricing]:
    """The warehouses that the request resumes or makes more expensive, with the pricing that it takes them to."""
    account = session.rules.account
    changes: dict[str, list[WarehouseChange]] = {}
    for change in verdict.warehouse_changes:
        if (change.resumes or change.settings) and (name := change.warehouse or session.warehouse):
            changes.setdefault(name, []).append(change)
    raised = {}
    for name, steps in changes.items():
        if steps[0].creates and not session.look_up(catalog.has, "WAREHOUSE", (name,)):
            continue  # Its first statement is charged from when it started.
        now, future = account.snapshot(name), account.foresee(name, steps)
        resumes = any(step.resumes for step in steps)
        if future[-1].pricing.never_suspends and (resumes or not now.pricing.never_suspends):
            raise refusals.never_suspends(name)
        most = reduce(or_, (snapshot.pricing for snapshot in future), now.pricing)
        if resumes or most != now.pricing:
            raised[name] = most
    return raised
