"""Raises a budget for one period, run or try, and records who did so, when and why."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import select

from airflow_dex.core.billing.amounts import Amount, Spend, show_seconds
from airflow_dex.core.billing.budgets import OWN, Budget, TaskKey, dag_key
from airflow_dex.core.ledger.dag_keys import matching
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Entry, Kind, Status, task_key_of
from airflow_dex.core.ledger.schema import entries
from airflow_dex.core.ledger.totals import Totals
from airflow_dex.core.ledger.transaction import LedgerTransaction
from airflow_dex.exceptions import DexRefusal

MAX_WHY = 500

REPEAT_WITHIN = 3600
"""Within these seconds, the same change by the same person for the same reason is a resend, if it has no request id."""

_RESENT_WITHIN = 86400
"""A request id is recognised for this long."""

_LARGE = Spend(10 * 3600, 10)
"""A top-up is large if it is above both this and the budget's own limit."""

_LARGE_TIME, _TIMES_THE_OFFER = 600, 5
"""More time is large if it is above both so many seconds, and so many times what was offered."""

_NEXT_TRY = "next_try"
_OF_NEXT_TRY = Budget(OWN, Amount(0), _NEXT_TRY)


@dataclass(frozen=True)
class Signature:
    who: str
    why: str
    at: float
    task_key: TaskKey = field(default_factory=TaskKey)
    """The DAG, run or task that the change was made for. Only users who may read that DAG see the reason."""
    request: str = ""
    """The id of the form that asks. If given, this id alone tells a resend from a new request."""


@dataclass(frozen=True)
class Raise:
    budget: Budget
    spend: Spend
    """Negative for a withdrawal."""
    task_key: TaskKey | None = None
    """The task that the raise is for, if that differs from the signature's."""
    is_grant: bool = False
    """True if only the run in `budget.run` may spend the raise."""
    offered: float = 0.0
    """For more time, the seconds that the page offered."""

    @classmethod
    def of(cls, budget: Budget, written: object, price: float | None, *, only_run: bool = False) -> Raise:
        return cls(budget, _as_spend(written, budget, price), is_grant=_is_grant(budget, only_run=only_run))

    @classmethod
    def more_time(cls, refused: TaskKey, written: object, offered: Spend) -> Raise:
        """Build a raise of a task's own budget, for the try after the `refused` one."""
        seconds = _as_spend(written, _OF_NEXT_TRY, None).seconds
        spend = Spend.of(seconds, 3600 * offered.credits / offered.seconds)
        return cls(_OF_NEXT_TRY, spend, refused, offered=offered.seconds)

    @property
    def why_large(self) -> str:
        """Why the raise needs a confirmation. Empty if it needs none."""
        limit = self.budget.limit
        if self.budget.total == _NEXT_TRY:
            is_large = self.spend.seconds > max(_LARGE_TIME, _TIMES_THE_OFFER * self.offered)
            return f"far more than the {limit.show(self.offered)} that it lacks" if is_large else ""
        is_large = limit.measure(self.spend) > max(self.budget.as_written, limit.measure(_LARGE))
        return "more than the limit itself" if is_large else ""

    def __str__(self) -> str:
        amount = self.budget.limit.measure(self.spend)
        whose = f"the next try of {self.task_key.task_id}" if self.task_key else self.budget.name
        alone = " for this run alone" if self.is_grant else ""
        return f"{self.budget.limit.show(abs(amount))} {'from' if amount < 0 else 'to'} {whose}{alone}"


def top_up(ledger: Ledger, raises: Sequence[Raise], by: Signature, *, confirmed: bool = False) -> bool:
    """Add all the raises, or none. Return False if all had been added already."""
    _check_reason(by)
    with ledger.transaction(by.at, [each.budget for each in raises if each.is_grant]) as transaction:
        earlier = _earlier(transaction, by)
        new = [each for each in raises if not _is_repeat(earlier, each, by)]
        if not confirmed and (
            large := [f"{each}, which is {each.why_large}" for each in new if each.why_large]
        ):
            more = f", and {len(large) - 3} more such amounts" if large[3:] else ""
            raise DexRefusal(
                "confirmation_needed",
                f"This would add {', and '.join(large[:3])}{more}. Nothing was added yet.",
            )
        for each in new:
            _apply(transaction, each, by)
    return bool(new)


def withdraw(
    ledger: Ledger,
    budget: Budget,
    written: object,
    price: float | None,
    by: Signature,
    *,
    only_run: bool = False,
) -> Raise | None:
    """Withdraw the `written` amount, or else all that was added and is neither charged nor held. None for a repeat."""
    asked = Spend() if written is None else _as_spend(written, budget, price)
    change = Raise(budget, asked * -1, is_grant=_is_grant(budget, only_run=only_run))
    with ledger.transaction(by.at, [budget]) as transaction:
        [status] = ledger.statuses_in(transaction, [budget])
        added, unspent = status.budget.topped_up, status.unspent_top_ups
        if change.is_grant:
            added, unspent = status.own_grant.amount, status.own_grant.left
        words = (
            f"{budget.name} was topped up by {budget.limit.show(added)}{' for this run' if change.is_grant else ''}, "
            f"and {budget.limit.show(unspent)} of that is neither charged nor held."
        )
        return _take_back(transaction, change, budget.limit.as_spend(unspent), by, words)


def withdraw_time(ledger: Ledger, refused: TaskKey, written: object, by: Signature) -> Raise | None:
    """Take back the time that was added to the try after the `refused` one. That try must not have started."""
    asked = Spend() if written is None else _as_spend(written, _OF_NEXT_TRY, None)
    with ledger.transaction(by.at) as transaction:
        query = select(entries).where(*matching(entries, **refused.instance))
        given = more_time_for(refused.try_number + 1, transaction.batch.connection.execute(query).mappings())
        words = f"The next try has {show_seconds(given.seconds)} more time."
        return _take_back(transaction, Raise(_OF_NEXT_TRY, asked * -1, refused), given, by, words)


