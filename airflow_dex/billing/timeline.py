"""What has been charged of one warehouse's recent uptime, so that no second is charged twice."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.cycle import Cycle, Level
from airflow_dex.billing.spans import Span
from airflow_dex.billing.warehouse import SUSPEND_CHECK, Sighting, Terms
from airflow_dex.billing.windows import Usage, Window

SLOP = 0.5
"""How far a worker's reading of Snowflake's clock may be out."""

_WAKES_WITHIN = 5.0
"""A window that resumes the warehouse does so this soon after it opens."""

_CORRECTABLE = 86400.0
"""For this long, a true settlement can replace what was presumed of an expired window."""

Corrections = dict[str, Spend]
"""Changes to earlier charges, by window id."""


@dataclass
class Timeline:
    """Each method changes the timeline and returns what that did to the bill."""

    latest: Sighting | None = None
    levels: list[Level] = field(default_factory=list)
    cycles: list[Cycle] = field(default_factory=list)

    def observe(self, sighting: Sighting, own: Sequence[Span] = ()) -> Corrections:
        """Learn of a resume, a suspend or a resize. `own` is when the observer's statements ran."""
        before = [(cycle, cycle.bill(self.levels)) for cycle in self.cycles]
        self._note_cycle(sighting)
        if self.latest is None or sighting.at >= self.latest.at:
            self._note_level(sighting, own)
            self.latest = sighting
        corrections: Corrections = {}
        for cycle, bill in before:
            if change := cycle.bill(self.levels) - bill:
                for payer, share in cycle.shares(cycle.ended or self.levels[-1].since).items():
                    corrections[payer] = corrections.get(payer, Spend()) + change * share
        for payer, change in self._absorb_disproved().items():
            corrections[payer] = corrections.get(payer, Spend()) + change
        return corrections

    def settle(self, window: Window, usage: Usage) -> Spend:
        """Add a window's uptime, in place of anything presumed of it. Observe `usage.after` first."""
        before = self._bill()
        for cycle in self.cycles:
            cycle.withdraw(window.id)
        busy = sorted([*usage.busy, *(span for span in usage.light if self._resumed_in(span))])
        after = usage.after
        tail = after.terms.tail if after else window.terms.tail
        # Whoever still runs there pays from here on.
        relieved = after.at if after and after.busy else math.inf
        for start, end in busy:
            if found := self._cycle_of((start, end), window):
                cycle, woke = found
                cycle.woken |= woke
                until = min(end + tail, max(end, relieved))
                span = (cycle.resumed if woke else start, until)
                cycle.pay(window.id, span, with_tail=tail > 0 and until == end + tail)
        return self._bill() - before

    def presume(self, window: Window, until: float) -> Spend:
        """Charge a window that nobody settled as if it was busy from its opening until `until`."""
        before = self._bill()
        opening = (window.opened, window.opened + (_WAKES_WITHIN if window.may_wake else 0))
        cycle, woke = self._cycle_of(opening, window) or (self._add(window.opened), True)
        if cycle.ended is not None and cycle.ended < window.opened:
            cycle, woke = self._add(window.opened), True
        following = [c for c in self.cycles if c.resumed > cycle.resumed]
        if following and not cycle.seen and following[0].resumed < window.opened + window.terms.tail:
            # A cycle of its own would still have been up then, so it had none.
            self.cycles = [c for c in self.cycles if c is not cycle or c.spans]
            cycle, woke = following.pop(0), False
        end = min(until + window.terms.tail, following[0].resumed if following else math.inf)
        cycle.presume(window.id, (max(window.opened, cycle.resumed), end), woke=woke and window.may_wake)
        return self._bill() - before

    def charge_late_suspends(self, open_since: float) -> Corrections:
        """Charge what the suspend check added to a tail. An open window may yet explain those seconds."""
        corrections: Corrections = {}
        for cycle in self.cycles:
            up_until, paid_until = cycle.ended or cycle.seen or 0.0, cycle.paid_until
            overrun = cycle.overrun + up_until - paid_until
            # Past the check's reach, it was somebody else who kept the warehouse up.
            overran = up_until - paid_until > SLOP and overrun <= SUSPEND_CHECK + 2 * SLOP
            if overran and cycle.tail_paid and cycle.payers and up_until <= open_since:
                before, payer = cycle.bill(self.levels), cycle.payers[-1][0]
                cycle.pay(payer, (paid_until, up_until), with_tail=True)
                cycle.overrun = overrun
                corrections[payer] = cycle.bill(self.levels) - before
        return corrections

    def forget(self, now: float, open_since: float) -> None:
        """Drop what no settlement or correction can touch any more."""
        followers = self.cycles[1:]
        self.cycles = [
            cycle
            for cycle, following in zip(self.cycles, followers, strict=False)
            if following.resumed >= open_since - SLOP
            or following.seen is None
            or any(end > now - _CORRECTABLE for _, end, _ in cycle.presumed.values())
        ] + self.cycles[-1:]
        oldest = min([open_since, now, *(cycle.spans[0][0] for cycle in self.cycles if cycle.spans)])
        self.levels = self.levels[max(0, sum(level.since <= oldest for level in self.levels) - 1) :]

    def surely_up(self, sighting: Sighting, until: float) -> bool:
        """Whether a statement sent by `until` finds the warehouse still up."""
        if self.latest and self.latest.at > sighting.at and not self.latest.up:
            return False
        if not sighting.up or not sighting.terms.tail:
            return sighting.up
        if sighting.busy:
            return sighting.at + sighting.terms.tail > until
        return any(start <= sighting.at and end > until for start, end in self.firmly_paid())

    def firmly_paid(self) -> list[Span]:
        """Charged seconds, less the presumed ones, which a late settlement can take back."""
        return [span for cycle in self.cycles for span in cycle.paid]

    @property
    def terms(self) -> Terms:
        assert self.latest, "a timeline starts with a sighting"
        return self.latest.terms

    def _bill(self) -> Spend:
        return sum((cycle.bill(self.levels) for cycle in self.cycles), Spend())

    def _add(self, resumed: float) -> Cycle:
        cycle = Cycle(resumed)
        self.cycles = sorted([*self.cycles, cycle], key=lambda c: c.resumed)
        return cycle

    def _resumed_in(self, span: Span) -> Cycle | None:
        start, end = span
        near = [
            c for c in self.cycles if start - SLOP <= c.resumed <= end + SLOP and (c.ended or end) >= start
        ]
        return max(
            (c for c in near if c.resumed <= end), key=lambda c: c.resumed, default=near[0] if near else None
        )

    def _cycle_of(self, span: Span, window: Window) -> tuple[Cycle, bool] | None:
        """The cycle that a statement ran in, and whether it began it. None if it woke nothing."""
        if cycle := self._resumed_in(span):
            return cycle, cycle.resumed != window.joined
        if earlier := [c for c in self.cycles if c.resumed < span[0]]:
            cycle = next((c for c in earlier if (c.seen or 0) >= span[1] and not c.ended), earlier[-1])
            still_named = (cycle.seen or 0) >= span[0] or (
                cycle.resumed == window.joined and not window.may_wake
            )
            if still_named or cycle.paid_until >= span[0]:
                return cycle, False
        latest = self.latest
        if latest and not latest.up and span[1] <= latest.at < span[1] + latest.terms.tail - SLOP:
            return None
        return self._add(span[0]), window.may_wake

    def _note_cycle(self, sighting: Sighting) -> None:
        resumed = sighting.resumed_on
        if resumed is None:
            cycle = next((c for c in reversed(self.cycles) if c.resumed < sighting.at), None)
        else:
            cycle = next((c for c in self.cycles if c.seen and c.resumed == resumed), None)
            inferred = (
                c for c in self.cycles if not c.seen and -SLOP <= resumed - c.resumed <= _WAKES_WITHIN
            )
            cycle = cycle or next(inferred, None) or self._add(resumed)
            cycle.resumed, cycle.seen = resumed, max(sighting.at, cycle.seen or 0)
            for earlier in (c for c in self.cycles if c.resumed < resumed):
                earlier.paid = [(a, min(b, resumed)) for a, b in earlier.paid if a < resumed]
                earlier.presumed = {k: (a, min(b, resumed), w) for k, (a, b, w) in earlier.presumed.items()}
        if cycle and not sighting.up:
            ended = min(sighting.updated_on or sighting.at, sighting.at)
            # A difference that the clocks alone can explain is not worth an entry.
            cycle.end(cycle.paid_until if 0 < cycle.paid_until - ended < SLOP / 2 else ended)

    def _absorb_disproved(self) -> Corrections:
        """An inferred resume never happened if the cycle before it is seen to have lasted past it."""
        corrections: Corrections = {}
        for cycle in [c for c in self.cycles if c.seen is None]:
            named = next((c for c in reversed(self.cycles) if c.seen and c.resumed < cycle.resumed), None)
            if named and (named.ended or named.seen or 0) > cycle.resumed + _WAKES_WITHIN:
                before = self._bill()
                self.cycles = [c for c in self.cycles if c is not cycle]
                named.absorb(cycle)
                change = self._bill() - before
                corrections |= {payer: change * share for payer, share in cycle.shares(cycle.resumed).items()}
        return corrections

    def _note_level(self, sighting: Sighting, own: Sequence[Span]) -> None:
        level = Level(sighting.at, sighting.terms.rate, sighting.clusters)
        if not self.levels or self.latest is None:
            self.levels = [level]
            return
        last = self.levels[-1]
        if last[1:] == level[1:]:
            return
        grew = level.per_second.credits > last.per_second.credits
        changed = sighting.updated_on or 0
        # Where SHOW does not date the change, take the dearer end of the stretch that it lies in.
        since = changed if changed > self.latest.at - SLOP else self.latest.at if grew else sighting.at
        if level.rate < last.rate and changed != sighting.resumed_on:
            # Compute that is being removed bills until its statements end.
            if sighting.busy:
                return
            since = max([since, *(end for start, end in own if start < since < end)])
        self.levels.append(level._replace(since=max(since, last.since)))
