"""How long a window the shared budgets can cover: ``charged + held <= limit`` for each of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Literal

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.budgets import Budget, Standing
from airflow_dex.billing.holds import hold
from airflow_dex.billing.timeline import Timeline
from airflow_dex.billing.windows import Window

SHORTEST = 2.0
"""A shorter window is of no use: the smallest timeout is one second, and it has to be sent."""

_PRECISION = 0.05


@dataclass(frozen=True)
class Ask:
    """A window as its task would like it. With the id of an open window, it asks to extend that."""

    window: Window
    now: float
    least: float = 0.0
    """Seconds from now without which the work cannot succeed."""
    likely: float = 0.0
    """Seconds from now that are worth waiting for."""


@dataclass(frozen=True)
class Decision:
    outcome: Literal["granted", "spent", "too_short", "held"]
    window: Window
    """As long as it can be."""
    standings: tuple[Standing, ...]
    """Each budget with the others' holds, and with this window's if it is granted."""
    bound: Standing | None = None
    """The budget that cut the window short, or is in its way."""
    room: float = 0.0
    """How long it could have been if nobody else held anything."""
    shortened: bool = False
    """Others' holds, rather than spend, set its deadline."""


class Books:
    """The open windows, with the timelines of their warehouses and what each budget has been charged."""

    def __init__(
        self,
        windows: Sequence[Window],
        timelines: Mapping[str, Timeline],
        charged: Mapping[Budget, Spend],
        added: Mapping[Budget, Spend] | None = None,
    ) -> None:
        """`added` is what top-ups have raised each budget by."""
        self._raised = {budget: budget.raised_by(spend) for budget, spend in (added or {}).items()}
        self.windows, self.timelines, self.charged = windows, timelines, charged
        self._totals = {window.id: window.work.totals(window.opened) for window in windows}

    def standing(self, budget: Budget, windows: Sequence[Window] | None = None) -> Standing:
        places: dict[str, list[Window]] = defaultdict(list)
        for window in self.windows if windows is None else windows:
            places[window.place].append(window)
        held = Spend()
        for place, there in places.items():
            timeline = self.timelines[place]
            terms = reduce(or_, {window.terms for window in there}, timeline.terms)
            ours = [w for w in there if budget.total in self._totals[w.id] and budget.covers(w.work.dag_id)]
            held += hold(ours, terms, timeline)
        return Standing(self._raised.get(budget, budget), self.charged[budget], held)

    def decide(self, ask: Ask) -> Decision:
        asked, now = ask.window, ask.now
        self._totals[asked.id] = asked.work.totals(asked.opened)
        others = [window for window in self.windows if window.id != asked.id]
        wanted = asked.deadline - now

        def stand(seconds: float, beside: Sequence[Window], budgets: Sequence[Budget]) -> list[Standing]:
            windows = [*beside, replace(asked, deadline=now + seconds)]
            return [self.standing(budget, windows) for budget in budgets]

        def longest(beside: Sequence[Window], budgets: Sequence[Budget]) -> tuple[float, Budget | None]:
            seconds, bound = wanted, None
            for budget in budgets:
                fits = _longest(lambda s, b=budget: stand(s, beside, [b])[0].left >= -1e-9, seconds)  # type: ignore[misc]
                if fits < seconds:
                    seconds, bound = fits, budget
            return seconds, bound

        budgets = list(self.charged)
        standings = stand(wanted, others, budgets)
        if all(standing.left >= -1e-9 for standing in standings):
            return Decision("granted", asked, tuple(standings[: len(asked.budgets)]), room=wanted)

        seconds, bound = longest(others, budgets)
        room, spent = longest([], asked.budgets) if others else (seconds, bound)
        outcome: Literal["granted", "spent", "too_short", "held"] = "granted"
        if room < max(SHORTEST, ask.least) and spent:
            outcome, bound = "spent" if room < SHORTEST else "too_short", spent
        elif seconds < max(SHORTEST, ask.least):
            outcome = "held"
        elif seconds < ask.likely:
            # Waiting frees only the part of the others' windows that is still to come.
            at_best, _ = longest([replace(w, deadline=min(w.deadline, now)) for w in others], asked.budgets)
            outcome = "held" if seconds < min(ask.likely, at_best) - 1 else "granted"

        window = replace(asked, deadline=now + seconds)
        windows = [*others, window] if outcome == "granted" else others
        final = {budget: self.standing(budget, windows) for budget in budgets}
        mine = tuple(final[budget] for budget in asked.budgets)
        return Decision(outcome, window, mine, final[bound] if bound else None, room, seconds < room - 1)


def _longest(fits: Callable[[float], bool], most: float) -> float:
    if fits(most):
        return most
    low, high = 0.0, most
    if most <= SHORTEST or not fits(SHORTEST):
        return low
    low = SHORTEST
    while high - low > _PRECISION:
        middle = (low + high) / 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low
