"""The routes that raise a budget, and withdraw a raise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from airflow_dex.core.billing.amounts import show_seconds
from airflow_dex.core.billing.budgets import COMMON, Budget
from airflow_dex.core.ledger import top_ups
from airflow_dex.core.ledger.top_ups import Raise
from airflow_dex.ui.access import Access
from airflow_dex.ui.cards import Card
from airflow_dex.ui.page import Page
from airflow_dex.ui.remedies import Remedies
from airflow_dex.ui.serving import OURS, PageDep

router = APIRouter()

_MOVED_ON = "That task has moved on since. Reload the page."


class Signed(BaseModel):
    why: str
    request: str = Field(pattern=r"^[\w-]{1,64}$")
    """The id of the form."""


class ForBudget(BaseModel):
    budget: str
    total: str
    """The period or run that the page showed."""
    amount: str
    only_run: bool = False
    part: int = COMMON
    """With `only_run`, the part of the budget in which the run's tasks spend."""


class ForTask(BaseModel):
    task_id: str
    map_index: int
    try_number: int
    amount: str


class TopUp(Signed):
    budgets: list[ForBudget] = Field(default=[], max_length=100)
    tasks: list[ForTask] = Field(default=[], max_length=10_000)
    confirmed: bool = False


class Withdrawal(Signed, ForBudget):
    pass


class WithdrawalOfTime(Signed, ForTask):
    pass


@router.post("/top-up", dependencies=OURS)
def top_up(user: GetUserDep, page: PageDep, asked: TopUp) -> dict[str, str]:
    raises = [
        Raise.of(_budget(page, each), each.amount, page.price, only_run=each.only_run)
        for each in asked.budgets
    ]
    had_time = []
    for each, card in zip(asked.tasks, _cards(page, asked.tasks), strict=True):
        if not card.can_be_cleared:
            raise HTTPException(404, _MOVED_ON)
        if card.more_time:
            raises.append(Raise.more_time(card.task_key, each.amount, card.more_time))
        else:
            had_time.append(f"{show_seconds(card.given_time.seconds)} more for {each.task_id}")
    is_new = top_ups.top_up(page.ledger, raises, _signature(user, page, asked), confirmed=asked.confirmed)
    words = (
        [f"Added {_listed(raises)}{'' if is_new else ' when this form was first sent'}."] if raises else []
    )
    words += [f"There already was {_listed(had_time)}."] if had_time else []
    return {"words": " ".join(words)}


@router.post("/withdraw", dependencies=OURS)
def withdraw(user: GetUserDep, page: PageDep, asked: Withdrawal) -> dict[str, str]:
    budget, by, amount = _budget(page, asked), _signature(user, page, asked), asked.amount.strip() or None
    return _withdrew(top_ups.withdraw(page.ledger, budget, amount, page.price, by, only_run=asked.only_run))


@router.post("/withdraw-time", dependencies=OURS)
def withdraw_time(user: GetUserDep, page: PageDep, asked: WithdrawalOfTime) -> dict[str, str]:
    [card], by = _cards(page, [asked]), _signature(user, page, asked)
    if card.has_restarted:
        raise HTTPException(
            400, "That try has started, and has its time. To stop it, mark the task as failed."
        )
    return _withdrew(top_ups.withdraw_time(page.ledger, card.task_key, asked.amount.strip() or None, by))


def _withdrew(change: Raise | None) -> dict[str, str]:
    return {"words": f"Withdrew {change}." if change else "That was withdrawn when this form was first sent."}


def _listed(some: Sequence[object]) -> str:
    return ", and ".join([*map(str, some[:3]), *([f"{len(some) - 3} more"] if some[3:] else [])])


def _budget(page: Page, asked: ForBudget) -> Budget:
    budget = next((b for b in page.shared if (b.name, b.total) == (asked.budget, asked.total)), None)
    if budget is None or not COMMON <= asked.part < len(budget.set_asides):
        raise HTTPException(404, "That budget has reset, or does not apply here. Reload the page.")
    if not page.rights.may_top_up(budget, page.place.dag_id):
        raise HTTPException(403, f"That takes the right to edit every DAG that {budget.name} covers.")
    return replace(budget, part=asked.part)


def _cards(page: Page, asked: Sequence[ForTask]) -> list[Card]:
    if not asked:
        return []
    if not page.rights.may_edit(page.place.dag_id):
        raise HTTPException(403, "Changing a task's time takes the right to edit its DAG.")
    cards = {card.task_key: card for card in Remedies(page).cards}
    keys = [
        replace(page.key, task_id=t.task_id, map_index=t.map_index, try_number=t.try_number) for t in asked
    ]
    if not cards.keys() >= set(keys):
        raise HTTPException(404, _MOVED_ON)
    return [cards[key] for key in keys]


def _signature(user: Any, page: Page, asked: Signed) -> top_ups.Signature:
    return top_ups.Signature(Access(user).name, asked.why, page.now, page.key, asked.request)
