"""Decides a window's deadline and its lease, so that ``charged + held <= limit`` for each budget.

Each set-aside that is kept for other work counts as spent in full. A grant to another run counts only as far as that
run has spent it or holds it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import COMMON, Budget, BudgetStatus, Grant, SetAsideStatus, Tally
from airflow_dex.core.billing.holds import Clusters, Holds
from airflow_dex.core.billing.spans import Span
from airflow_dex.core.billing.timeline import Timeline
from airflow_dex.core.billing.windows import LEASE, Outline, Window

SHORTEST = 2.0
"""A shorter window is of no use: the smallest timeout is one second, and it has to be sent."""

KEPT_AFTER_WORK = 600.0
"""Past its `until`, a set-aside is kept for this long after each of its windows, for the next statement or task."""

_PRECISION = 0.05
_NEVER_HALVED = 900.0

Answer = Literal["granted", "spent", "too_short", "held", "settled", "ended"]


@dataclass(frozen=True)
class WindowRequest:
    """A task's request to open or renew a window."""

    window: Window
    now: float
    min_seconds: float = 0.0
    """The seconds without which the work cannot succeed."""
    expected_seconds: float = 0.0
    """The seconds that the work usually takes. Room for that many is worth waiting for."""
    enforced: bool = True
    """If False, the window opens whatever the answer, and its deadline is the end of its lease."""
    busy: tuple[Span, ...] = ()
    """In a renewal, when the window's statements have run so far."""
    counted: int | None = None
    """In a renewal, how many of the window's own statements SHOW may count. None if unknown."""


@dataclass(frozen=True)
class Decision:
    answer: Answer
    """A renewal is "granted", perhaps for no time at all; or else the window was "settled" by its own task in
    another process, or "ended" by somebody else."""
    window: Window
    statuses: tuple[BudgetStatus, ...] = ()
    """Each budget with the others' holds, and with this window's if it is granted."""
    bound: BudgetStatus | None = None
    """The budget that cut the deadline short, or that denies the window."""
    room: float = 0.0
    """The seconds that the budgets could pay for if nothing else ran."""
    lease_bound: BudgetStatus | None = None
    """The budget that cut the lease short."""
    by_holds: bool = False
    """True if the obstacle is time that other windows have reserved and may not use."""
    lapsed: tuple[Window, ...] = ()
    """Other tasks' lapsed windows in the same account. A look at Snowflake might prove that they have ended."""


def prepaid_share(room: float, try_number: int) -> float:
    """Prepaid work takes half of the room, so that others can run beside it. A retry may need it all.

    >>> prepaid_share(7200, 1), prepaid_share(7200, 2), prepaid_share(600, 1)
    (3600.0, 7200, 600)
    """
    return room if try_number > 1 else min(room, max(_NEVER_HALVED, room / 2))


