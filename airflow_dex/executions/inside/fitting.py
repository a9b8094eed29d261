"""Checks that a plan's own timeouts fit every budget, and says what to reserve for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from airflow_dex.core.billing.admission import last_that_fits, prepaid_share, with_later_periods
from airflow_dex.core.billing.amounts import Spend, show_seconds
from airflow_dex.core.billing.budgets import OWN, Budget
from airflow_dex.core.billing.holds import Group, hold
from airflow_dex.core.billing.warehouse import MINIMUM, Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.admitting import is_prepaid, refuses_acceleration
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.session import Session
from airflow_dex.core.gate.work import MARGIN, Delegated
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.inside.plan import LONGEST, Plan
from airflow_dex.guard import WarehouseChange

_HANDOVER = 10.0
"""Seconds held for Snowflake to start each step."""

_LEAST_WAIT = 2.0

_RESERVES_WITHIN = 5.0
"""Seconds from the check until the windows open. A paid tail runs down meanwhile."""


def fit(gate: Gate, session: Session, plan: Plan, changes: Sequence[WarehouseChange] = ()) -> Delegated:
    """Return what to reserve for a plan, or refuse the plan before anything is spent.

    `changes` are the changes that the work makes to its warehouses.
    """
    holder, account, policy = gate.holder, session.rules.account, session.rules.account.policy
    holder.note_target(plan.places[0], session.rules.budget)
    for name in plan.warehouses:
        with account.mode.warn_on_refusal():
            refusals.must_be_listed(policy, name)
    gate.recover(account)

    snapshots = {name: account.snapshot(name) for name in plan.places}
    accelerated = [name for name, snapshot in snapshots.items() if snapshot.accelerated]
    if accelerated and refuses_acceleration(policy, gate.task_key, [holder.limit]):
        account.mode.refuse_or_warn(refusals.accelerated(accelerated[0], policy))

    pricing = {name: snapshot.pricing for name, snapshot in snapshots.items()}
    for name in plan.warehouses:
        if own := [change for change in changes if change.warehouse == name]:
            pricing[name] = reduce(or_, (each.pricing for each in account.foresee(name, own)), pricing[name])
    slack = _HANDOVER * plan.handovers + _extra_minimums(plan, pricing)
    least = plan.bound + _LEAST_WAIT if plan.open_ended else plan.bound
    stops_within = plan.bound if plan.open_ended else plan.stops_within
    prepaid, rooms = is_prepaid(stops_within, pricing.values()), {"": math.inf}
    clusters = max(pricing[name].clusters for name in plan.warehouses)
    with account.mode.unless_lifted():
        budgets = _Budgets(gate, session, snapshots, pricing, slack, least)
        rooms = budgets.prepaid_rooms()
        # The time that a stop takes has to fit as if it was prepaid.
        if stops_within and not prepaid and min(rooms.values()) >= min(least, stops_within + _LEAST_WAIT):
            rooms, clusters = budgets.leased_rooms(), 1
    budget = min(rooms, key=rooms.__getitem__)
    if rooms[budget] < least:
        account.mode.refuse_or_warn(_does_not_fit(plan, budget, rooms[budget], clusters))

    most = max(least, min(rooms[budget], plan.bound + LONGEST)) if plan.open_ended else plan.bound
    return Delegated(
        stops_within,
        tuple(plan.places),
        seconds=slack + most,
        least=slack + least,
        last_step=plan.bound if plan.open_ended else 0.0,
        too_long=f"{plan.what} was stopped after {{seconds}}, all that {budget} could cover but for a last step. "
        f"Raise that budget, or lower the timeouts. {plan.fix};",
    )


class _Budgets:
    """The seconds of work that each of a task's budgets could pay for, if nobody else held any of it."""

    def __init__(
        self,
        gate: Gate,
        session: Session,
        snapshots: dict[str, WarehouseSnapshot],
        pricing: dict[str, Pricing],
        slack: float,
        least: float,
    ) -> None:
        """The work needs at least `least` seconds. `slack` is reserved on top of them."""
        account, self._now = session.rules.account, gate.clock.now() + _RESERVES_WITHIN
        self._gate, self._limit, self._slack, self._least = gate, session.rules.budget, slack, least
        self._statuses = gate.statuses(account)
        gate.holder.note_statuses(self._statuses)
        windows = [
            Window("", gate.task_key, account.name, name, self._now, self._now, pricing[name])
            for name in snapshots
        ]
        self._places = []
        for window, timeline in zip(
            windows, gate.ledger().timelines([w.place for w in windows]), strict=True
        ):
            timeline.observe(snapshot := snapshots[window.warehouse])
            self._places.append(
                (replace(window, may_wake=not timeline.surely_up(snapshot, self._now)), timeline)
            )

    def prepaid_rooms(self) -> dict[str, float]:
        """By budget, the room on the most clusters, less what is left for other tasks."""

        def share(_: Budget, whole: float) -> float:
            return max(min(whole, self._least), prepaid_share(whole, self._gate.task_key.try_number))

        return self._rooms(share, on_most_clusters=True)

    def leased_rooms(self) -> dict[str, float]:
        """By budget, the room on the fewest clusters, with that of later periods."""
        per_second = sum((window.pricing.per_second for window, _ in self._places), Spend())

        def with_later(budget: Budget, room: float) -> float:
            return with_later_periods(budget, self._now, room + self._slack, per_second) - self._slack

        return self._rooms(with_later, on_most_clusters=False)

    def _rooms(self, adjust: Callable[[Budget, float], float], *, on_most_clusters: bool) -> dict[str, float]:
        def room(budget: Budget, left: float) -> float:
            def spare(seconds: float) -> float:
                held = self._held(budget, seconds + self._slack, on_most_clusters)
                return left - budget.limit.measure(held)

            return last_that_fits(spare, 2 * (self._least + LONGEST))

        limit = self._limit
        own = self._gate.holder.seconds_left(limit, sum(window.pricing.rate for window, _ in self._places))
        if limit and not self._statuses:
            own = min(own, room(Budget(OWN, limit, self._gate.task_key.own_total), limit.value))
        rooms = {f"the task's budget ({limit})": own}
        for status in self._statuses:
            budget = status.budget
            whole = room(budget, status.without_holds().available)
            rooms[f"{budget.name} ({budget.limit})"] = adjust(budget, whole)
        return rooms

    def _held(self, budget: Budget, seconds: float, on_most_clusters: bool) -> Spend:
        """The hold on all the warehouses. A paid tail is not held again."""
        total = Spend()
        for window, timeline in self._places:
            group = Group([replace(window, deadline=self._now + seconds + MARGIN).outline], self._now)
            clusters = window.pricing.clusters if on_most_clusters else window.pricing.min_clusters
            total += hold([group], window.pricing, clusters, timeline, timeline.paid_for(budget), self._now)
        return total


def _extra_minimums(plan: Plan, pricing: dict[str, Pricing]) -> float:
    """Seconds to hold for further resumes. A window holds one, and with a short tail each step may cause another."""
    shortfalls = ((steps - 1) * (MINIMUM - pricing[name].tail) for name, steps in plan.warehouses.items())
    return max([0.0, *shortfalls])


def _does_not_fit(plan: Plan, budget: str, room: float, clusters: int) -> DexRefusal:
    """`clusters` is the most on which the room was priced."""
    where = f", on all {clusters} clusters that it may start" if clusters > 1 else ""
    return DexRefusal(
        "task_timeouts",
        f"{plan.what} can run for {show_seconds(plan.bound)} by its own timeouts, and no session's timeout "
        f"reaches it. There is room for {show_seconds(max(0, room))} in {budget}{where}. "
        f"Raise that budget, or lower {'MAX_CLUSTER_COUNT or ' if where else ''}the timeouts. {plan.fix};",
    )
