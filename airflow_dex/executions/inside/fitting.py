"""Checks that a plan's own timeouts fit every budget, and says what to prepay for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from airflow_dex.core.billing.admission import last_that_fits, prepaid_share
from airflow_dex.core.billing.amounts import Amount, Spend, show_seconds
from airflow_dex.core.billing.holds import Group, hold
from airflow_dex.core.billing.warehouse import MINIMUM, Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.admitting import refuses_acceleration
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.session import Session
from airflow_dex.core.gate.work import MARGIN, Prepaid
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.inside.plan import LONGEST, Plan
from airflow_dex.guard import WarehouseChange

_HANDOVER = 10.0
"""Seconds held for Snowflake to start each step."""

_LEAST_WAIT = 2.0

_RESERVES_WITHIN = 5.0
"""Seconds from the check until the windows open. A paid tail runs down meanwhile."""


def fit(gate: Gate, session: Session, plan: Plan, changes: Sequence[WarehouseChange] = ()) -> Prepaid:
    """Return what to prepay for a plan, or refuse the plan before anything is spent.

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
    rooms, rate = {"": math.inf}, sum(each.rate for each in pricing.values())
    with account.mode.unless_lifted():
        held = _hold_of(gate, account, snapshots, pricing)
        rooms = _affordable_seconds(gate, session, rate, lambda seconds: held(seconds + slack), least)
    budget = min(rooms, key=rooms.__getitem__)
    if rooms[budget] < least:
        account.mode.refuse_or_warn(_does_not_fit(plan, budget, rooms[budget]))

    seconds = slack + (
        max(least, min(rooms[budget], plan.bound + LONGEST)) if plan.open_ended else plan.bound
    )
    last_step = plan.bound if plan.open_ended else 0.0
    too_long = (
        f"{plan.what} was stopped after {show_seconds(int(seconds - last_step))}, all that was reserved for it but "
        f"for a last step. Raise the budget, or lower the timeouts. {plan.fix};"
    )
    return Prepaid(seconds, tuple(plan.places), last_step=last_step, too_long=too_long)


def _extra_minimums(plan: Plan, pricing: dict[str, Pricing]) -> float:
    """Seconds to hold for further resumes. A window holds one, and with a short tail each step may cause another."""
    shortfalls = ((steps - 1) * (MINIMUM - pricing[name].tail) for name, steps in plan.warehouses.items())
    return max([0.0, *shortfalls])


def _hold_of(
    gate: Gate, account: AccountContext, snapshots: dict[str, WarehouseSnapshot], pricing: dict[str, Pricing]
) -> Callable[[float], Spend]:
    """Return a function from seconds of work to the hold on all the warehouses. A paid tail is not held again."""
    now = gate.clock.now() + _RESERVES_WITHIN
    windows = [Window("", gate.task_key, account.name, name, now, now, pricing[name]) for name in snapshots]
    timelines = gate.ledger().timelines([window.place for window in windows])
    for timeline, snapshot in zip(timelines, snapshots.values(), strict=True):
        timeline.observe(snapshot)

    def held(seconds: float) -> Spend:
        total = Spend()
        for window, timeline in zip(windows, timelines, strict=True):
            may_wake = not timeline.surely_up(snapshots[window.warehouse], now)
            group = Group([replace(window, deadline=now + seconds + MARGIN, may_wake=may_wake).outline], now)
            total += hold([group], window.pricing, window.pricing.clusters, timeline, now)
        return total

    return held


def _affordable_seconds(
    gate: Gate, session: Session, rate: float, held: Callable[[float], Spend], least: float
) -> dict[str, float]:
    """The seconds of work that each budget could pay for, if nobody else held any of it."""

    def room(limit: Amount, left: float) -> float:
        return last_that_fits(lambda seconds: left - limit.measure(held(seconds)), 2 * (least + LONGEST))

    limit, statuses = session.rules.budget, gate.statuses(session.rules.account)
    gate.holder.note_statuses(statuses)
    own = f"the task's budget ({limit})"
    rooms = {own: gate.holder.seconds_left(limit, rate)}
    if limit and not statuses:
        rooms[own] = min(rooms[own], room(limit, limit.value))
    for status in statuses:
        whole = room(status.budget.limit, status.without_holds().available)
        share = max(min(whole, least), prepaid_share(whole, gate.task_key.try_number))
        rooms[f"{status.budget.name} ({status.budget.limit})"] = share
    return rooms


def _does_not_fit(plan: Plan, budget: str, room: float) -> DexRefusal:
    return DexRefusal(
        "task_timeouts",
        f"{plan.what} can run for {show_seconds(plan.bound)} by its own timeouts, and no session's timeout "
        f"reaches it. There is room for {show_seconds(max(0, room))} in {budget}. "
        f"Raise that budget, or lower the timeouts. {plan.fix};",
    )