class Admission:
    """Decides about one window, from the other open ones, the warehouses' timelines and the budgets' charges."""

    def __init__(
        self,
        now: float,
        others: Sequence[Outline],
        timeline_of: Callable[[str], Timeline],
        tallies: Mapping[Budget, Tally],
        own: Outline | None = None,
    ) -> None:
        """`own` is the window to be renewed."""
        self._now, self._timeline_of, self._tallies = now, timeline_of, tallies
        self._others = self._holds_of(others)
        every = [*others, own] if own else others
        has_grants = any(tally.grants for tally in tallies.values())
        self._running = {window.run_total for window in others} if has_grants else set()
        self._kept = {budget: list(_kept_parts(budget, its, every, now)) for budget, its in tallies.items()}

    def status(self, budget: Budget, granted: Outline | None = None) -> BudgetStatus:
        tally, measure = self._tallies[budget], budget.limit.measure
        total, live = partial(self._others.total, added=granted), self._live_grants(budget, granted)

        def held(counted: Budget) -> Spend:
            rest, runs = _apart(counted, live)
            return sum(map(total, runs.values()), total(rest))

        set_asides = tuple(
            SetAsideStatus(each, charged, held(budget.narrowed(part)), part in self._kept[budget])
            for part, (each, charged) in enumerate(zip(budget.set_asides, tally.by_set_aside, strict=True))
        )
        status = BudgetStatus(
            budget.raised_by(measure(tally.added), 0.0), tally.charged, held(budget), set_asides
        )
        return status.with_grants(
            replace(each, held=measure(total(_of_run(budget, each)))) if each in live else each
            for each in tally.grants
        )

    def admit(self, request: WindowRequest) -> Decision:
        """Decide whether a new window may open, and for how long."""
        asked, now = request.window, self._now
        wanted, needed = asked.deadline - now, max(SHORTEST, request.min_seconds)
        room, bound = self._room(asked, 2 * wanted if asked.is_prepaid else wanted)
        if bound and room < needed:
            return self._decision("spent" if room < SHORTEST else "too_short", asked, bound, room)

        if asked.stops_within and asked.pricing.clusters > 1:  # Waiting cannot help if it does not fit alone.
            least = min(room, SHORTEST + asked.stops_within)
            if too_small := self._longest(asked, self._holds_of([]), least, asked.budgets)[1]:
                return self._decision("spent", asked, too_small, 0.0)

        if asked.is_prepaid:
            share = prepaid_share(room, asked.task_key.try_number) if bound else room
            length = min(wanted, max(needed, share))
        else:
            length = min(room, LEASE + asked.stops_within)
        seconds, blocker = self._longest(asked, self._others, length)
        if waits_for := self._worth_waiting(request, room, seconds, blocker):
            by_holds = self._is_cut_by_holds(asked, seconds)
            return replace(self._decision("held", asked, waits_for, room), by_holds=by_holds)

        if not asked.is_prepaid:
            return self._lease(asked, now + room, room, bound, seconds, blocker)
        bound = (blocker or bound) if seconds < wanted else None
        decision = self._decision("granted", replace(asked, deadline=now + seconds), bound, room)
        return replace(decision, by_holds=seconds < min(wanted, room) - 1)

    def renew(self, asked: Window, deadline: float) -> Decision:
        """Extend an open lease. The `deadline` never moves back, since a statement may be running against it."""
        room, bound = self._room(asked, max(asked.deadline, deadline) - self._now)
        # A running statement is never stopped for a cluster that has not started.
        length = min(room, LEASE + asked.stops_within)
        seconds, blocker = self._longest(asked, self._others, length, clusters="started")
        if not asked.is_delegated:  # Delegated work was told its deadline, and cannot learn of another.
            deadline = max(deadline, self._now + room)
        return self._lease(asked, deadline, room, bound, seconds, blocker)

    def _lease(
        self,
        asked: Window,
        deadline: float,
        room: float,
        bound: Budget | None,
        seconds: float,
        blocker: Budget | None,
    ) -> Decision:
        # The time that a stop takes is spent whether or not the budgets still cover it.
        lease_until = self._now + max(seconds, min(asked.stops_within, deadline - self._now))
        window = replace(asked, deadline=deadline, lease_until=lease_until, renewed=self._now)
        decision = self._decision("granted", window, bound, room)
        if not (lease_bound := blocker or (bound if room < LEASE + asked.stops_within else None)):
            return decision
        by_holds = bool(blocker) and self._is_cut_by_holds(window, seconds)
        return replace(decision, lease_bound=self.status(lease_bound, window.outline), by_holds=by_holds)

    def _decision(self, answer: Answer, window: Window, bound: Budget | None, room: float) -> Decision:
        granted = window.outline if answer == "granted" else None
        statuses = tuple(self.status(budget, granted) for budget in window.budgets)
        return Decision(answer, window, statuses, self.status(bound, granted) if bound else None, room)

    def _live_grants(self, budget: Budget, asked: Outline | None) -> list[Grant]:
        """Return the unspent grants of the runs that have an open window. A month can have hundreds of others."""
        return [
            each
            for each in self._tallies[budget].grants
            if each.left and (each.run in self._running or (asked and each.run == asked.run_total))
        ]

    def _holds_of(self, windows: Sequence[Outline]) -> Holds:
        return Holds(windows, self._timeline_of, self._now)

    def _room(self, asked: Window, most: float) -> tuple[float, Budget | None]:
        """Return the seconds that the budgets could pay for if the window ran alone. They set the server's timeout."""
        if asked.is_prepaid:
            return self._longest(asked, self._holds_of([]), most, asked.budgets)
        return self._longest(asked, self._holds_of([]), most, asked.budgets, "fewest", past_resets=True)

    def _worth_waiting(
        self, request: WindowRequest, room: float, seconds: float, blocker: Budget | None
    ) -> Budget | None:
        """The budget to wait for, if any. `seconds` fit beside the others, and `blocker` allows no more."""
        asked, needed, others = request.window, max(SHORTEST, request.min_seconds), self._others.windows
        if asked.stops_within:  # Its `min_seconds` are a worst case, which only the room has to cover.
            needed = min(room, SHORTEST + asked.stops_within)
        useful = min(room, max(needed, request.expected_seconds))

        def longest(beside: Holds) -> tuple[float, Budget | None]:
            if asked.is_prepaid:
                return self._longest(asked, beside, useful)
            return self._longest(asked, beside, useful, clusters="fewest", past_resets=True)

        if others and not (blocker or asked.is_prepaid) and useful > seconds:
            seconds, blocker = longest(self._others)
        if not blocker or seconds < needed:
            return blocker
        # A live lease gives back a minute at most. A lapsed window, or one that is slow to stop, may give back hours.
        live = [w for w in others if not (w.is_slow_to_stop or w.has_lapsed(self._now))]
        return blocker if len(live) < len(others) and seconds < longest(self._holds_of(live))[0] - 1 else None

    def _is_cut_by_holds(self, asked: Window, seconds: float) -> bool:
        """Whether clearly more than `seconds` would fit if the others stopped now."""
        stopped = [
            window._replace(deadline=min(self._now, window.abandoned_until))
            for window in self._others.windows
            if window.lease_until is not None
        ]
        return (
            self._longest(asked, self._holds_of(stopped), seconds + SHORTEST, clusters="started")[1] is None
        )

    def _longest(
        self,
        asked: Window,
        beside: Holds,
        most: float,
        budgets: Sequence[Budget] | None = None,
        clusters: Clusters = "expected",
        *,
        past_resets: bool = False,
    ) -> tuple[float, Budget | None]:
        """How many seconds from now fit, up to `most`, and the budget that allows no more."""
        seconds, bound, outline = max(0.0, most), None, asked.outline

        def fits(counted: Budget, room: float) -> float:
            measure = counted.limit.measure
            room -= measure(beside.elsewhere(counted, outline.place)) - 1e-9

            def left(seconds: float) -> float:
                end = self._now + seconds
                trial = outline._replace(deadline=end, lease_until=None if asked.is_prepaid else end)
                return room - measure(beside.here(counted, trial, clusters))

            return last_that_fits(left, seconds)

        for budget in self._tallies if budgets is None else budgets:
            longest = max(fits(*each) for each in self._rooms(budget, beside, outline, clusters))
            if past_resets and longest < seconds:
                longest = with_later_periods(budget, self._now, longest, asked.pricing.per_second)
            if longest < seconds:
                seconds, bound = longest, budget
        return seconds, bound

    def _rooms(
        self, budget: Budget, beside: Holds, asked: Outline, clusters: Clusters
    ) -> Iterator[tuple[Budget, float]]:
        """Yield each way to fit a budget: whose holds count, and how much those holds may come to.

        Whichever window settles first is charged the seconds that it shares with another. So the holds of a set-aside
        are priced apart from the rest, and so are those that a grant pays for.
        """
        tally, measure = self._tallies[budget], budget.limit.measure

        def held(counted: Budget) -> float:
            return measure(beside.elsewhere(counted, asked.place) + beside.here(counted, asked, clusters))

        def ways(counted: Budget, room: float) -> Iterator[tuple[Budget, float]]:
            """Yield the room without the unspent grants, then with them. So a grant never leaves anybody less."""
            yield counted, room
            rest, runs = _apart(counted, self._live_grants(budget, asked))
            own = next((each for each in runs if each.pays_for(budget, asked.run_total, asked.spender)), None)
            room -= sum(max(0.0, held(its) - each.left) for each, its in runs.items() if each is not own)
            if runs:
                yield (runs[own], room + own.left - held(rest)) if own else (rest, room)

        room = (
            budget.as_written + measure(tally.added - tally.charged) + sum(each.paid for each in tally.grants)
        )
        sharing = {COMMON, *range(len(budget.set_asides))}
        for part in self._kept[budget]:
            its, paid = budget.narrowed(part), sum(each.paid for each in tally.grants if each.part == part)
            unspent = budget.set_asides[part].amount + paid - measure(tally.by_set_aside[part])
            if part == budget.part and (unspent > 0 or tally.grants):
                yield from ways(its, unspent)
            elif unspent > 0:
                room -= max(unspent, min(held(counted) - more for counted, more in ways(its, 0.0)))
                sharing.remove(part)
        yield from ways(budget.narrowed(*sorted(sharing)) if budget.set_asides else budget, room)


