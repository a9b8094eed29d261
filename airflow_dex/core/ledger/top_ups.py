"""Raises a budget for one period or run, and records who did so, when and why."""

from __future__ import annotations

from dataclasses import dataclass, field

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import Budget, TaskKey
from airflow_dex.core.ledger.batch import Batch
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Entry, Kind, Status
from airflow_dex.core.ledger.totals import Totals
from airflow_dex.core.ledger.transaction import LedgerTransaction
from airflow_dex.exceptions import DexRefusal

MAX_WHY = 500


@dataclass(frozen=True)
class Signature:
    who: str
    why: str
    at: float
    task_key: TaskKey = field(default_factory=TaskKey)
    """The run or the task that it is for, if it is for one."""


def top_up(ledger: Ledger, budget: Budget, written: object, price: float | None, by: Signature) -> None:
    spend = _as_spend(written, budget, price)
    if not by.why.strip() or len(by.why) > MAX_WHY:
        raise DexRefusal(
            "bad_argument", f"A top-up needs a reason, of at most {MAX_WHY} characters. Give one."
        )
    with ledger.transaction(by.at) as transaction:
        transaction.totals.add([budget.top_ups], "", spend)
        _record(transaction, "top_up", "success", budget, spend, by)


def approved(ledger: Ledger, budget: Budget) -> Spend:
    """What approvals have added to the budget in its period or run."""
    with ledger.database.reading() as connection:
        return Totals(Batch(connection)).sum(_approvals(budget))


def approve(ledger: Ledger, budgets: list[Budget], spend: Spend, most: Amount, by: Signature) -> None:
    """Adds `spend` to each budget, or to none if that takes any one's approvals past `most`."""
    with ledger.transaction(by.at) as transaction:
        for budget in budgets:
            if most.measure(transaction.totals.sum(_approvals(budget)) + spend) > most.value + 1e-9:
                raise DexRefusal(
                    "not_allowed",
                    f"With this one, approvals would add more than approvals.limit ({most}) to {budget.name}. "
                    "Top it up instead, or raise that limit.",
                )
            transaction.totals.add([_approvals(budget), budget.top_ups], "", spend)
            _record(transaction, "approval", "success", budget, spend, by)


def reject(ledger: Ledger, budgets: list[Budget], spend: Spend, by: Signature) -> None:
    with ledger.transaction(by.at) as transaction:
        for budget in budgets:
            _record(transaction, "approval", "refused", budget, spend, by)


def _approvals(budget: Budget) -> str:
    return f"approved:{budget.key}"


def _record(
    transaction: LedgerTransaction, kind: Kind, status: Status, budget: Budget, spend: Spend, by: Signature
) -> None:
    detail = {
        "budget": budget.name,
        "total": budget.total,
        "amount": budget.limit.show(budget.limit.measure(spend)),
        "who": by.who,
        "why": by.why.replace("\0", "").strip()[:MAX_WHY],
    }
    transaction.append(Entry(kind, status, by.task_key, by.at, by.at, detail=detail))


def _as_spend(written: object, budget: Budget, price: float | None) -> Spend:
    try:
        amount = Amount.parse(written).at_price(budget.limit.price or price)
    except ValueError as error:
        raise DexRefusal("bad_argument", str(error)) from None
    if not 0 < amount.value < 1e12:
        raise DexRefusal(
            "bad_argument", f"{amount} is no top-up. Give an amount above 0 and below a trillion."
        )
    in_time = budget.limit.unit == "seconds"
    if (amount.unit == "seconds") != in_time:
        raise DexRefusal(
            "bad_argument",
            f"{budget.name} is {budget.limit}, and what {amount} comes to in that unit depends on the warehouse. "
            + ('Give a time, such as "15m".' if in_time else 'Give credits ("2 credits") or dollars ("$5").'),
        )
    return Spend(amount.value, 0) if in_time else Spend(0, amount.value / (amount.price or 1))
