"""The shared budgets that a policy sets.

A day or named budget has one limit, which the top of the deployment's file sets. A lower one in an override, or in
another bundle's file, is one more budget on the same total, which stops only those tasks.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import Budget, SetAside, TaskKey, period_of
from airflow_dex.core.billing.selection import Selection, matches
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Policy, SetAsideKeys
from airflow_dex.guard import display

_LONGEST_NAME = 80
_LONGEST_STAMP = 1500
"""Postgres cannot index a much longer row."""


def written_in(policy: Policy) -> list[Budget]:
    """The day's budget and every named one, as the policy's sections have them. `Budget.at` moves one to its period."""
    budgets, zone = [], policy.budget.timezone
    if limit := policy.budget.session_ceiling:
        total, resets = period_of("day", 0, zone)
        budget = Budget("budget.session_ceiling", policy.priced(limit), total, resets=resets)
        budgets.append((budget, policy.budget.set_aside))
    for name, named in policy.budgets.items():
        if named:
            total, resets = period_of(named.per, 0, zone if named.timezone is None else named.timezone)
            others = named.selection(policy.teams, but="dags")
            budget = Budget(
                f"budgets.{name}",
                policy.priced(named.limit),
                total,
                named.dags or ("*",),
                resets,
                selection=others if others != Selection() else None,
                waits=named.on_refusal == "wait",
            )
            budgets.append((budget, named.set_aside))
    return [
        replace(
            budget, source=policy.source, set_asides=tuple(_set_aside(policy, budget, each) for each in keys)
        )
        for budget, keys in budgets
    ]


def _set_aside(policy: Policy, budget: Budget, keys: SetAsideKeys) -> SetAside:
    limit, written = budget.limit, keys.amount
    if isinstance(written, Amount):
        amount, fraction = limit.measure(policy.priced(written).as_spend(written.value)), 0.0
    else:
        amount, fraction = written * limit.value, written
    return SetAside(_shortened(keys.words), keys.selection(policy.teams), amount, keys.until or "", fraction)


def mistakes_in_set_asides(policy: Policy, places: Collection[str] | None = None) -> Iterator[str]:
    """Say what is wrong with the set-asides of these sections, such as `budgets.finance`. By default, of all."""
    sections = [("budget", policy.budget.session_ceiling, "day", policy.budget.set_aside)]
    sections += [
        (f"budgets.{name}", each.limit, each.per, each.set_aside)
        for name, each in policy.budgets.items()
        if each
    ]
    for place, limit, period, listed in sections:
        if not listed or (places is not None and place not in places):
            continue
        if not limit:
            yield "budget.set_aside: is a part of budget.session_ceiling, which is not set. Set that too."
            continue
        budget, seen = Budget(place, policy.priced(limit), ""), set()
        for index, each in enumerate(listed):
            where, amount = f"{place}.set_aside[{index}]", each.amount
            if isinstance(amount, Amount) and (amount.unit == "seconds") != (limit.unit == "seconds"):
                like = "a time" if limit.unit == "seconds" else limit.unit
                yield f"{where}.amount: is {amount}, and the limit is {limit}. Write it in {like}, or in per cent."
            if each.until and period != "day":
                yield f"{where}.until: is only for a daily budget, and this one is for a {period}. Remove it."
            if each.words in seen:
                yield f"{where}: is for the same tasks as an earlier one, and would never be spent. Join them."
            seen.add(each.words)
        if (whole := sum(_set_aside(policy, budget, each).amount for each in listed)) > limit.value * (
            1 + 1e-9
        ):
            yield (
                f"{place}.set_aside: adds up to {limit.show(whole)}, which is more than the limit of {limit}. "
                "Lower an amount, or raise the limit."
            )


def stamped(policy: Policy, conn_id: str, labels: Labels, budgets: Sequence[Budget]) -> Policy:
    """Give a task's policy its budgets, and the stamp for its charges.

    Each stamp has totals of its own, which admissions read. So it keeps the task's id only if a budget asks for that.
    """
    selections = [budget.selection for budget in budgets if budget.selection]
    selections += [each.selection for budget in budgets for each in budget.set_asides]

    def named(key: str, *names: str) -> tuple[str, ...]:
        """Return one matching name for each pattern."""
        patterns = (pattern for selection in selections for pattern in selection.names(key))
        found = (next((name for name in names if matches(name, [pattern])), "") for pattern in patterns)
        return tuple(sorted(set(found) - {""}))

    kept = labels._replace(task_id="".join(named("tasks", labels.task_id)))
    if len(kept.stamp(conn_id)) > _LONGEST_STAMP:
        kept = kept._replace(tags=named("tags", *labels.tags), owners=named("owners", *labels.owners))
    return policy.model_copy(
        update={"labels": labels, "shared": tuple(budgets), "stamp": kept.stamp(conn_id)}
    )


def shared_budgets(policy: Policy, task_key: TaskKey, at: float) -> list[Budget]:
    """The budgets that apply to this work, for the periods that hold this time."""
    spender = replace(task_key, stamp=policy.stamp).spender
    budgets = [
        replace(budget.at(at), part=budget.part_of(spender), run=task_key.run_total)
        for budget in _periodic(policy)
        if budget.counts(spender)
    ]
    if (limit := policy.budget.run_ceiling) and task_key.run_total:
        where = {"source": policy.source, "override": policy.origins.get("budget.run_ceiling")}
        budgets.insert(0, Budget("budget.run_ceiling", policy.priced(limit), task_key.run_total, **where))  # type: ignore[arg-type]
    return [replace(budget, deployment=task_key.deployment) for budget in budgets]


def waits(policy: Policy, task_key: TaskKey) -> bool:
    """Whether a task with no `on_refusal` argument waits for budget. An override's word goes before a budget's."""
    if policy.budget.on_refusal == "wait" or "budget.on_refusal" in policy.origins:
        return policy.budget.on_refusal == "wait"
    return any(budget.waits for budget in shared_budgets(policy, task_key, 0))


def portable(policy: Policy) -> dict[str, Any]:
    """The keys that a gate needs, as plain data for a trigger or a container. The alerts may hold a token."""
    listed, section = policy.snowflake, policy.budget
    ceilings = {key: getattr(section, key) for key in ("ceiling", "run_ceiling")}
    return {
        "snowflake": {
            "warehouse": listed.warehouse and display(listed.warehouse),
            "other_warehouses": [display(name) for name in listed.other_warehouses],
            "credit_price_usd": listed.credit_price_usd,
            "allow_outside_spend": list(listed.allow_outside_spend),
            "rates": listed.rates,
        },
        "budget": {
            "mode": section.mode,
            "max_wait": section.max_wait,
            **{key: f"{amount.value:.9f} {amount.unit}" for key, amount in ceilings.items() if amount},
        },
        "source": policy.source,
        "origins": policy.origins,
        "labels": policy.labels,
        "stamp": policy.stamp,
        "shared": [asdict(budget) for budget in _periodic(policy)],
    }


def _periodic(policy: Policy) -> Sequence[Budget]:
    return written_in(policy) if policy.shared is None else policy.shared


def ceiling_over(budget: Budget, others: Iterable[Budget]) -> Budget | None:
    """Find among `others` a budget that makes `budget` needless, since it counts the same spend and is no higher."""

    def counted(each: Budget) -> tuple[object, ...]:
        return each.setting, each.total, each.dags, each.selection, each.limit.unit == "seconds"

    def size(each: Budget) -> float:
        return each.limit.value / (each.limit.price or 1)

    return next(
        (each for each in others if counted(each) == counted(budget) and size(each) <= size(budget)), None
    )


def only_for(budget: Budget, whom: str) -> Budget:
    """Name a budget for the tasks that it stops. Its top-ups go by that name, so it holds no override's index."""
    only = _shortened(f"{whom}; {budget.only}" if budget.only else whom)
    return replace(budget, name=f"{budget.setting}[{only}]", only=only)


def _shortened(name: str) -> str:
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 10]}...{hashlib.blake2b(name.encode(), digest_size=3).hexdigest()}"