def _take_back(
    transaction: LedgerTransaction, asked: Raise, rest: Spend, by: Signature, words: str
) -> Raise | None:
    """Withdraw from the `rest`, which the `words` describe. No amount, or one that prints like the rest, takes all."""
    _check_reason(by)
    if _is_repeat(_earlier(transaction, by), asked, by):
        return None
    limit = asked.budget.limit
    amount, most = -limit.measure(asked.spend), limit.measure(rest)
    if not amount or limit.show(amount) == limit.show(most):
        amount = most
    if not rest or amount > most:
        raise DexRefusal("not_allowed", f"{words} No more than that can be withdrawn.")
    _apply(transaction, change := replace(asked, spend=rest * (-amount / most)), by)
    return change


def _apply(transaction: LedgerTransaction, change: Raise, by: Signature) -> None:
    budget = change.budget
    if change.is_grant:
        transaction.totals.grant(budget, change.spend)
    elif budget.total != _NEXT_TRY:
        transaction.totals.add([budget.top_ups], dag_key(budget.deployment), change.spend)
    _record(transaction, "top_up", "success", change, by)


def _is_grant(budget: Budget, *, only_run: bool) -> bool:
    """Whether a top-up is a grant. A run's own budget needs none, since no other run can spend it."""
    if only_run and budget.period and not budget.run:
        raise DexRefusal("bad_argument", "A top-up for one run needs that run. Name its DAG and its run id.")
    return only_run and bool(budget.period)


def more_time_for(try_number: int, of_task: Iterable[Mapping[Any, Any]]) -> Spend:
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
                _record(transaction, "approval", "failed", Raise(budget, spend), by)
            else:
                transaction.totals.add([_approvals(budget), budget.top_ups], dag_key(budget.deployment), more)
                _record(transaction, "approval", "success", Raise(budget, more), by)
    return added


def is_approved(entry: Mapping[str, Any]) -> bool:
    """Whether an entry is an approval that let its task start again, even if it could add nothing."""
    return bool(entry["kind"] == "approval" and entry["status"] != "refused")


def reject(ledger: Ledger, budgets: list[Budget], spend: Spend, by: Signature) -> None:
    with ledger.transaction(by.at) as transaction:
        for budget in budgets:
            _record(transaction, "approval", "refused", Raise(budget, spend), by)


def _approvals(budget: Budget) -> str:
    return f"approved:{budget.key}"


def _check_reason(by: Signature) -> None:
    if not by.why.strip() or len(by.why) > MAX_WHY:
        raise DexRefusal("bad_argument", f"This needs a reason, of at most {MAX_WHY} characters. Give one.")


def _earlier(transaction: LedgerTransaction, by: Signature) -> Sequence[Any]:
    """The entries that a request may repeat, newest first."""
    within = _RESENT_WITHIN if by.request else REPEAT_WITHIN
    query = select(entries).where(entries.c.kind == "top_up", entries.c.opened_at > transaction.now - within)
    rows = transaction.batch.connection.execute(query.order_by(entries.c.id.desc()))
    return [row for row in rows if not by.request or row.detail.get("request") == by.request]


def _is_repeat(earlier: Sequence[Any], change: Raise, by: Signature) -> bool:
    """Whether a change is among the earlier ones. With no spend, it stands for a withdrawal of any amount.

    With no request id, a change the other way since then makes it a new one.
    """
    wanted, task_key = _detail(change, by), change.task_key or by.task_key
    adds = change.budget.limit.measure(change.spend) > 0
    same = ["amount"] if change.spend else []
    same += [] if by.request else ["who", "why"]
    for row in earlier:
        detail, whose = row.detail, task_key_of(row._asdict())
        is_of_budget = all(detail.get(key) == wanted.get(key) for key in ("budget", "total", "only_run"))
        if not is_of_budget or whose.deployment != task_key.deployment:
            continue
        if detail.get("withdrawn", False) == adds:
            break
        if whose == task_key and all(detail.get(key) == wanted[key] for key in same):
            return True
    if by.request and earlier:
        amounts = " and ".join(dict.fromkeys(row.detail["amount"] for row in reversed(earlier)))
        raise DexRefusal(
            "bad_argument",
            f"This form was already sent with {amounts}, and that took effect. Nothing was changed now. "
            "Reload the page to see the budgets as they are.",
        )
    return False


def _record(transaction: LedgerTransaction, kind: Kind, status: Status, change: Raise, by: Signature) -> None:
    task_key = change.task_key or by.task_key
    transaction.append(Entry(kind, status, task_key, by.at, by.at, detail=_detail(change, by)))


def _detail(change: Raise, by: Signature) -> dict[str, Any]:
    budget, spend = change.budget, change.spend
    amount = budget.limit.measure(spend)
    where_set = {"withdrawn": amount < 0, "only_run": change.is_grant, "request": by.request}
    return {
        "budget": budget.name,
        "total": budget.total,
        "amount": budget.limit.show(abs(amount)),
        "spend": [spend.seconds, spend.credits],
        **{key: value for key, value in where_set.items() if value},
        "who": by.who,
        "why": by.why.replace("\0", "").encode(errors="replace").decode().strip()[:MAX_WHY],
    }


def _as_spend(written: object, budget: Budget, price: float | None) -> Spend:
    try:
        amount = Amount.parse_shown(written).at_price(budget.limit.price or price)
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
