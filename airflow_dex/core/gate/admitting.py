"""Takes a request from the guard's verdict to the moment it may be sent: estimated, reserved and timed."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import reduce
from operator import or_

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.warehouse import SERVERLESS, Pricing
from airflow_dex.core.gate import acceleration, refusals, timeouts
from airflow_dex.core.gate.clock import Clock
from airflow_dex.core.gate.estimating import Estimator
from airflow_dex.core.gate.life_cycle import Cause, Request, Reservation, Withdrawn
from airflow_dex.core.gate.mode import Mode
from airflow_dex.core.gate.open_window import OpenWindow
from airflow_dex.core.gate.running import Running
from airflow_dex.core.gate.session import Session
from airflow_dex.core.gate.usage import BudgetUsage
from airflow_dex.core.gate.windows import Need, Windows
from airflow_dex.core.snowflake import catalog
from airflow_dex.guard import Cost, Verdict, WarehouseChange

ALLOWANCE = 30.0
"""The seconds by which a task's callbacks and dbt's on-run-end hooks may pass its own budget, all together."""

_MAX_PAUSE = 5.0


@dataclass(frozen=True)
class Admitter:
    clock: Clock
    mode: Mode
    windows: Windows
    estimator: Estimator
    lock: AbstractContextManager[object]
    time_left: Callable[[], float]
    stopping: Callable[[], bool]

    def need_of(self, request: Request, usage: BudgetUsage) -> Need | None:
        """None for a request that is free."""
        session, verdict, raises = request.session, request.verdict, {}
        account, policy = session.rules.account, session.rules.account.policy
        with self.mode.objecting(policy, usage):
            raises = _raised_pricing(session, verdict)
        named = [name or session.warehouse for name in verdict.warehouses] if verdict.cost else []
        named = list(request.prepaid.warehouses) if request.prepaid and request.prepaid.warehouses else named
        # With no warehouse Snowflake can spend nothing, unless code takes the session to one.
        if None in named and (session.pinned or verdict.runs_code):
            keeps = session.rules.keeps_warehouse
            self.mode.object(
                policy, usage, refusals.session_has_no_warehouse() if keeps else refusals.no_warehouse(policy)
            )
        if not (warehouses := list(dict.fromkeys([*filter(None, named), *raises]))):
            return None
        usage.warehouse, usage.limit = warehouses[0], usage.budget or session.rules.budget
        for name in (name for name in warehouses if not name.startswith(SERVERLESS) or not request.prepaid):
            account.needs.add(("warehouse", name))
            with self.mode.objecting(policy, usage):
                refusals.must_be_listed(policy, name)
        limit = usage.limit
        if limit and request.cleans_up:
            rate = account.snapshot(warehouses[0], fresher_than=math.inf).pricing.rate
            limit = limit.plus(Spend.of(ALLOWANCE, rate))
        return Need(request, usage, warehouses, limit, raises)

    def admit(self, need: Need, begin: Callable[[Running], Running]) -> Running:
        """`begin` is called under the gate's lock, so that the windows are not settled as idle in between."""
        request, session = need.request, need.request.session
        if request.verdict.cost is Cost.BILLED and request.sql:
            size = need.account.snapshot(need.warehouses[0], fresher_than=math.inf).size
            need.statement, need.estimate = self.estimator.estimate(
                session, request.sql, request.verdict, size, request.node, self.clock.now()
            )
            need.repeats = self.estimator.repeats(
                session, request.sql, request.verdict, need.statement, self.clock.now()
            )
        # Waiting and setting up both take time, so after either everything is looked at again.
        while True:
            if request.is_withdrawn():
                raise Withdrawn
            with self.lock:
                seconds = timeouts.window_seconds(self._limits(need), request.prepaid)
                accelerated = acceleration.check(need, self.mode)
                if windows := self.windows.cover(need, seconds):
                    timeout, cause = self._timeout(need, windows)
                    to_send = timeout and timeouts.to_send(session, timeout)
                    if not (request.send and session.settings_for(to_send)):
                        reservation = self._reservation(need, windows, timeout, cause, accelerated)
                        return begin(Running(reservation, session, need.usage, windows))
            if windows and request.send:
                session.set_up(request.send, to_send, self.clock)
            else:
                waited = self.clock.now() - (need.waiting_since or self.clock.now())
                pause = min(_MAX_PAUSE, 0.5 + waited / 20)
                self.clock.wait(pause, lambda: self.stopping() or request.is_withdrawn())

    def admit_free(self, request: Request, usage: BudgetUsage) -> Running:
        session, timeout = request.session, None
        if session.is_timed and not request.send:
            timeout = timeouts.unbudgeted(session, self.time_left())
        elif session.is_timed and request.send:
            wanted = timeouts.for_free_request(session, request.sql, request.verdict, self.time_left())
            if wanted != session.timeout or session.abort_is_set > session.aborts_detached:
                session.set_up(request.send, wanted, self.clock)
        return Running(Reservation(self.clock.new_id(), self.clock.now(), timeout), session, usage, [])

    def _limits(self, need: Need) -> timeouts.Limits:
        """Refuses a request that the task's own limits leave no time for."""
        request, policy, now = need.request, need.account.policy, self.clock.now()
        rate = sum(
            need.raises.get(name, need.account.snapshot(name, fresher_than=math.inf).pricing).rate
            for name in need.warehouses
        )
        own_budget = need.usage.seconds_left(need.limit, rate, now)
        limits = timeouts.of_task(request.session, request.verdict, own_budget, self.time_left())
        own = limits["own_budget"]
        with self.mode.objecting(policy, need.usage):
            if self.stopping():
                raise refusals.stopped()
            if limits["execution_timeout"] < 1:
                raise refusals.out_of_time()
            if need.limit and own < 1 and not need.usage.has_objection_to(refusals.OWN):
                fix = need.fix(self.windows.statuses(need), now)
                raise refusals.own_budget_spent(need.limit, need.usage.used(now), fix)
            if need.limit and not request.prepaid and need.min_seconds > int(own) > 0:
                fix = need.fix(self.windows.statuses(need), now, or_else=need.or_try)
                raise refusals.over_estimate(need.estimate, int(own), None, fix)
        return {cause: max(1, seconds) for cause, seconds in limits.items()}

    def _timeout(self, need: Need, windows: list[OpenWindow]) -> tuple[int | None, Cause]:
        deadline, request = min(held.window.deadline for held in windows), need.request
        if not request.session.is_timed:
            return None, "user"
        if request.prepaid:
            return timeouts.for_prepaid_work(request.prepaid, deadline, self.time_left(), self.clock.now())
        return timeouts.for_billed_request(request.session, self._limits(need), deadline, self.clock.now())

    def _reservation(
        self, need: Need, windows: list[OpenWindow], timeout: int | None, cause: Cause, accelerated: list[str]
    ) -> Reservation:
        verdict, prepaid = need.request.verdict, need.request.prepaid
        marked = verdict.outside_spend | {acceleration.ACCELERATION}
        return Reservation(
            id=self.clock.new_id(),
            started=self.clock.now(),
            timeout=timeout,
            cause=cause,
            windows=tuple(held.window for held in windows),
            snapshots=tuple(held.snapshot for held in windows),
            limit=need.limit,
            cost=verdict.cost,
            statements=verdict.statements,
            has_steps=verdict.has_steps,
            writes_rows=verdict.writes_rows,
            incomplete={
                held.window.warehouse: (
                    marked if held.window.warehouse in accelerated else verdict.outside_spend
                )
                | ({"approximate"} if held.window.pricing.per_query else set())
                for held in windows
            },
            raises=need.raises,
            statement=need.statement,
            estimate=need.estimate,
            repeats=need.repeats,
            uptime=need.usage.uptime,
            too_long=prepaid.too_long if prepaid else "",
            policy=need.account.portable_policy,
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
        if steps[0].creates and not catalog.has(session.metadata, "WAREHOUSE", (name,)):
            continue  # Its first statement is charged from when it started.
        now, future = account.snapshot(name), account.foresee(name, steps)
        resumes = any(step.resumes for step in steps)
        if future[-1].pricing.never_suspends and (resumes or not now.pricing.never_suspends):
            raise refusals.never_suspends(name)
        most = reduce(or_, (snapshot.pricing for snapshot in future), now.pricing)
        if resumes or most != now.pricing:
            raised[name] = most
    return raised
