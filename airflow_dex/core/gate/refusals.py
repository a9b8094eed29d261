"""The words for a refusal or a stop: the cause, the figures, and what each budget would have to be."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from airflow_dex.core.billing.amounts import Amount, Spend, show_seconds
from airflow_dex.core.billing.budgets import OWN, BudgetStatus, TaskKey
from airflow_dex.core.billing.line import Obstacle, Waiter
from airflow_dex.core.billing.warehouse import Pricing
from airflow_dex.core.billing.windows import GRACE, Window
from airflow_dex.core.estimator import KILL_COUNTS_FOR, Estimate
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal, Shortfall
from airflow_dex.guard import display, quote

CEILING = "budget.ceiling"

MARGIN = 10.0
"""For the gate's own round trips, and the pauses between statements."""

_FIX = re.compile(
    r" For \S+ of statement time, raise .*?\.(?= [A-Z]|$)"
    r"( (For this task alone|Its own budget pays|Or wait until|Or clear the task).*?\.(?= [A-Z]|$))*"
)
_TOP_UP_AMOUNT = re.compile(r" \(or top it up by [^)]*\)|(?<=a top-up) of \$?\d+(\.\d+)?( credits?|[smh])?")


@dataclass(frozen=True)
class Fix:
    words: str
    shortfall: Shortfall

    def __str__(self) -> str:
        return self.words


@dataclass(frozen=True)
class Shortage:
    """The budgets that a task may be short of."""

    policy: Policy
    task_key: TaskKey
    pricing: Pricing
    own: Amount | None
    statuses: Sequence[BudgetStatus]
    is_prepaid: bool = False

    def fix(self, seconds: float, or_else: str = "") -> Fix:
        """The changes that let the task start again and run for this long, on a warehouse that has suspended."""
        clusters = self.pricing.clusters / self.pricing.min_clusters if self.is_prepaid else 1
        bill, own = self.pricing.resume_cost(seconds + MARGIN) * clusters, self.own
        pays_bill = any(status.budget.name == OWN for status in self.statuses)
        needed = own.measure(bill if pays_bill else Spend.of(seconds, self.pricing.rate)) if own else 0
        raised = own.written(needed) if own and needed > own.value * (1 + 1e-9) else ""
        short = [s for s in self.statuses if s.budget.name != OWN and s.lacks(bill)]
        changes = [self.policy.located(f"{own.key or 'its budget'} to {raised}")] if own and raised else []
        changes += [_raise_shared(status, bill) for status in short]
        second = Spend.of(1, self.pricing.rate)
        lacks = second * ((needed - own.value) / own.measure(second)) if own and raised else Spend()
        shortfall = (bill.seconds, bill.credits, lacks.seconds, lacks.credits)
        if not changes:
            return Fix(f"Retry it.{or_else}", shortfall)
        is_ceiling = bool(own and raised and own.key == CEILING)
        files = [self.policy.source] * is_ceiling + [
            each.budget.source or self.policy.source for each in short
        ]
        in_file = f" (in {' and '.join(dict.fromkeys(files))})" if files else ""
        time = Amount(0).written(seconds)
        sentences = [f"For {time} of statement time, raise {' and '.join(changes)}{in_file}."]
        if is_ceiling and self.task_key.task_id:
            whom = f"dags: {json.dumps(self.task_key.dag_id)}, tasks: {json.dumps(self.task_key.task_id)}"
            sentences.append(
                f"For this task alone, add a last override: {{{whom}, budget: {{ceiling: {raised}}}}}."
            )
        if raised and pays_bill and self.task_key.task_id:
            sentences.append("Its own budget pays for the idle tail too, since no shared budget applies.")
        if not raised and all(
            s.budget.resets and s.budget.after_reset >= s.budget.limit.measure(bill) for s in short
        ):
            sentences.append(f"Or wait until {when(max(s.budget.resets or 0 for s in short))}.")
        return Fix(" ".join(sentences) + or_else, shortfall)


def split_fix(message: str) -> tuple[str, str]:
    """Split a message into the rest and the words of its `Fix`, and leave the amounts of top-ups out of both.

    >>> split_fix("Spent. For 1m of statement time, raise b to 0.5 credits (or top it up by 0.1 credits). Undone.")
    ('Spent. Undone.', 'For 1m of statement time, raise b to 0.5 credits.')
    """
    message = _TOP_UP_AMOUNT.sub("", message)
    return _FIX.sub("", message), fix[0].strip() if (fix := _FIX.search(message)) else ""


