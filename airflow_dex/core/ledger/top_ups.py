"""Raises a budget for one period, run or try, and records who did so, when and why."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import select

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import OWN, Budget, TaskKey, dag_key
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Entry, Kind, Status, task_key_of
from airflow_dex.core.ledger.schema import entries
from airflow_dex.core.ledger.totals import Totals
from airflow_dex.core.ledger.transaction import LedgerTransaction
from airflow_dex.exceptions import DexRefusal

MAX_WHY = 500

REPEAT_WITHIN = 3600
"""The same change by the same person for the same reason is then taken as sent twice."""

_LARGE = Spend(10 * 3600, 10)
"""A top-up is large if it is above both this and the budget's own limit."""

_NEXT_TRY = "next_try"


@dataclass(frozen=True)
class Signature:
    who: str
    why: str
    at: float
    task_key: TaskKey = field(default_factory=TaskKey)
    """The DAG, run or task that it was made for. Only those who may read that DAG see the reason."""


@dataclass(frozen=True)
class Raise:
    budget: Budget
    spend: Spend
    task_key: TaskKey | None = None
    """Where it differs from the signature's."""

    @classmethod
    def of(cls, budget: Budget, written: object, price: float | None) -> Raise:
        return cls(budget, _as_spend(written, budget, price))

    @classmethod
    def more_time(cls, refused: TaskKey, written: object, rate: float) -> Raise:
        """For the task's own budget, in the try after the `refused` one."""
        budget = Budget(OWN, Amount(0), _NEXT_TRY)
        return cls(budget, Spend.of(_as_spend(written, budget, None).seconds, rate), refused)

    @property
    def is_large(self) -> bool:
        limit = self.budget.limit
        return limit.measure(self.spend) > max(self.budget.as_written, limit.measure(_LARGE))

    def __str__(self) -> str:
        whose = "the task's own budget" if self.budget.total == _NEXT_TRY else self.budget.name
        return f"{self.budget.limit.show(self.budget.limit.measure(self.spend))} to {whose}"


def top_up(ledger: Ledger, raises: Sequence[Raise], by: Signature, *, confirmed: bool = False) -> bool:
    """Adds all of them, or none. False if they had all been added already."""
    _check_reason(by)
    if not confirmed and (large := [str(each) for each in raises if each.is_large]):
        raise DexRefusal(
            "confirmation_needed",
            f"This would add {' and '.join(large)}, which is more than the limit itself. Nothing was added yet.",
        )
    with ledger.transaction(by.at) as transaction:
        signed = [(each, replace(by, task_key=each.task_key or by.task_key)) for each in raises]
        recent = _recent(transaction)
        new = [(each, its) for each, its in signed if not _is_repeat(recent, each.budget, each.spend, its)]
        for each, its in new:
            if each.budget.total != _NEXT_TRY:
                transaction.totals.add([each.budget.top_ups], dag_key(each.budget.deployment), each.spend)
            _record(transaction, "top_up", "success", each.budget, each.spend, its)
    return bool(new)


def withdraw(ledger: Ledger, budget: Budget, written: object, price: float | None, by: Signature) -> bool:
    """Takes back what was added and is neither charged nor held; or as much as is `written`. False for a repeat."""
    _check_reason(by)
    asked = None if written is None else _as_spend(written, budget, price)
    with ledger.transaction(by.at, [budget]) as transaction:
        [status] = ledger.statuses_in(transaction, [budget])
        limit, unspent = budget.limit, status.unspent_top_ups
        if _is_repeat(_recent(transaction), budget, asked and asked * -1, by):
            return False
        if unspent <= 0 or (asked and limit.measure(asked) > unspent + 1e-4):
            raise DexRefusal(
                "not_allowed",
                f"{budget.name} was topped up by {limit.show(status.budget.topped_up)}, and {limit.show(unspent)} "
                "of that is neither charged nor held. No more than that can be withdrawn.",
            )
        spend = (asked if asked and limit.measure(asked) <= unspent else limit.as_spend(unspent)) * -1
        transaction.totals.add([budget.top_ups], dag_key(budget.deployment), spend)
        _record(transaction, "top_up", "success", budget, spend, by)
    return True


def more_time_for(try_number: int, of_task: Iterable[Mapping[str, Any]]) -> Spend:
    """What was added to the own budget of this try. `of_task` are its task instance's entries."""
    earlier = [entry for entry in of_task if entry["try_number"] < try_number]
    latest = max((entry["try_number"] for entry in earlier), default=0)
    added = (e for e in earlier if e["try_number"] == latest and e["detail"].get("total") == _NEXT_TRY)
    return sum((Spend(*entry["detail"]["spend"]) for entry in added), Spend())


