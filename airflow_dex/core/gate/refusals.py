"""The words for a refusal or a stop: the cause, the figures and the fix."""

from __future__ import annotations

from airflow_dex.core.billing.amounts import Amount, Spend, show_seconds
from airflow_dex.core.billing.budgets import OWN as OWN
from airflow_dex.core.billing.budgets import BudgetStatus
from airflow_dex.core.billing.windows import GRACE, Window
from airflow_dex.core.estimator import KILL_COUNTS_FOR, Estimate
from airflow_dex.core.gate.fixes import Fix, when
from airflow_dex.core.gate.session import Session
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import display, quote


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
    clusters = pricing.clusters / pricing.min_clusters if window.is_prepaid else 1
    resume = f"one resume costs {limit.show(limit.measure(pricing.resume_cost() * clusters))} or more"
    why = resume if window.may_wake else "the idle tail would start again after it"
    where = "" if pricing.per_query else f", where {why} (AUTO_SUSPEND is {show_seconds(pricing.tail)})"
    return DexRefusal(
        "budget_spent" if status.charged or not limit.value else "budget_too_small",
        f"{_figures(status)}. That does not cover a statement on {display(window.warehouse)}{where}. {fix}",
        status.budget.name,
        fix.shortfall,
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
        f"still cover with the warehouse's idle tail. {fix}",
        name,
        fix.shortfall,
    )


def killed_by_holds(status: BudgetStatus, seconds: float) -> DexRefusal:
    return DexRefusal(
        "killed_by_holds",
        f"The statement was stopped after {show_seconds(seconds)}, because other tasks hold the rest. "
        f"{_figures(status)}. Retry when they have ended.",
    )


def waited_too_long(seconds: float, waited: float) -> DexRefusal:
    part = f"{show_seconds(waited)} of that" if waited else "some of that"
    return DexRefusal(
        "waited_too_long",
        f"The statement was stopped after {show_seconds(seconds)}, at the task's budget, but it spent {part} "
        "waiting for another session's lock or in the warehouse's queue. Retry it.",
    )


def timeout_outdated(seconds: float) -> DexRefusal:
    return DexRefusal(
        "stopped",
        f"The statement was stopped after {show_seconds(seconds)}, at the end of the time that could be reserved "
        "for it when it was sent. There may be more room now, so retry it.",
    )


def grace_ended() -> DexRefusal:
    return DexRefusal(
        "ledger_unreachable",
        f"The statement was stopped, because the ledger has not answered for {GRACE / 60:.0f} minutes. "
        "Check the database of [dex] ledger_conn_id, then retry.",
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
        "The worker was paused just before it sent the statement, and the reserved time ran out meanwhile. Retry it.",
    )


def out_of_time() -> DexRefusal:
    return DexRefusal("stopped", "The task has reached its execution_timeout. Raise that, or retry.")


def stopped() -> DexRefusal:
    return DexRefusal("stopped", "The task was told to stop, and its statement was cancelled. Retry it.")


def with_progress(refusal: DexRefusal, session: Session) -> DexRefusal:
    """Adds which of the session's statements ran, since a script stops midway."""
    done, undone = session.ran[: session.committed], len(session.ran) - session.committed
    if done:
        which = (
            "Statement 1 ran and stands" if len(done) == 1 else f"Statements 1 to {len(done)} ran and stand"
        )
        refusal = refusal.adding(f"{which} (query ids: {'..., ' * (len(done) > 5)}{', '.join(done[-5:])}).")
    if undone:
        refusal = refusal.adding(f"The open transaction was rolled back, with its {undone} statement(s).")
    elif session.may_be_open:
        refusal = refusal.adding("Any transaction that a batch or a procedure had left open was rolled back.")
    return refusal


def _figures(status: BudgetStatus) -> str:
    limit = status.budget.limit
    name = "The task's budget" if status.budget.name == OWN else status.budget.name
    held = f" and {limit.show(limit.measure(status.held))} held" if status.held else ""
    return f"{name} is {limit}, with {limit.show(limit.measure(status.charged))} charged{held}"
