"""What a card's button offers: the top-ups with which its tasks fit, each for their run alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import Budget, BudgetStatus
from airflow_dex.ui.cards import Card
from airflow_dex.ui.task_costs import Worst


@dataclass(frozen=True)
class Guess:
    """Room for the tasks that have no successful run to go by. A guess can be generous, since the rest lapses."""

    worst: Worst
    foreseen: Spend
    """The part of the tasks' cost that their refusals name."""

    @property
    def most(self) -> Spend | None:
        """The room besides `foreseen` that the worst case takes."""
        if (total := self.worst.total) is None:
            return None
        more = total - self.foreseen
        return Spend(max(0.0, more.seconds), max(0.0, more.credits))

    @property
    def least(self) -> Spend:
        """The room besides `foreseen` in which any one of the tasks can use up its own budget."""
        largest = self.worst.largest
        return largest if self.most is None else min(largest, self.most, key=lambda each: each.credits)

    def up_to(self, budget: Budget, sure: Spend) -> Spend:
        """The room that brings what is `sure` up to the budget's own limit, within `least` and `most`."""
        measure = budget.limit.measure
        room, like = budget.as_written - measure(sure), self.least or sure
        if self.most is not None and measure(self.most) <= room:
            return self.most
        return like * (room / measure(like)) if room > measure(self.least) else self.least


@dataclass(frozen=True)
class Offer:
    """One step for some cards: these top-ups, and then a clear."""

    cards: Sequence[Card]
    top_ups: Sequence[tuple[Budget, str]]
    """Each budget with the amount that suffices. The amount is empty where it is not known."""
    worst: Worst | None = None
    """The worst case of the tasks with no history, if the amounts hold a guess for them."""

    @property
    def timed(self) -> list[Card]:
        return [card for card in self.cards if card.more_time]

    @property
    def worst_case(self) -> str:
        """The worst case's total, in the units of the top-ups. Empty if a task has no budget of its own."""
        if not (self.worst and (total := self.worst.total)):
            return ""
        limits = (budget.limit for budget, _ in self.top_ups)
        return ", or ".join(dict.fromkeys(limit.show(limit.measure(total)) for limit in limits))

    @property
    def in_airflow(self) -> dict[str, object]:
        """What the browser asks of Airflow."""
        return {
            "clear": sorted({instance for card in self.cards for instance in card.clears}),
            "skipped": any(card.stage == "skipped" for card in self.cards),
            "producers": sorted({card.producer for card in self.cards} - {""}),
        }


def offer(
    cards: Sequence[Card],
    statuses: Sequence[BudgetStatus],
    known: Spend,
    guess: Guess | None,
    may_top_up: Callable[[Budget], bool],
) -> Offer:
    """Work out the top-ups with which the cards' tasks fit, and `known` fits after them.

    Each task may have to resume its warehouse, so the tasks' bills are added.

    A budget that is short gets the generous guess. Any other must have room for the smallest of those, unless the
    user may not top it up: a guess alone never takes the button away.
    """
    bills = [card.bill for card in cards if card.bill]
    sure = sum(bills, known)
    guesses = {each.budget: guess.up_to(each.budget, sure) for each in statuses if guess and each.lacks(sure)}
    smallest = min(guesses.values(), key=lambda each: each.credits, default=guess.least if guess else Spend())
    top_ups, is_guess = [], False
    for status in statuses:
        budget = status.budget
        more = guesses.get(budget, smallest) if status.lacks(sure) or may_top_up(budget) else Spend()
        if bills and (lacking := status.lacks(sure + more)):
            # Other runs may spend what is left of a period before these tasks start, so a grant covers it all.
            whole = budget.limit.measure(sure + more) - status.own_grant.left if budget.period else 0.0
            top_ups.append((budget, _written(budget, max(lacking, whole))))
            is_guess |= bool(more)
        elif not (budget.topped_up or status.own_grant.left) and any(
            _is_short_by_unknown(c, budget) for c in cards
        ):
            top_ups.append((budget, ""))
    return Offer(cards, top_ups, guess.worst if guess and is_guess else None)


def _written(budget: Budget, value: float) -> str:
    """Round an amount up, but not past the budget's own limit, since more than that may need a confirmation."""
    limit, written = budget.limit, budget.limit.written(value)
    is_past_limit = value - 1e-9 <= budget.as_written < Amount.parse(written).value
    return limit.show(budget.as_written) if is_past_limit else written


def _is_short_by_unknown(card: Card, budget: Budget) -> bool:
    is_same_period = budget.at(card.refusal["opened_at"]).total == budget.total
    return not card.bill and card.budget == budget.name and is_same_period
