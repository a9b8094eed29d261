"""What has been charged of one warehouse's recent uptime, so that no second is charged twice.

A refund needs proof. Gated statements, their minimum and their tail are charged. SHOW WAREHOUSES may add to
that, and takes idle time back only from the moment that the warehouse was seen suspended, or resumed again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from airflow_dex.core.billing import levels as compute
from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import COMMON, Budget
from airflow_dex.core.billing.cycle import Cycle
from airflow_dex.core.billing.levels import Level
from airflow_dex.core.billing.spans import Span, clip, union, without
from airflow_dex.core.billing.warehouse import (
    CLOCK_SKEW,
    COUNT_LAG,
    SUSPEND_CHECK,
    Pricing,
    WarehouseSnapshot,
)
from airflow_dex.core.billing.windows import ExpiryCharge, Window, WindowUsage, counted_by

_WAKES_WITHIN = 5.0
"""A window that resumes the warehouse asks for that this soon after it opens."""

_SLOWEST_RESUME = 60.0
"""`resumed_on` may be stamped this long after a statement asked for the resume."""

_CORRECTABLE = 86400.0
"""Seconds for which a true settlement can replace what an expiry charged."""

_KEPT = 180.0
"""Seconds of a cycle that are kept from before its oldest open window."""

_SUSPEND_TAKES = 30.0

Corrections = dict[str, Spend]
"""Changes to earlier charges, by window id."""


@dataclass
class Timeline:
    """One warehouse's recent cycles. Each method changes the timeline and returns what that did to the bill."""

    latest: WarehouseSnapshot | None = None
    levels: list[Level] = field(default_factory=list)
    cycles: list[Cycle] = field(default_factory=list)
    scales_in: float = 0.0
    """When the extra clusters of the latest snapshot are expected to stop. 0 if it has none."""
    ended: list[tuple[float, int | None]] = field(default_factory=list)
    """For each recent window, when its statements ended and how many SHOW may still count. None is any number."""
    suspend_announced: float = 0.0
    """When a task last said that it was about to suspend the warehouse."""
    unbilled: Spend = field(default_factory=Spend)
    """What scaling out and in has done to seconds that were already paid. The open windows hold it, and the next of
    them to close is charged it, so a long burst does not correct the earlier tasks again at every look."""
    expiry_charges: dict[str, ExpiryCharge] = field(default_factory=dict)
    """By expired window, for as long as an open window can share its seconds."""

    def observe(
        self, snapshot: WarehouseSnapshot, own: Sequence[Span] = (), *, in_use: bool = False
    ) -> Corrections:
        """Learn of a resume, a suspend, a resize or a scale-out.

        `own` is when the observer's statements ran. The warehouse is `in_use` if a window is open on it.
        """
        latest = self.latest or snapshot
        same_cycle = snapshot.up and (snapshot.resumed_on, snapshot.pricing) == (
            latest.resumed_on,
            latest.pricing,
        )
        only_scaled = same_cycle and (snapshot.extra_clusters or latest.extra_clusters)
        before = [(cycle, cycle.bill(self.expected_levels), cycle.paid_until) for cycle in self.cycles]
        corrections = self._note_cycle(snapshot)
        self._note_level(snapshot, own)
        for cycle, bill, paid_until in before:
            change = cycle.bill(self.expected_levels) - bill
            if in_use and only_scaled:
                self.unbilled += change
            elif change:
                was_cut = cycle.resumed < cycle.paid_until < paid_until
                since = cycle.paid_until if was_cut else self.levels[-1].since
                _share_out(corrections, change, cycle.shares(cycle.ended or since))
        return self.absorb_disproved(corrections)

    def settle(
        self, window: Window, usage: WindowUsage, *, alone: bool = True, idle_ends: float = math.inf
    ) -> Spend:
        """Add a window's uptime, in place of what an expiry charged for it. Observe `usage.after` first.

        A window is not `alone` if another is open on the warehouse. No idle time after `idle_ends` is charged.
        """
        refund, before = self.withdraw(window.id), self._bill()
        busy = sorted([*usage.busy, *(span for span in usage.light if self._resumed_in(span, usage))])
        self.levels = compute.drained(self.levels, busy)
        tail = usage.after.pricing.tail if usage.after else window.pricing.tail
        relieved = min(idle_ends, self._others_pay_from(window, usage) if alone else math.inf)
        if busy:
            self.ended = [each for each in self.ended if each[0] + COUNT_LAG > busy[-1][1]]
            self.ended.append((busy[-1][1], usage.counted))
        for start, end in busy:
            # Auto-suspend waits for the extra clusters to stop.
            idle_until = max(end + tail, self.scales_in if tail and end == busy[-1][1] else 0)
            until = min(idle_until, max(end, relieved))
            used = max((stop for _, stop in clip(usage.used, start, end)), default=0.0)
            for cycle, woke in list(self._cycles_of((start, end), window, usage)):
                over = min(
                    (c.resumed for c in self.cycles if c.seen and c.resumed > cycle.resumed), default=math.inf
                )
                cycle.woken |= woke
                cycle.busy_until = max(cycle.busy_until, min(end, over))
                cycle.used_until = max(cycle.used_until, used)
                # A statement that was stopped while it waited for the resume still leaves a tail after that.
                stop = max(until, cycle.resumed + tail) if woke and end < cycle.resumed else until
                span = (cycle.resumed if woke else start, min(stop, over))
                if end < cycle.others_until and not woke:  # Their tail covers the first part of this one.
                    cycle.pay(window.id, (start, min(end, over)), with_tail=False)
                    span = (cycle.others_until, span[1])
                if span[0] < span[1] or woke:
                    cycle.pay(window.id, span, with_tail=tail > 0 and span[1] >= idle_until)
        return refund + self._with_unbilled(self._bill() - before, is_last=alone)

    def withdraw(self, window_id: str) -> Spend:
        """Take back what an expiry charged."""
        if not any(window_id in cycle.expired for cycle in self.cycles):
            return Spend()
        before = self._bill()
        for cycle in self.cycles:
            cycle.withdraw(window_id)
        return self._bill() - before

    def note_unproved_end(self, at: float) -> None:
        """Record that a statement may have run until this time, so that SHOW may still count it."""
        self.ended.append((at, 1))

    def credit_others(self, snapshot: WarehouseSnapshot, own: int | None = 0) -> Corrections:
        """Refund the last tail if other people outlasted it. Only the observer's own window may be open.

        The proof is their statements in the snapshot, or a warehouse that is still up after it should have suspended.
        """
        cycle, tail = self.cycles[-1] if self.cycles else None, snapshot.pricing.tail
        if not (cycle and snapshot.up and tail and cycle.resumed == snapshot.resumed_on):
            return {}
        if self.latest and snapshot.at < self.latest.at - CLOCK_SKEW:
            return {}  # A late settlement's snapshot may show gated work that has ended since.
        running = self.shows_others(snapshot, own)
        suspends_by = max(cycle.paid_until, cycle.busy_until + tail) + SUSPEND_CHECK + _SLOWEST_RESUME / 2
        if not (running or (cycle.tail_paid and snapshot.at > suspends_by and not snapshot.extra_clusters)):
            return {}
        corrections: Corrections = {}
        cycle.others_since = cycle.others_since if cycle.others_until else snapshot.at
        if cycle.payers:
            # If gated work woke the warehouse, it owes the time until others first came.
            since = cycle.others_since if cycle.woken else cycle.busy_until
            before, shares = cycle.bill(self.expected_levels), cycle.shares(max(since, cycle.busy_until))
            cycle.refund_idle(since)
            _share_out(corrections, cycle.bill(self.expected_levels) - before, shares)
        cycle.others_until = max(cycle.others_until, snapshot.at + (tail - COUNT_LAG if running else 0))
        return corrections

    def expire(self, window: Window, until: float) -> Spend:
        """Charge a window that nobody settled as if it was busy from its opening until `until`."""
        before, tail = self._bill(), window.pricing.tail
        charged = [span for cycle in self.cycles for span in cycle.spans]
        opening = (window.opened, window.opened + (_WAKES_WITHIN if window.may_wake else 0))
        if resumed := self._resumed_in(opening, WindowUsage()):
            cycle = next((each for each in resumed if each.resumed != window.joined), resumed[-1])
            woke = cycle.resumed != window.joined
        elif under_way := self._under_way(opening, window):
            cycle, woke = under_way, False
        else:
            cycle, woke = self._add(window.opened), True
        following = [c for c in self.cycles if c.resumed > cycle.resumed]
        if following and not cycle.seen and following[0].resumed < window.opened + tail:
            # A cycle of its own would still have been up then, so it had none.
            self.cycles = [c for c in self.cycles if c is not cycle or c.spans]
            cycle = following.pop(0)
        span = (max(window.opened, cycle.resumed), until + tail)
        covered = (until, cycle.others_until) if not woke and until < cycle.others_until else None
        woke = woke and window.may_wake
        cycle.expire(window.id, span, woke=woke, is_prepaid=window.is_delegated, covered=covered)
        for earlier, later in pairwise([cycle, *following]):
            _hand_over(earlier, later)
        self.expiry_charges[window.id] = ExpiryCharge.of(window, without([span], charged))
        return self._with_unbilled(self._bill() - before, is_last=True)

    def charge_late_suspends(self, open_since: float) -> Corrections:
        """Charge what the suspend check was seen to add to a tail. An open window may yet explain those seconds."""
        corrections: Corrections = {}
        for cycle in self.cycles:
            up_until, paid_until = cycle.up_at, cycle.paid_until
            overrun = cycle.overrun + up_until - paid_until
            # Past the check's reach, it was somebody else who kept the warehouse up.
            overran = up_until - paid_until > CLOCK_SKEW and overrun <= SUSPEND_CHECK + 2 * CLOCK_SKEW
            if overran and cycle.tail_paid and cycle.payers and up_until <= open_since:
                before, payer = cycle.bill(self.expected_levels), cycle.payers[-1][0]
                cycle.pay(payer, (paid_until, up_until), with_tail=True)
                cycle.overrun = overrun
                corrections[payer] = cycle.bill(self.expected_levels) - before
        return corrections

    def absorb_disproved(self, corrections: Corrections) -> Corrections:
        """Refund each inferred resume that never happened, and add that to `corrections`.

        The proof is that SHOW still names the cycle before it afterwards, that a statement ran on through it, or
        that SHOW names a resume at the same moment.
        """
        for cycle in [c for c in self.cycles if c.seen is None]:
            until = cycle.resumed + CLOCK_SKEW
            if not (named := next((c for c in reversed(self.cycles) if c.seen and c.resumed < until), None)):
                continue
            is_same = named.resumed > cycle.resumed - CLOCK_SKEW
            is_still_named = (named.seen or 0) > (cycle.resuming_at or cycle.resumed) + _WAKES_WITHIN
            ran_through = named.used_until > cycle.resumed + CLOCK_SKEW
            if is_same or is_still_named or (ran_through and not (cycle.resuming_at or named.ended)):
                before = self._bill()
                self.cycles = [c for c in self.cycles if c is not cycle]
                named.woken |= is_same and cycle.woken
                named.absorb(cycle)
                _share_out(corrections, self._bill() - before, cycle.shares(cycle.resumed))
        return corrections

    def forget(self, now: float, open_since: float) -> None:
        """Drop what no settlement or correction can touch any more."""
        self.expiry_charges = {
            window_id: each
            for window_id, each in self.expiry_charges.items()
            if each.spans and each.spans[-1][1] > min(open_since, now)
        }
        followers = self.cycles[1:]
        self.cycles = [
            cycle
            for cycle, following in zip(self.cycles, followers, strict=False)
            if following.resumed >= open_since - CLOCK_SKEW
            or following.seen is None
            or any(end > now - _CORRECTABLE for _, end, _ in cycle.expired.values())
        ] + self.cycles[-1:]
        for cycle in self.cycles[-1:]:
            for window_id, (_, end, _) in list(cycle.expired.items()):
                if end < now - _CORRECTABLE:
                    cycle.make_final(window_id)
            if cycle.paid:
                expired = (start for start, _, _ in cycle.expired.values())
                cycle.forget_before(min(open_since, now, cycle.paid[-1][1], *expired) - _KEPT)
        oldest = min([open_since, now, *(cycle.spans[0][0] for cycle in self.cycles if cycle.spans)])
        self.levels = self.levels[max(0, sum(level.since <= oldest for level in self.levels) - 1) :]

    def surely_up(self, snapshot: WarehouseSnapshot, until: float) -> bool:
        """Whether a statement sent by `until` finds the warehouse still up."""
        if self.latest and self.latest.at > snapshot.at and not self.latest.up:
            return False
        if snapshot.at < self.suspend_announced + _SUSPEND_TAKES:
            return False
        if not snapshot.up or not snapshot.pricing.tail:
            return snapshot.up
        # A paid tail is no evidence: its statement may have come from the cache.
        used = [snapshot.resumed_on or 0.0, *(cycle.used_until for cycle in self.cycles)]
        return max(*used, snapshot.at - COUNT_LAG if snapshot.busy else 0) + snapshot.pricing.tail > until

    def shows_others(self, snapshot: WarehouseSnapshot, own: int | None = 0) -> bool:
        """Whether the snapshot counts more statements than settled work and `own` can explain, even with a lag."""
        expired = [(end, None) for cycle in self.cycles for _, end, _ in cycle.expired.values()]
        gated = [own, *(count for end, count in (*self.ended, *expired) if end + COUNT_LAG > snapshot.at)]
        return None not in gated and (snapshot.statements or 0) > sum(filter(None, gated))

    def paid_for(self, *budgets: Budget) -> list[Span]:
        """Return the charged spans that none of these budgets need hold again.

        A late settlement can take an expiry back. So an expiry counts only for a budget that would get the refund.
        """
        charges = list(self.expiry_charges.values())
        for budget in budgets:
            charges = counted_by(budget, charges)
            if len(budget.counted_parts or ()) > 1:  # A set-aside would not share its refund with the others.
                charges = [each for each in charges if budget.part_of(each.spender) == COMMON]
        still_charged = (
            part
            for cycle in self.cycles
            for each in charges
            if each.id in cycle.expired
            for span in cycle.spans_of(each.id)
            for part in clip(each.spans, *span)
        )
        return union([*(span for cycle in self.cycles for span in cycle.paid), *still_charged])

    @property
    def busy_until(self) -> float:
        """When the last gated statement that has been settled ended."""
        return max((cycle.busy_until for cycle in self.cycles), default=0.0)

    @property
    def suspended_since(self) -> float:
        """Since when the warehouse is proved to have stayed suspended. Infinite if it is not."""
        named = (c for c in self.cycles if self.latest and c.resumed == self.latest.resumed_on)
        return next((cycle.ended for cycle in named if cycle.ended is not None), math.inf)

    @property
    def others_until(self) -> float:
        """Until when other people's statements keep the present cycle up, their tail included."""
        latest, cycle = self.latest, self.cycles[-1] if self.cycles else None
        return (
            cycle.others_until
            if latest and cycle and latest.up and latest.resumed_on == cycle.resumed
            else 0.0
        )

    @property
    def pricing(self) -> Pricing:
        assert self.latest, "a timeline starts with a snapshot"
        return self.latest.pricing

    @property
    def clusters(self) -> int:
        """The number of clusters that were last seen started."""
        return self.latest.clusters if self.latest else 1

    @property
    def expected_levels(self) -> list[Level]:
        """The levels so far, and the scale-in that is to come."""
        if not (self.latest and self.scales_in):
            return self.levels
        last = self.levels[-1]
        fewest = last.clusters - self.latest.extra_clusters
        return [*self.levels, Level(max(self.scales_in, last.since), last.rate, fewest)]

    def _with_unbilled(self, charge: Spend, *, is_last: bool) -> Spend:
        """Add `unbilled` to a charge. A refund that is larger than the charge waits for the next window, if any."""
        total = charge + self.unbilled
        self.unbilled = Spend() if is_last or total.seconds >= 0 else total
        return total - self.unbilled

    def _bill(self) -> Spend:
        levels = self.expected_levels
        return sum((cycle.bill(levels) for cycle in self.cycles), Spend())

    def _add(self, resumed: float) -> Cycle:
        cycle = Cycle(resumed)
        self.cycles = sorted([*self.cycles, cycle], key=lambda c: c.resumed)
        return cycle

    def _others_pay_from(self, window: Window, usage: WindowUsage) -> float:
        """Return the time from which other people pay for the uptime.

        Our own statement, which SHOW may still count, is not theirs.
        """
        after = usage.after
        if not (after and after.busy):
            return math.inf
        joined = window.joined_others and after.resumed_on == window.joined
        return after.at if joined or self.shows_others(after, usage.counted) else math.inf

    def _resumed_in(self, span: Span, usage: WindowUsage) -> list[Cycle]:
        (start, end), error = span, CLOCK_SKEW + usage.clock_error
        near = [
            cycle
            for cycle in self.cycles
            if start - error <= (cycle.resuming_at or cycle.resumed)
            and cycle.resumed <= end + error
            and (cycle.ended or end) >= start
        ]
        within = [cycle for cycle in near if cycle.resumed <= end or cycle.resuming_at]
        if within and (within[-1].ended or end) >= end:
            return within
        # The span's end was in no cycle, so by Snowflake's clock it was in the next.
        return within + [cycle for cycle in near if cycle.resumed > end and not cycle.resuming_at][:1]

    def _under_way(self, span: Span, window: Window) -> Cycle | None:
        """The cycle that is known to have been up when the span started."""
        if not (earlier := [c for c in self.cycles if c.resumed < span[0]]):
            return None
        cycle = next((c for c in earlier if (c.seen or 0) >= span[1] and not c.ended), earlier[-1])
        if cycle.ended is not None and cycle.ended <= span[0]:
            return None
        joined = cycle.resumed == window.joined and not window.may_wake
        return cycle if joined or max(cycle.seen or 0, cycle.paid_until) >= span[0] else None

    def _cycles_of(self, span: Span, window: Window, usage: WindowUsage) -> Iterator[tuple[Cycle, bool]]:
        """The cycles that a stretch of statements ran in, and whether it began each. Empty if it used none."""
        start = span[0]
        if resumed := self._resumed_in(span, usage):
            waited = resumed[0].resumed - start
            if waited > CLOCK_SKEW + usage.clock_error and (cycle := self._under_way((start, start), window)):
                yield cycle, False
            elif waited > _SLOWEST_RESUME:
                yield self._add(start), window.may_wake
            yield from ((cycle, cycle.resumed != window.joined) for cycle in resumed)
        elif cycle := self._under_way(span, window):
            yield cycle, False
        else:
            yield from self._unwitnessed(span, window, usage)

    def _unwitnessed(self, span: Span, window: Window, usage: WindowUsage) -> Iterator[tuple[Cycle, bool]]:
        """Yield the cycle of a span that is in no known cycle: a new one, unless SHOW proves otherwise."""
        (start, end), after, used = span, usage.after, clip(usage.used, *span)
        up_until = end + (after.pricing.tail - CLOCK_SKEW if after else 0)
        later = [c for c in self.cycles if end < c.resumed]
        following = next((c for c in later if c.resuming_at or (c.seen and c.resumed < up_until)), None)
        if after and after.resumed_on is not None and after.resumed_on < start:
            yield from ((c, False) for c in self.cycles if used and c.resumed == after.resumed_on)
        elif following:
            # A cycle of its own would still have been up. If it ran at all, it waited for this one.
            yield from [(following, True)] if used or following.resuming_at else ()
        elif used or not after or after.up or after.at >= up_until:
            yield self._add(start), window.may_wake

    def _note_cycle(self, snapshot: WarehouseSnapshot) -> Corrections:
        corrections: Corrections = {}
        if snapshot.resuming:
            self._note_resuming(snapshot.at)
        if (resumed := snapshot.resumed_on) is None:
            cycle = next((c for c in reversed(self.cycles) if c.resumed < snapshot.at), None)
        else:
            cycle = next((c for c in self.cycles if c.seen and c.resumed == resumed), None)
            cycle = cycle or self._inferred_as(resumed, snapshot.pricing.tail)
            is_new = cycle is None
            cycle = cycle or self._add(resumed)
            cycle.name(resumed, snapshot.at)
            for earlier in (c for c in self.cycles if c.resumed < resumed):
                _hand_over(earlier, cycle)
            if is_new and cycle.spans:
                _share_out(corrections, cycle.bill(self.expected_levels), cycle.shares(resumed))
            if snapshot.up:
                cycle.see_up(snapshot.at)
        if cycle and not snapshot.up:
            # A difference that the clocks alone can explain is not worth an entry.
            at = snapshot.at
            cycle.see_suspended(cycle.paid_until if 0 < cycle.paid_until - at < CLOCK_SKEW / 2 else at)
        return corrections

    def _note_resuming(self, at: float) -> None:
        if any(cycle.up_at > at for cycle in self.cycles):
            return  # The warehouse has been seen up since.
        last = self.cycles[-1] if self.cycles else None
        if not last or last.seen or at - (last.resuming_at or last.resumed) > _SLOWEST_RESUME:
            last = self._add(at)
        last.resuming_at = max(at, last.resuming_at or 0)

    def _inferred_as(self, resumed: float, tail: float) -> Cycle | None:
        """Find the inferred cycle that is this resume: one that began just before, or could not have ended by then."""
        for cycle in (cycle for cycle in self.cycles if not cycle.seen):
            early, late = (
                CLOCK_SKEW,
                max(_WAKES_WITHIN, min(tail, _SLOWEST_RESUME), cycle.busy_until - cycle.resumed),
            )
            if cycle.resuming_at:
                named_before = any(c.seen and resumed <= c.resumed < cycle.resumed for c in self.cycles)
                early = CLOCK_SKEW if named_before else _SLOWEST_RESUME
                late = max(late, cycle.resuming_at - cycle.resumed + _SLOWEST_RESUME)
            if -early <= resumed - cycle.resumed <= late:
                return cycle
        return None

    def _note_level(self, snapshot: WarehouseSnapshot, own: Sequence[Span]) -> None:
        latest = self.latest or snapshot
        if snapshot.at < latest.at:
            return
        levels = self.levels or [Level(snapshot.at, snapshot.pricing.rate, snapshot.clusters)]
        self.levels = compute.with_snapshot(levels, latest, snapshot, own, self.scales_in)
        self.scales_in = snapshot.extra_clusters and compute.scale_in_time(
            self.scales_in, latest, snapshot, own
        )
        self.latest = snapshot


def _hand_over(cycle: Cycle, following: Cycle) -> None:
    """End a cycle at the next resume, and move later work there.

    A window that nobody settled may have been waiting for that very resume. Delegated work may have caused it.
    """
    if cycle.used_until > following.resumed + CLOCK_SKEW and cycle.paid_until > following.resumed:
        following.take_work_from(cycle)
    for window_id, (start, end) in cycle.cut_off(following.resumed).items():
        is_prepaid = window_id in cycle.prepaid
        goes_on = is_prepaid or following.resumed < start + _SLOWEST_RESUME
        if goes_on and window_id not in following.expired:
            following.expire(window_id, (following.resumed, end), woke=is_prepaid, is_prepaid=is_prepaid)


def _share_out(corrections: Corrections, change: Spend, shares: dict[str, float]) -> None:
    for payer, share in shares.items():
        corrections[payer] = corrections.get(payer, Spend()) + change * share