def _apart(counted: Budget, grants: Sequence[Grant]) -> tuple[Budget, dict[Grant, Budget]]:
    """Split a budget's holds into those that no grant pays for, and those of each grant."""
    parts = counted.counted_parts
    runs = {each: _of_run(counted, each) for each in grants if parts is None or each.part in parts}
    without = tuple((each.run, each.part) for each in runs)
    return replace(counted, without_runs=without) if runs else counted, runs


def _of_run(budget: Budget, grant: Grant) -> Budget:
    return replace(budget.narrowed(grant.part), only_run=grant.run)


def _kept_parts(budget: Budget, tally: Tally, windows: Sequence[Outline], now: float) -> Iterator[int]:
    """Yield the index of each set-aside that is still kept.

    Work that starts after a set-aside was freed does not bring it back, since others may have spent it.
    """
    for part, until in enumerate(tally.kept_until):
        if now < until or any(w.opened < until and budget.narrowed(part).counts(w.spender) for w in windows):
            yield part


def with_later_periods(budget: Budget, now: float, seconds: float, per_second: Spend) -> float:
    """For how long a budget could pay for running work, if the present period can pay for these `seconds`."""
    if not budget.resets or now + seconds <= budget.resets:
        return seconds
    later = budget.after_reset / budget.limit.measure(per_second)
    period = (budget.at(budget.resets).resets or math.inf) - budget.resets
    return math.inf if later > period else budget.resets - now + later


def last_that_fits(left: Callable[[float], float], most: float) -> float:
    """Find the most seconds, up to `most`, at which `left` is not negative.

    `left` falls as the seconds rise, and towards the end in a straight line. So that line is tried first.

    >>> round(last_that_fits(lambda seconds: 100 - max(seconds, 60), 7200))
    100
    """
    if (at_most := left(most)) >= 0:
        return most
    if (slope := left(most - 1) - at_most) > 0:
        guess = most + at_most / slope - _PRECISION / 2
        if guess > 0 and left(guess) >= 0 > left(guess + _PRECISION):
            return guess
    low, high = 0.0, most if left(0.0) >= 0 else 0.0
    while high - low > _PRECISION:
        middle = (low + high) / 2
        low, high = (middle, high) if left(middle) >= 0 else (low, middle)
    return low