def approved(ledger: Ledger, budget: Budget) -> Spend:
    """What approvals have added to the budget in its period or run."""
    with ledger.database.looking_up() as batch:
        return Totals(batch).sum(_approvals(budget), budget.deployment)


def approve(
    ledger: Ledger, budgets: list[Budget], spend: Spend, most: Amount, by: Signature
) -> dict[Budget, Spend]:
    """Add `spend` to each budget, or as much of it as other approvals have left of `most`. Returns what was added."""
    added = {}
    with ledger.transaction(by.at) as transaction:
        for budget in budgets:
            so_far = transaction.totals.sum(_approvals(budget), budget.deployment)
            left = max(0.0, most.value - most.measure(so_far))
            added[budget] = more = spend * min(1.0, left / most.measure(spend))
            if more.seconds < 1:
                added[budget] = Spend()
                _record(transaction, "approval", "failed", budget, spend, by)
            else:
                transaction.totals.add([_approvals(budget), budget.top_ups], dag_key(budget.deployment), more)
                _record(transaction, "approval", "success", budget, more, by)
    return added


def is_approved(entry: Mapping[str, Any]) -> bool:
    """Whether an entry is an approval that let its task start again, even if it could add nothing."""
    return bool(entry["kind"] == "approval" and entry["status"] != "refused")


def reject(ledger: Ledger, budgets: list[Budget], spend: Spend, by: Signature) -> None:
    with ledger.transaction(by.at) as transaction:
        for budget in budgets:
            _record(transaction, "approval", "refused", budget, spend, by)


def _approvals(budget: Budget) -> str:
    return f"approved:{budget.key}"


def _check_reason(by: Signature) -> None:
    if not by.why.strip() or len(by.why) > MAX_WHY:
        raise DexRefusal("bad_argument", f"This needs a reason, of at most {MAX_WHY} characters. Give one.")


def _recent(transaction: LedgerTransaction) -> Sequence[Any]:
    """Newest first."""
    query = select(entries).where(
        entries.c.kind == "top_up", entries.c.opened_at > transaction.now - REPEAT_WITHIN
    )
    return transaction.batch.connection.execute(query.order_by(entries.c.id.desc())).all()


def _is_repeat(recent: Sequence[Any], budget: Budget, spend: Spend | None, by: Signature) -> bool:
    """With no `spend`, of a withdrawal of any amount. A change the other way since then makes it a new one."""
    wanted, adds = (
        _detail(budget, spend or Spend(), by),
        spend is not None and spend.seconds + spend.credits > 0,
    )
    for row in recent:
        detail, whose = row.detail, task_key_of(row._asdict())
        if (detail["budget"], detail["total"], whose.deployment) != (
            budget.name,
            budget.total,
            by.task_key.deployment,
        ):
            continue
        if detail.get("withdrawn", False) == adds:
            return False
        same = ("who", "why") if spend is None else ("who", "why", "spend")
        if whose == by.task_key and all(detail.get(key) == wanted[key] for key in same):
            return True
    return False


def _record(
    transaction: LedgerTransaction, kind: Kind, status: Status, budget: Budget, spend: Spend, by: Signature
) -> None:
    transaction.append(Entry(kind, status, by.task_key, by.at, by.at, detail=_detail(budget, spend, by)))


def _detail(budget: Budget, spend: Spend, by: Signature) -> dict[str, Any]:
    amount = budget.limit.measure(spend)
    return {
        "budget": budget.name,
        "total": budget.total,
        "amount": budget.limit.show(abs(amount)),
        "spend": [spend.seconds, spend.credits],
        **({"withdrawn": True} if amount < 0 else {}),
        "who": by.who,
        "why": by.why.replace("\0", "").encode(errors="replace").decode().strip()[:MAX_WHY],
    }


def _as_spend(written: object, budget: Budget, price: float | None) -> Spend:
    try:
        amount = Amount.parse(written).at_price(budget.limit.price or price)
    except ValueError as error:
        raise DexRefusal("bad_argument", str(error)) from None
    if not (amount.as_spend(amount.value) and amount.value < 1e12):
        raise DexRefusal(
            "bad_argument",
            f"{amount} cannot be used. Give an amount above 0, and below a trillion seconds, credits or dollars.",
        )
    in_time = budget.limit.unit == "seconds"
    if (amount.unit == "seconds") != in_time:
        raise DexRefusal(
            "bad_argument",
            f"This budget is in {'time' if in_time else budget.limit.unit}, and what {amount} comes to in that "
            "depends on the warehouse. "
            + ('Give a time, such as "15m".' if in_time else 'Give credits ("2 credits") or dollars ("$5").'),
        )
    return amount.as_spend(amount.value)
