"""The most that open windows can add to the bill before their leases end."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import Literal

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import Budget
from airflow_dex.core.billing.levels import cost
from airflow_dex.core.billing.spans import Span, clip, length, union
from airflow_dex.core.billing.timeline import Timeline
from airflow_dex.core.billing.warehouse import MINIMUM, Pricing
from airflow_dex.core.billing.windows import Outline, counted_by

_SCALES_OUT_WITHIN = 20.0

Clusters = Literal["fewest", "started", "expected"]


class Group:
    """Windows on one warehouse, summed up once, so that pricing them takes no longer for a thousand than for one."""

    def __init__(self, windows: Sequence[Outline], now: float) -> None:
        self.windows, self._now = windows, now
        spans = [(window.opened, window.held_until(now)) for window in windows]
        # Only the last of several that overlap has a tail that counts. One that runs for no time has a tail too.
        self.running = union(spans) + [span for span in spans if span[1] <= span[0]]
        self.resumes = len([window for window in windows if window.may_wake])
        self.has_prepaid = None in [window.lease_until for window in windows]

    @cached_property
    def has_delegated(self) -> bool:
        """Delegated work can start every cluster at once, before any stop could act."""
        return any(window.stops_within for window in self.windows)

    @cached_property
    def new(self) -> int:
        """How many windows have just opened. Each one's statement may yet start a cluster."""
        since = self._now - _SCALES_OUT_WITHIN
        return len([window for window in self.windows if window.opened > since])

    @cached_property
    def cost_of_queries(self) -> Spend:
        """The cost of the windows' statements on an adaptive warehouse."""
        return sum((w.cost_of_queries(w.held_until(self._now)) for w in self.windows), Spend())


class Holds:
    """What some open windows hold of each budget, alone or with one more window.

    Several budgets, and several steps of one decision, ask about the same windows. So each answer is kept.
    """

    def __init__(
        self, windows: Sequence[Outline], timeline_of: Callable[[str], Timeline], now: float
    ) -> None:
        self.windows, self._timeline_of, self._now = windows, timeline_of, now
        self._all = {place: Group(there, now) for place, there in _by_place(windows).items()}
        self._counted: dict[Budget, dict[str, Group]] = {}
        self._added: dict[Outline, Group] = {}
        self._pricings: dict[str, Pricing] = {}
        self._elsewhere: dict[tuple[Budget, str | None], Spend] = {}
        self._paid: dict[tuple[Budget | None, str], tuple[Span, ...]] = {}
        self._holds: dict[tuple[object, ...], Spend] = {}

    def total(self, budget: Budget, added: Outline | None = None) -> Spend:
        if added is None:
            return self.elsewhere(budget, None)
        return self.elsewhere(budget, added.place) + self.here(budget, added, "expected")

    def elsewhere(self, budget: Budget, place: str | None) -> Spend:
        """Return the hold on every warehouse except `place`."""
        if (held := self._elsewhere.get((budget, place))) is None:
            holds = (
                self._hold(budget, other, [ours], [self._all[other]], self._pricing(other), "expected")
                for other, ours in self._groups(budget).items()
                if other != place
            )
            held = self._elsewhere[budget, place] = sum(holds, Spend())
        return held

    def here(self, budget: Budget, added: Outline, clusters: Clusters) -> Spend:
        """Return the hold on the warehouse of `added`, that window included."""
        place = added.place
        if added not in self._added:
            self._added[added] = Group([added], self._now)
        group = self._added[added]
        ours = [self._groups(budget).get(place), group if counted_by(budget, [added]) else None]
        there = [self._all.get(place), group]
        pricing = self._pricing(place) | Pricing(*added.pricing)
        return self._hold(budget, place, [*filter(None, ours)], [*filter(None, there)], pricing, clusters)

    def _groups(self, budget: Budget) -> dict[str, Group]:
        """By warehouse, the windows that count against a budget."""
        if (groups := self._counted.get(budget)) is None:
            counted = counted_by(budget, self.windows)
            groups = self._counted[budget] = (
                self._all
                if len(counted) == len(self.windows)
                else {place: Group(ours, self._now) for place, ours in _by_place(counted).items()}
            )
        return groups

    def _pricing(self, place: str) -> Pricing:
        """Return the most expensive pricing that the warehouse has, or that a window there may give it."""
        if place not in self._pricings:
            asked = {window.pricing for window in self._all[place].windows} if place in self._all else set()
            seen = self._timeline_of(place).pricing
            self._pricings[place] = reduce(or_, (Pricing(*each) for each in asked), seen)
        return self._pricings[place]

    def _hold(
        self,
        budget: Budget,
        place: str,
        ours: Sequence[Group],
        there: Sequence[Group],
        pricing: Pricing,
        clusters: Clusters,
    ) -> Spend:
        """Return the hold of the windows in `ours`. `there` has all the windows on the warehouse."""
        timeline = self._timeline_of(place)
        if pricing.clusters == 1 or any(group.has_prepaid for group in ours):
            count = pricing.clusters
        elif clusters == "fewest":
            count = pricing.min_clusters
        elif any(group.has_delegated for group in ours):
            count = pricing.clusters
        else:
            new = sum(group.new for group in there) if clusters == "expected" else 0
            windows = sum(len(group.windows) for group in there)
            count = min(pricing.clusters, max(timeline.clusters, min(windows, timeline.clusters + new)))
        whose = (budget if timeline.expiry_charges else None, place)
        if (paid := self._paid.get(whose)) is None:
            paid = self._paid[whose] = tuple(timeline.paid_for(budget))
        key = (pricing, count, paid, *ours)
        if (held := self._holds.get(key)) is None:
            held = self._holds[key] = hold(ours, pricing, count, timeline, paid, self._now)
        return held


