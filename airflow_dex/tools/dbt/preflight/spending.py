"""Can anything be spent: is there a usable warehouse, and a budget that covers waking it?"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.billing.admission import SHORTEST
from airflow_dex.core.billing.amounts import Spend, show_seconds
from airflow_dex.core.billing.budgets import BudgetStatus
from airflow_dex.core.billing.warehouse import MINIMUM
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.admitting import ACCELERATION, refuses_acceleration
from airflow_dex.core.ledger import needs
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import display, quote
from airflow_dex.integration.task.gate_context import own_budget
from airflow_dex.integration.task.options import Options
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.preflight.finding import Finding, error, warning


def warehouses(context: ToolContext, used: list[str | None], role: str) -> Iterator[Finding]:
    for name in used:
        try:
            if context.snapshot(name).pricing.never_suspends:
                raise refusals.never_suspends(str(name))
            context.account.metadata.rows(f"use warehouse {quote(str(name))}")
        except DexRefusal as refusal:
            if refusal.code == "warehouse_not_found" and _is_named_by_tasks(context, name):
                yield warning(
                    f"Tasks name {display(str(name))}, but it is not there now, or the role cannot see it."
                )
            else:
                yield error(refusal.message.replace("<role>", quote(role)))
        except ProgrammingError:
            yield error(
                f"Role {display(role)} can see {display(str(name))} but not use it. "
                f"Run: GRANT USAGE ON WAREHOUSE {quote(str(name))} TO ROLE {quote(role)};"
            )


def _is_named_by_tasks(context: ToolContext, name: str | None) -> bool:
    """As is one that a task creates and drops, which `init` has to list."""
    with suppress(DexRefusal):
        is_other = name and name != context.policy.snowflake.warehouse
        return bool(is_other and needs.read(context.database, kind="warehouse", value=str(name)))
    return False


def acceleration(context: ToolContext, used: list[str | None], options: Options) -> Iterator[Finding]:
    policy = context.policy
    for name in used if ACCELERATION not in policy.snowflake.allow_outside_spend else ():
        with suppress(DexRefusal):  # The warehouse check reports it.
            if not context.snapshot(name).accelerated:
                continue
            if (
                refuses_acceleration(policy, context.task_key, [own_budget(policy, options)])
                and policy.enforced
            ):
                yield error(refusals.accelerated(str(name), policy).message)
            else:
                yield warning(
                    f"{display(str(name))} has query acceleration on, which no budget caps. Where one in credits or "
                    f"dollars is enforced, its tasks are refused. Run: {refusals.acceleration_off(str(name))}"
                )


def ledger(context: ToolContext) -> Iterator[Finding]:
    if lacking := context.database.lacking_to_write():
        yield error(
            f"The ledger's user cannot write to {context.database.name}: it needs {lacking}. Grant that, or name "
            "another user or database in the connection of [dex] ledger_conn_id."
        )


def budgets(context: ToolContext, used: list[str | None], options: Options) -> Iterator[Finding]:
    policy, statuses = context.policy, context.statuses()
    if not policy.enforced:
        yield warning(f"budget.mode is observe, so nothing is capped. Set it to enforce in {policy.source}.")
    limits = [(s.budget.name, s.budget.limit, s.charged) for s in statuses]
    yield from _set_asides(context, statuses, used)
    if not limits:  # Then each task's own budget has to cover the tail.
        own = own_budget(policy, options)
        if own is None and policy.enforced:
            raise refusals.no_budget(policy)
        if own is None:  # A first policy has no limits yet.
            return
        limits = [("budget.ceiling" if options.budget is None else "The task's budget", own, Spend())]
    for warehouse in used:
        with suppress(DexRefusal):  # The warehouse check reports it.
            pricing = context.snapshot(warehouse).pricing
            resume = pricing.resume_cost(SHORTEST)
            for name, limit, charged in limits:
                needs = (
                    f"one resume of {display(str(warehouse))} needs {limit.show(limit.measure(resume))} "
                    f"(AUTO_SUSPEND is {show_seconds(pricing.tail)})"
                )
                if limit.measure(resume) > limit.value:
                    shorter = f", or run: ALTER WAREHOUSE {quote(str(warehouse))} SET AUTO_SUSPEND = 60;"
                    fix = f"Raise it in {policy.source}{shorter if pricing.tail > MINIMUM else '.'}"
                    yield error(f"{name} is {limit}, and {needs}. {fix}")
                elif limit.measure(charged + resume) > limit.value:
                    left = limit.show(max(0, limit.value - limit.measure(charged)))
                    yield warning(f"{name} has {left} left, and {needs}. Raise it, or wait until it resets.")


def _set_asides(
    context: ToolContext, statuses: list[BudgetStatus], used: list[str | None]
) -> Iterator[Finding]:
    """A part of a budget that cannot pay for a resume is of no use to a task that finds the warehouse suspended."""
    for budget, warehouse in product((each.budget for each in statuses if each.budget.set_asides), used[:1]):
        with suppress(DexRefusal):  # The warehouse check reports it.
            limit = budget.limit
            resume = limit.measure(context.snapshot(warehouse).pricing.resume_cost(SHORTEST))
            parts = {
                f"sets aside {limit.show(each.amount)} for [{each.name}]": each.amount
                for each in budget.set_asides
            }
            common = budget.as_written - sum(each.amount for each in budget.set_asides)
            parts[f"leaves {limit.show(common)} for other tasks"] = common
            for what in (what for what, amount in parts.items() if amount < resume):
                yield warning(
                    f"{budget.name} {what}, and one resume of {display(str(warehouse))} needs {limit.show(resume)}. "
                    f"Change its set_aside in {budget.source}."
                )
