"""The words for a refusal or a stop: the cause, the figures and the fix."""

from __future__ import annotations

from datetime import UTC, datetime

from airflow_dex.core.billing.admission import Decision
from airflow_dex.core.billing.amounts import Amount, Spend, show_seconds
from airflow_dex.core.billing.budgets import BudgetStatus
from airflow_dex.core.billing.windows import GRACE
from airflow_dex.core.estimator import KILL_COUNTS_FOR, Estimate
from airflow_dex.core.gate.session import Session
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import display, quote

OWN = "task"
"""The name of a task's own budget, among the shared ones."""

_RAISE_OWN = "Raise it with budget= (for a dbt node, meta.dex.budget) or budget.ceiling"


def no_warehouse(policy: Policy) -> DexRefusal:
    return DexRefusal(
        "no_warehouse",
        f"No warehouse is pinned, and a connection's default is never spent on. "
        f"Set snowflake.warehouse in {policy.source}.",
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
    if warehouse not in policy.snowflake.warehouses:
        raise DexRefusal(
            "warehouse_not_listed",
            f"Warehouse {display(warehouse)} is not listed (the policy lists "
            f"{', '.join(map(display, policy.snowflake.warehouses))}). "
            f"Use a listed one, or add it to snowflake.other_warehouses in {policy.source}.",
        )
    return warehouse


def no_budget(policy: Policy) -> DexRefusal:
    return DexRefusal(
        "no_budget", f"No budget applies. Set budget.ceiling in {policy.source}, or pass budget=."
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
        f"query_acceleration to snowflake.allow_outside_spend in {policy.source}.",
    )


def acceleration_off(warehouse: str) -> str:
    return f"ALTER WAREHOUSE {quote(warehouse)} SET ENABLE_QUERY_ACCELERATION = FALSE;"


def own_budget_spent(limit: Amount, used: Spend) -> DexRefusal:
    return DexRefusal(
        "budget_spent" if used else "budget_too_small",
        f"The task has used {limit.show(limit.measure(used))} of its budget of {limit}, "
        f"and a statement needs one second at least. {_RAISE_OWN}.",
        OWN,
    )


def over_estimate(estimate: Estimate, room: float, status: BudgetStatus | None, policy: Policy) -> DexRefusal:
    if estimate.killed_at:
        cause = (
            f"This exact statement was stopped after {show_seconds(estimate.low)} at {_when(estimate.killed_at)} "
            f"(that counts until {_when(estimate.killed_at + KILL_COUNTS_FOR)})"
        )
    else:
        cause = f"This statement needs {show_seconds(estimate.low)} at the least ({estimate.quality})"
    budget, fix = (_figures(status), _fix(status, policy)) if status else ("The task's budget", _RAISE_OWN)
    return DexRefusal(
        "estimate_over_budget",
        f"{cause}. {budget} leaves it {show_seconds(room)}. {fix}, "
        "or pass ignore_estimate=True to run it up to the budget.",
        status.budget.name if status else OWN,
    )


def denied(decision: Decision, estimate: Estimate, policy: Policy, waited: float | None) -> DexRefusal:
    """`waited` is None for a statement that could not wait."""
    status, pricing = decision.bound, decision.window.pricing
    assert status, "only a budget can deny a window"
    if decision.answer == "too_short":
        return over_estimate(estimate, decision.room, status, policy)
    if decision.answer == "held":
        how = "a transaction cannot wait" if waited is None else f"it waited {show_seconds(waited)}"
        return DexRefusal(
            "budget_held",
            f"{_figures(status)}. Other tasks hold the rest, and {how}. "
            "Retry when they have ended, or raise budget.max_wait.",
        )
    clusters = pricing.clusters / pricing.min_clusters if decision.window.is_prepaid else 1
    limit = status.budget.limit
    resume = f"one resume costs {limit.show(limit.measure(pricing.resume_cost() * clusters))} or more"
    why = resume if decision.window.may_wake else "the idle tail would start again after it"
    return DexRefusal(
        "budget_spent" if status.charged or not limit.value else "budget_too_small",
        f"{_figures(status)}. That does not cover a statement on {display(decision.window.warehouse)}, where {why} "
        f"(AUTO_SUSPEND is {show_seconds(pricing.tail)}). {_fix(status, policy)}.",
        status.budget.name,
    )


def killed_at_own_budget(limit: Amount, seconds: float) -> DexRefusal:
    return DexRefusal(
        "killed_at_budget",
        f"The statement was stopped after {show_seconds(seconds)}, at the task's budget of {limit}. "
        f"{_RAISE_OWN}, or make the statement cheaper.",
        OWN,
    )


def killed_at_shared_budget(status: BudgetStatus, seconds: float, policy: Policy) -> DexRefusal:
    name = status.budget.name
    what = "the task's budget" if name == OWN else name
    return DexRefusal(
        "killed_at_budget",
        f"The statement was stopped after {show_seconds(seconds)}, all that {what} ({status.budget.limit}) could "
        f"still cover with the warehouse's idle tail. {_fix(status, policy)}.",
        name,
    )


def killed_at_lease(decision: Decision, seconds: float, policy: Policy) -> DexRefusal:
    assert decision.lease_bound, "only a budget can end a lease"
    if not decision.by_holds:
        return killed_at_shared_budget(decision.lease_bound, seconds, policy)
    return DexRefusal(
        "killed_by_holds",
        f"The statement was stopped after {show_seconds(seconds)}, because other tasks hold the rest. "
        f"{_figures(decision.lease_bound)}. Retry when they have ended.",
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


def _fix(status: BudgetStatus, policy: Policy) -> str:
    budget = status.budget
    if budget.name == OWN:
        return f"{_RAISE_OWN}, or set a shared budget (budget.session_ceiling) to carry the idle tail"
    wait = f", or wait until it resets at {_when(budget.resets)}" if budget.resets else ""
    return f"Raise {budget.name} in {policy.source}{wait}"


def _when(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"
