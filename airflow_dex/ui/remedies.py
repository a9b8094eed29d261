"""The cards on a page, and what each offers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import Budget, BudgetStatus
from airflow_dex.tools.reports import events
from airflow_dex.ui import way_out
from airflow_dex.ui.page import Page
from airflow_dex.ui.way_out import Card, Offer


class Remedies:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._last_charge = cache(partial(events.charged_in_last_run, page.ledger.database, page.key))
        self._statuses = cache(lambda some: page.ledger.statuses(some, page.now))

    @cached_property
    def cards(self) -> list[Card]:
        found = way_out.cards(self._page.key, self._page.of_run, self._states) if self._page.refused else []
        return [card for card in found if self._page.is_here(card.task_key.task_id, card.task_key.map_index)]

    @property
    def state(self) -> str:
        """It changes when a card does."""
        return " ".join(f"{card.refusal['id']}:{card.stage}" for card in self.cards)

    def offer(self, card: Card) -> Offer:
        return way_out.offer([card], self._statuses_of([card]), self._more_than_foreseen([card]))

    @cached_property
    def offer_for_run(self) -> Offer | None:
        """With room for the tasks that wait for these, as much as each was charged when it last ran."""
        stuck, place = [card for card in self.cards if card.can_be_cleared], self._page.place
        if place.task_id or not stuck:
            return None
        waiting = {task_id for (task_id, _), (state, _) in self._states.items() if state == "upstream_failed"}
        besides = sum(map(self._last_charge, waiting), Spend())
        if not besides and len(stuck) == 1:
            return None
        return way_out.offer(
            stuck, self._statuses_of(stuck, waiting), besides + self._more_than_foreseen(stuck)
        )

    def _more_than_foreseen(self, cards: Sequence[Card]) -> Spend:
        """A refusal knows nothing of the statements that its task had yet to send, but the task's last run does."""
        more = Spend()
        for task_id in {card.task_key.task_id for card in cards if card.bill}:
            its = [card.bill for card in cards if card.bill and card.task_key.task_id == task_id]
            instances = sum(name == task_id for name, _ in self._states)
            last, foreseen = self._last_charge(task_id) * (len(its) / instances), sum(its, Spend())
            more += last if last.seconds > foreseen.seconds or last.credits > foreseen.credits else Spend()
        return more

    def barred_from(self, offer: Offer) -> list[Budget]:
        return [
            budget
            for budget, _ in offer.top_ups
            if not self._page.rights.may_top_up(budget, self._page.place.dag_id)
        ]

    @cached_property
    def _states(self) -> way_out.States:
        return self._page.rights.states(self._page.place.dag_id, self._page.place.run_id)

    def _statuses_of(self, cards: Sequence[Card], more: Iterable[str] = ()) -> Sequence[BudgetStatus]:
        """The budgets that stop these cards' tasks, as the policy in force has them."""
        return self._statuses(
            tuple(self._page.budgets_of({*(card.refusal["task_id"] for card in cards), *more}))
        )