def _by_place(windows: Iterable[Outline]) -> dict[str, list[Outline]]:
    places = defaultdict(list)
    for window in windows:
        places[window.place].append(window)
    return places


def hold(
    groups: Sequence[Group],
    pricing: Pricing,
    clusters: int,
    timeline: Timeline,
    already_paid: Sequence[Span],
    now: float,
) -> Spend:
    """What these windows on one warehouse hold together: their union with its tail, less what is paid.

    Time that has passed is priced as the warehouse was seen. Time to come has `clusters`, until they scale in.
    """
    if not groups:
        return Spend()
    if pricing.per_query:
        return sum((group.cost_of_queries for group in groups), Spend())
    assert timeline.latest, "a timeline starts with a snapshot"
    running = [span for group in groups for span in group.running]
    windows, resumes = sum(len(group.windows) for group in groups), sum(group.resumes for group in groups)
    extra = max(0, clusters - pricing.min_clusters)
    scale_in = timeline.latest.scale_in if extra and pricing.tail else 0
    # Where other people have been seen to keep the warehouse up, the first part of a tail is theirs.
    theirs_until = 0.0 if resumes else timeline.others_until
    tails = [(max(end, theirs_until), end + max(pricing.tail, scale_in)) for _, end in running]
    reach = union([*running, *((start, end) for start, end in tails if start < end)])
    levels = timeline.expected_levels
    paid = [part for span in reach for part in clip(already_paid, *span)]

    minimums = _added_by_minimums(windows, resumes, pricing, length(reach) - length(paid))
    held = (
        cost(levels, clip(reach, -math.inf, now))
        + pricing.per_second * (length(clip(reach, now, math.inf)) + minimums)
        + Spend.of(extra * max(0.0, max(end for _, end in running) + scale_in - now), pricing.rate)
        - cost(levels, paid)
        + timeline.unbilled
    )
    # Compute that a resize adds has a minimum of its own.
    if (added := pricing.per_second - levels[-1].per_second).credits > 0:
        held += Spend(max(0.0, added.seconds), added.credits) * max(0.0, MINIMUM - pricing.tail)
    return Spend(max(0.0, held.seconds), max(0.0, held.credits))


def _added_by_minimums(windows: int, resumes: int, pricing: Pricing, unpaid: float) -> float:
    """Return the seconds that minimums add. Each window may start a short cycle, which is billed a minute."""
    shortfall = max(0.0, MINIMUM - pricing.tail)
    if shortfall and resumes == windows:
        return max(resumes * MINIMUM - unpaid, (resumes - 1) * shortfall)
    return resumes * shortfall
