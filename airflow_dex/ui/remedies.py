"""The cards on a page, and what each offers."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache, cached_property

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import Budget, BudgetStatus
from airflow_dex.ui import offers
from airflow_dex.ui.cards import Card, States, cards_for
from airflow_dex.ui.offers import Offer
from airflow_dex.ui.page import Page
from airflow_dex.ui.task_costs import TaskCosts


class Remedies:
    def __init__(self, page: Page) -> None:
        self._page, self._costs = page, TaskCosts(page)
        self._statuses = cache(lambda some: page.ledger.statuses(some, page.now))

    @cached_property
    def cards_of_run(self) -> list[Card]:
        page = self._page
        has_refusals = any(entry["kind"] == "refusal" for entry in page.of_run)
        return cards_for(page.key, page.of_run, self._states) if has_refusals else []

    @cached_property
    def cards(self) -> list[Card]:
        is_here = self._page.is_here
        return [card for card in self.cards_of_run if is_here(card.task_key.task_id, card.task_key.map_index)]

    @cached_property
    def run_state(self) -> str | None:
        """The run's state in Airflow. None on a page that is not of a run, and for a run that Airflow has deleted."""
        place = self._page.place
        return self._page.rights.run_state(place.dag_id, place.run_id) if place.run else None

    @property
    def state(self) -> str:
        """A text that changes when the run's state or a card does."""
        cards = (f"{card.refusal['id']}:{card.stage}:{card.may_withdraw_time}" for card in self.cards_of_run)
        return " ".join([self.run_state or "", *cards])

    @staticmethod
    def new_request() -> str:
        """An id for one form, by which the ledger tells a resend from a new request."""
        return uuid.uuid4().hex

    def offer(self, card: Card) -> Offer:
        return self._offer([card], ())

    @cached_property
    def offer_for_run(self) -> Offer | None:
        """One offer for all stuck tasks and the tasks downstream. None where that adds nothing to the only card."""
        stuck = [card for card in self.cards if card.can_be_cleared]
        if self._page.place.task_id or not stuck:
            return None
        waiting = [task_id for (task_id, _), (state, _) in self._states.items() if state == "upstream_failed"]
        costing = [task_id for task_id in waiting if self._costs.last.get(task_id, True)]
        return self._offer(stuck, costing) if costing or len(stuck) > 1 else None

    def barred_from(self, offer: Offer) -> list[Budget]:
        return [budget for budget, _ in offer.top_ups if not self._may_top_up(budget)]

    def _offer(self, cards: Sequence[Card], waiting: Collection[str]) -> Offer:
        """Build the offer for these cards. `waiting` has a task's id once for each of its instances."""
        billed, last = [card for card in cards if card.bill], self._costs.last
        known = sum(
            (last.get(task_id, Spend()) for task_id in set(waiting)), self._more_than_foreseen(billed)
        )
        new = [card for card in billed if card.task_key.task_id not in last]
        unknown = [(card.refusal["task_id"], card.refusal["node"]) for card in new]
        unknown += [(task_id, "") for task_id in waiting if task_id not in last]
        guess = None
        if unknown:
            used = {card.refusal["warehouse"] for card in new}
            worst = self._costs.worst(
                unknown, used if len(unknown) == len(new) else used | self._costs.listed
            )
            guess = offers.Guess(worst, sum((card.bill or Spend() for card in new), Spend()))
        return offers.offer(cards, self._statuses_of(cards, waiting), known, guess, self._may_top_up)

    def _more_than_foreseen(self, cards: Sequence[Card]) -> Spend:
        """Return room for the statements that refused tasks had yet to send, going by each task's last run."""
        more = Spend()
        for task_id in {card.task_key.task_id for card in cards} & self._costs.last.keys():
            its = [card.bill for card in cards if card.bill and card.task_key.task_id == task_id]
            last, foreseen = (
                self._costs.last[task_id] * (len(its) / self._instances[task_id]),
                sum(its, Spend()),
            )
            more += last if last.seconds > foreseen.seconds or last.credits > foreseen.credits else Spend()
        return more

    def _may_top_up(self, budget: Budget) -> bool:
        return self._page.rights.may_top_up(budget, self._page.place.dag_id)

    @cached_property
    def _states(self) -> States:
        return self._page.rights.states(self._page.place.dag_id, self._page.place.run_id)

    @cached_property
    def _instances(self) -> Counter[str]:
        return Counter(task_id for task_id, _ in self._states)

    def _statuses_of(self, cards: Sequence[Card], waiting: Collection[str]) -> Sequence[BudgetStatus]:
        """The budgets that stop these tasks, as the policy in force has them.

        A grant is for one part of a budget, so a budget comes once for each part in which a card's task spends.
        """
        stuck = {card.refusal["task_id"] for card in cards}
        budgets = self._page.budgets_of({*stuck, *waiting})
        if any(budget.set_asides for budget in budgets):
            budgets += [
                its for each in sorted(stuck) for its in self._page.budgets_of([each]) if its.set_asides
            ]
        return self._statuses(tuple(dict.fromkeys(budgets)))
