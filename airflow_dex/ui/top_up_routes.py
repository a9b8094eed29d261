"""The routes that raise a budget, and withdraw a raise."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from airflow_dex.core.billing.budgets import Budget
from airflow_dex.core.ledger import top_ups
from airflow_dex.core.ledger.top_ups import Raise
from airflow_dex.ui.access import Access
from airflow_dex.ui.page import Page
from airflow_dex.ui.remedies import Remedies
from airflow_dex.ui.serving import OURS, PageDep

router = APIRouter()


class ForBudget(BaseModel):
    budget: str
    total: str
    """The period or run that the page showed."""
    amount: str


class ForTask(BaseModel):
    task_id: str
    map_index: int
    try_number: int
    amount: str


class TopUp(BaseModel):
    why: str
    budgets: list[ForBudget] = Field(default=[], max_length=100)
    tasks: list[ForTask] = Field(default=[], max_length=10_000)
    confirmed: bool = False


class Withdrawal(ForBudget):
    why: str


@router.post("/top-up", dependencies=OURS)
def top_up(user: GetUserDep, page: PageDep, asked: TopUp) -> dict[str, bool]:
    raises = [Raise.of(_budget(page, each), each.amount, page.price) for each in asked.budgets]
    cards = (
        {card.task_key: card for card in Remedies(page).cards if card.can_be_cleared} if asked.tasks else {}
    )
    for each in asked.tasks:
        key = replace(page.key, task_id=each.task_id, map_index=each.map_index, try_number=each.try_number)
        if not page.rights.may_edit(key.dag_id):
            raise HTTPException(403, "More time for a task takes the right to edit its DAG.")
        if key not in cards:
            raise HTTPException(404, "That task has moved on since. Reload the page.")
        if lacks := cards[key].more_time:  # Or else it has been given that already.
            raises.append(Raise.more_time(key, each.amount, 3600 * lacks.credits / lacks.seconds))
    by = _signature(user, page, asked.why)
    return {"added": top_ups.top_up(page.ledger, raises, by, confirmed=asked.confirmed)}


@router.post("/withdraw", dependencies=OURS)
def withdraw(user: GetUserDep, page: PageDep, asked: Withdrawal) -> dict[str, bool]:
    budget, by = _budget(page, asked), _signature(user, page, asked.why)
    return {"withdrawn": top_ups.withdraw(page.ledger, budget, asked.amount.strip() or None, page.price, by)}


def _budget(page: Page, asked: ForBudget) -> Budget:
    budget = next((b for b in page.shared if (b.name, b.total) == (asked.budget, asked.total)), None)
    if budget is None:
        raise HTTPException(404, "That budget has reset, or does not apply here. Reload the page.")
    if not page.rights.may_top_up(budget, page.place.dag_id):
        raise HTTPException(403, f"That takes the right to edit every DAG that {budget.name} covers.")
    return budget


def _signature(user: Any, page: Page, why: str) -> top_ups.Signature:
    return top_ups.Signature(Access(user).name, why, page.now, page.key)