def when(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"


def _raise_shared(status: BudgetStatus, bill: Spend) -> str:
    key, limit = status.budget.limit_key, status.budget.limit
    more, budget = status.lacks(bill), status.budget
    # The set-asides that are written in per cent take their share of a higher limit.
    others = (part for part, each in enumerate(status.set_asides) if each.is_kept and part != budget.part)
    if (share := 1 - sum(budget.set_asides[part].fraction for part in others)) < 1e-9:
        return f"{budget.setting} by a top-up of {limit.written(more)}"
    return (
        f"{key} to {limit.written(budget.as_written + more / share)} (or top it up by {limit.written(more)})"
    )


def no_warehouse(policy: Policy) -> DexRefusal:
    return DexRefusal(
        "no_warehouse",
        f"No warehouse is pinned, and a connection's default is never spent on. "
        f"Set {policy.located('snowflake.warehouse')} in {policy.source}.",
    )


def session_has_no_warehouse() -> DexRefusal:
    return DexRefusal(
        "no_warehouse",
        "The session has no warehouse, and gate_all never chooses one. Name a listed warehouse in the "
        "connection or the task, and check that the role has USAGE on it.",
    )


def must_be_listed(policy: Policy, warehouse: str | None) -> str:
    if not (warehouse and policy.snowflake.warehouse):
        raise no_warehouse(policy)
    if not policy.snowflake.lists(warehouse):
        raise DexRefusal(
            "warehouse_not_listed",
            f"Warehouse {display(warehouse)} is not listed (the policy lists "
            f"{', '.join(map(display, policy.snowflake.warehouses))}). "
            f"Use a listed one, or add it to {policy.located('snowflake.other_warehouses')} in {policy.source}.",
        )
    return warehouse


def warehouse_not_found(policy: Policy, warehouse: str) -> DexRefusal:
    return DexRefusal(
        "warehouse_not_found",
        f"Warehouse {display(warehouse)} does not exist, or this role cannot see it. Correct its name "
        f"in {policy.source}, or run: GRANT USAGE ON WAREHOUSE {quote(warehouse)} TO ROLE <role>;",
    )


def no_budget(policy: Policy) -> DexRefusal:
    return DexRefusal(
        "no_budget", f"No budget applies. Set {policy.located('budget.ceiling')} in {policy.source}."
    )


def never_suspends(warehouse: str) -> DexRefusal:
    return DexRefusal(
        "no_auto_suspend",
        f"With AUTO_SUSPEND off, {display(warehouse)} would bill without end. "
        f"Run: ALTER WAREHOUSE {quote(warehouse)} SET AUTO_SUSPEND = 60;",
    )


def accelerated(warehouse: str, policy: Policy) -> DexRefusal:
    return DexRefusal(
        "outside_spend",
        f"{display(warehouse)} has query acceleration on, which is billed on top of the warehouse, so a budget in "
        f"credits or dollars could be passed many times over. Run: {acceleration_off(warehouse)} Or add "
        f"query_acceleration to {policy.located('snowflake.allow_outside_spend')} in {policy.source}.",
    )


def acceleration_off(warehouse: str) -> str:
    return f"ALTER WAREHOUSE {quote(warehouse)} SET ENABLE_QUERY_ACCELERATION = FALSE;"


def own_budget_spent(limit: Amount, used: Spend, fix: Fix) -> DexRefusal:
    return DexRefusal(
        "budget_spent" if used else "budget_too_small",
        f"The task has used {limit.show(limit.measure(used))} of its budget of {limit}, "
        f"and a statement needs one second at least. {fix}",
        OWN,
        fix.shortfall,
    )


def over_estimate(estimate: Estimate, room: float, status: BudgetStatus | None, fix: Fix) -> DexRefusal:
    least = show_seconds(estimate.least)
    if estimate.killed_at:
        cause = (
            f"This exact statement was stopped twice in a row, after {least} or more, last at "
            f"{when(estimate.killed_at)} (that counts until {when(estimate.killed_at + KILL_COUNTS_FOR)})"
        )
    else:
        cause = f"This statement needs {least} at the least ({estimate.quality})"
    budget = _figures(status) if status else "The task's budget"
    return DexRefusal(
        "estimate_over_budget",
        f"{cause}. {budget} leaves it {show_seconds(room)}. {fix}",
        status.budget.name if status else OWN,
        fix.shortfall,
    )


def held(status: BudgetStatus, waited: float | None) -> DexRefusal:
    """`waited` is None for a statement that could not wait."""
    how = "a transaction cannot wait" if waited is None else f"it waited {show_seconds(waited)}"
    return DexRefusal(
        "budget_held",
        f"{_figures(status)}. Other tasks hold the rest, and {how}. "
        f"Retry when they have ended{'' if waited is None else ', or raise budget.max_wait'}.",
    )


def denied(status: BudgetStatus, window: Window, fix: Fix) -> DexRefusal:
    pricing, limit = window.pricing, status.budget.limit
    clusters = pricing.clusters / pricing.min_clusters if window.is_delegated else 1
    resume = f"one resume costs {limit.show(limit.measure(pricing.resume_cost() * clusters))} or more"
    why = resume if window.may_wake else "the idle tail would start again after it"
    where = "" if pricing.per_query else f", where {why} (AUTO_SUSPEND is {show_seconds(pricing.tail)})"
    return DexRefusal(
        "budget_spent" if status.charged or not limit.value else "budget_too_small",
        f"{_figures(status)}. That does not cover a statement on {display(window.warehouse)}{where}. {fix}",
        status.budget.name,
        fix.shortfall,
    )


def waiting_for(waiter: Waiter, obstacle: Obstacle) -> str:
    status, limit = obstacle.status, obstacle.status.budget.limit
    cost = limit.show(limit.measure(waiter.cost))
    needs = (
        f"The task usually needs {cost}"
        if waiter.has_history
        else f"The task has no history, and needs {cost}"
    )
    if obstacle.kind == "alone":
        return (
            f"{_figures(status)}. The task has no history, and might need more than is left. Such tasks go one at a "
            "time, and another is running."
        )
    if obstacle.kind == "turn":
        return f"{_figures(status)}. {needs}. What is left goes first to the tasks that are running or ahead of it."
    top_up = f"a top-up of {limit.written(status.without_holds().lacks(waiter.cost))}"
    if obstacle.kind == "limit":
        return f"{_figures(status)}. {needs}, which no reset will leave it. It takes {top_up}, or a higher limit."
    reset = f"the reset at {when(status.budget.resets or 0)}"
    return f"{_figures(status)}. {needs} with its idle tail. It takes {reset}, {top_up}, or a higher limit."


def waited_in_vain(waiter: Waiter, obstacle: Obstacle, seconds: float, policy: Policy) -> DexRefusal:
    return DexRefusal(
        "budget_spent",
        f"The task has waited {show_seconds(seconds)} for budget, and has not started. {waiter.waits_for} Clear it to "
        f"wait again, or raise {policy.located('waiting.timeout')} in {policy.source}.",
        obstacle.status.budget.name,
        (waiter.cost.seconds, waiter.cost.credits, 0, 0),
    )


def killed_at_own_budget(limit: Amount, seconds: float, fix: Fix) -> DexRefusal:
    return DexRefusal(
        "killed_at_budget",
        f"The statement was stopped after {show_seconds(seconds)}, at the task's budget of {limit}. {fix}",
        OWN,
        fix.shortfall,
    )


def killed_at_shared_budget(status: BudgetStatus, seconds: float, fix: Fix) -> DexRefusal:
    name = status.budget.name
    what = "the task's budget" if name == OWN else name
    return DexRefusal(
        "killed_at_budget",
        f"The statement was stopped after {show_seconds(seconds)}, all that {what} ({status.budget.limit}) could "
        f"still cover with the warehouse's idle tail{set_aside_in(status)}. {fix}",
        name,
        fix.shortfall,
    )


def killed_by_holds(status: BudgetStatus, seconds: float, *, has_other_windows: bool) -> DexRefusal:
    who = "its other warehouses or other tasks" if has_other_windows else "other tasks"
    return DexRefusal(
        "killed_by_holds",
        f"The statement was stopped after {show_seconds(seconds)}, because {who} hold the rest. "
        f"{_figures(status)}. Retry when they have ended.",
    )


def waited_too_long(seconds: float, waited: float | None) -> DexRefusal:
    """`waited` is 0 where its length is unknown, and None where nobody could look."""
    part = f"spent {show_seconds(waited)} of that" if waited else "spent some of that"
    if waited is None:
        part = "was not watched throughout, and may have spent that"
    return DexRefusal(
        "waited_too_long",
        f"The statement was stopped after {show_seconds(seconds)}, at the task's budget, but it {part} "
        "waiting for another session's lock or in the warehouse's queue. Retry it.",
    )


def time_not_proved(limit: Amount, fix: Fix) -> DexRefusal:
    return DexRefusal(
        "stopped",
        f"The task was stopped at its budget of {limit}, but some of that time went on the network, or is not in "
        f"Snowflake's record. Retry it. If it is stopped again, it needs more. {fix}",
    )


def timeout_outdated(seconds: float, fix: Fix) -> DexRefusal:
    return DexRefusal(
        "stopped",
        f"The statement was stopped after {show_seconds(seconds)}, at the end of the time that could be reserved "
        "for it when it was sent. There may be more room now, so retry it.",
        shortfall=fix.shortfall,
    )


def grace_ended() -> DexRefusal:
    return DexRefusal(
        "ledger_unreachable",
        f"The statement was stopped, because the ledger has not answered for {GRACE / 60:.0f} minutes. "
        "Check the database of [dex] ledger_conn_id, then retry.",
    )


def snowflake_unreachable(seconds: float) -> DexRefusal:
    return DexRefusal(
        "snowflake_unreachable",
        f"Snowflake has not answered the gate's own request in {show_seconds(seconds)}, so the statement was not "
        "sent. Check the network and Snowflake's status page, then retry.",
    )


def window_closed() -> DexRefusal:
    return DexRefusal(
        "stopped",
        "The statement was stopped, because its window was ended elsewhere: by `ledger release`, by a retry, or by "
        "a task that found its lease lapsed and the budget spent. Retry it.",
    )


def paused_too_long() -> DexRefusal:
    return DexRefusal(
        "stopped",
        "The worker was paused for over five minutes, so Snowflake aborted its statement. Retry it.",
    )


def sent_late() -> DexRefusal:
    return DexRefusal(
        "stopped",
        "The statement reached Snowflake late, because the network was slow or the worker was paused, and the "
        "reserved time ran out. Retry it.",
    )


def stray_cancel() -> DexRefusal:
    return DexRefusal(
        "stopped",
        "The statement was ended by a cancel that was meant for an earlier one, and arrived late. Retry it.",
    )


def out_of_time() -> DexRefusal:
    return DexRefusal("stopped", "The task has reached its execution_timeout. Raise that, or retry.")


def stopped() -> DexRefusal:
    return DexRefusal("stopped", "The task was told to stop, and its statement was cancelled. Retry it.")


def _figures(status: BudgetStatus) -> str:
    limit = status.budget.limit
    name = "The task's budget" if status.budget.name == OWN else status.budget.name
    held = f" and {limit.show(limit.measure(status.held))} held" if status.held else ""
    return f"{name} is {limit}, with {limit.show(limit.measure(status.charged))} charged{held}{set_aside_in(status)}"


def set_aside_in(status: BudgetStatus) -> str:
    """Say what a budget keeps for other work, and what is left of the work's own set-aside. Empty with none."""
    limit, zone, words = status.budget.limit, status.budget.zone or "UTC", []
    for part, each in enumerate(status.budget.set_asides):
        unspent, until = limit.show(status.unspent(part)), f" until {each.until} {zone}" if each.until else ""
        if not status.set_asides[part].is_kept:
            words += [f"this task's set-aside was kept only{until}"] if part == status.budget.part else []
        elif part == status.budget.part:
            words.append(f"this task's set-aside of {limit.show(each.amount)} has {unspent} left")
        elif status.unspent(part):
            words.append(f"{unspent} is set aside for [{each.name}]{until}")
    return f" ({'; '.join(words)})" if words else ""
