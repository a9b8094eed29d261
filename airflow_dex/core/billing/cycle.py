"""One cycle of a warehouse, from a resume to a suspend, and the bill for the gated part of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.levels import Level
from airflow_dex.core.billing.spans import Span, clip, length, union
from airflow_dex.core.billing.warehouse import CLOCK_SKEW, MINIMUM

_MAX_PAYERS = 64


@dataclass
class _Expiries:
    """A summary of a cycle's expiries, so that one more expiry need not go through all the others. It is not stored."""

    spans: list[Span]
    woke: bool
    uncut: list[str]
    """The windows that may end after `cut_at`."""
    cut_at: float = -math.inf


@dataclass
class Cycle:
    resumed: float
    seen: float | None = None
    """When SHOW last named this cycle. None while `resumed` is only inferred."""
    ended: float | None = None
    """When the warehouse was first seen suspended. No idle time is charged after that."""
    woken: bool = False
    """True if gated work resumed the warehouse, and so owes the minimum."""
    paid: list[Span] = field(default_factory=list)
    expired: dict[str, tuple[float, float, bool]] = field(default_factory=dict)
    """By expired window: the start and end charged in full, and whether it is taken to have resumed."""
    prepaid: set[str] = field(default_factory=set)
    """The expired windows that were delegated. Their work may have paused, and gone on in a later cycle."""
    covered: dict[str, Span] = field(default_factory=dict)
    """By expired window: the part of its tail that other people's tail covers, and that is not charged."""
    payers: list[tuple[str, float]] = field(default_factory=list)
    """The windows that paid for the latest seconds, each with the time that it paid until."""
    tail_paid: bool = False
    """The last payer left the warehouse idle."""
    overrun: float = 0.0
    """Extra seconds charged to the last payer because Snowflake suspended late."""
    up_at: float = 0.0
    """When the warehouse was last seen up."""
    busy_until: float = 0.0
    """The end of the last statement that was charged. No suspend takes a statement's own time back."""
    used_until: float = 0.0
    """The end of the last statement that surely ran on the warehouse."""
    resuming_at: float | None = None
    """When the warehouse was last seen resuming. None once SHOW has named the cycle."""
    others_until: float = 0.0
    """Until when other people's statements were seen to keep the warehouse up, tail included."""
    others_since: float = 0.0
    """When other people's statements were first seen."""

    @property
    def spans(self) -> list[Span]:
        return union([*self.paid, *self._expiries.spans])

    @property
    def paid_until(self) -> float:
        return max((end for _, end in self.spans), default=-math.inf)

    def spans_of(self, window_id: str) -> list[Span]:
        """Return the spans that a window's expiry charged."""
        start, end, _ = self.expired[window_id]
        first, last = self.covered.get(window_id, (end, end))
        return [(start, min(end, first)), (last, end)]

    def pay(self, window_id: str, span: Span, *, with_tail: bool) -> None:
        self._note_payer(window_id, span[1], with_tail)
        self._keep([*self.paid, span])

    def expire(
        self, window_id: str, span: Span, *, woke: bool, is_prepaid: bool, covered: Span | None = None
    ) -> None:
        self._note_payer(window_id, span[1], True)
        summary, is_repeat = self._expiries, window_id in self.expired
        self.prepaid |= {window_id} if is_prepaid else set()
        self.covered |= {window_id: covered} if covered else {}
        self.expired[window_id] = (*span, woke)
        summary.spans, summary.woke = union([*summary.spans, *self.spans_of(window_id)]), summary.woke or woke
        summary.uncut.append(window_id)
        if is_repeat:
            self._drop_summary()

    def cut_off(self, at: float) -> dict[str, Span]:
        """End every charge at this time. Returns the expiries that went on past it, as they were."""
        summary, cut = self._expiries, {}
        for window_id in summary.uncut if at >= summary.cut_at else list(self.expired):
            start, end, woke = self.expired[window_id]
            if end > at:
                cut[window_id], self.expired[window_id] = (start, end), (start, at, woke)
        summary.spans, summary.uncut, summary.cut_at = clip(summary.spans, -math.inf, at), [], at
        self.paid = clip(self.paid, -math.inf, at)
        return cut

    def withdraw(self, window_id: str) -> None:
        """Take back what an expiry charged for a window, if anything."""
        if window_id in self.expired:
            self._remove_expiry(window_id)
            self.payers = [payer for payer in self.payers if payer[0] != window_id]

    def make_final(self, window_id: str) -> None:
        """Count an expiry as paid, once no settlement can replace it."""
        self.paid = union([*self.paid, *self.spans_of(window_id)])
        self._remove_expiry(window_id)

    def refund_idle(self, since: float) -> None:
        """Take back the last tail from this time on."""
        since = max(since, self.busy_until)
        self.paid = clip(self.paid, -math.inf, since)
        before = [payer for payer in self.payers if payer[1] <= since]
        self.payers = before + [(payer, since) for payer, _ in self.payers[len(before) :][:1]]
        self.tail_paid = False

    def forget_before(self, horizon: float) -> None:
        """Drop the old seconds of a cycle that goes on for days. Only changes of the bill are ever used."""
        if self.seen and self.paid and self.paid[0][1] < horizon:
            self.paid, self.woken = [span for span in self.paid if span[1] >= horizon], False
        if self.seen and self.paid and self.paid[0][0] < horizon - MINIMUM:
            self.paid[0] = (horizon - MINIMUM, self.paid[0][1])

    def absorb(self, other: Cycle) -> None:
        if self.ended is None or other.resumed < self.ended:
            self.busy_until = max(self.busy_until, other.busy_until)
        self._keep([*self.paid, *other.paid])
        self.prepaid |= other.prepaid
        for window_id, (start, end, _) in other.expired.items():
            earlier_start, _, woke = self.expired.get(window_id, (start, end, False))
            self.expired[window_id] = (earlier_start, end, woke)
        self.payers = sorted([*self.payers, *other.payers], key=lambda payer: payer[1])
        self._drop_summary()

    def take_work_from(self, earlier: Cycle) -> None:
        """Take over the statements that were charged to the cycle before, when this resume was not yet known."""
        spans = clip(earlier.paid, self.resumed, math.inf)
        self.woken |= any(start < self.resumed + CLOCK_SKEW for start, _ in spans)
        self.busy_until = max(self.busy_until, earlier.busy_until)
        self.used_until = max(self.used_until, earlier.used_until)
        for payer, until in earlier.payers:
            if until > self.resumed:
                self._note_payer(payer, until, earlier.tail_paid)
        self._keep([*self.paid, *spans])

    def name(self, resumed: float, at: float) -> None:
        """Record the time of the resume, as SHOW has dated it. A tail cannot begin before that."""
        if self.seen is None and self.paid and 0 < self.busy_until < resumed:
            self.paid = [(resumed, resumed + self.paid[-1][1] - max(self.busy_until, self.resumed))]
        self.resumed, self.seen, self.resuming_at = resumed, max(at, self.seen or 0), None

    def see_up(self, at: float) -> None:
        self.up_at = max(self.up_at, at)
        if self.ended is not None and self.ended < at:
            self.ended = None  # The warehouse was resumed again before its last statement had ended.

    def see_suspended(self, at: float) -> None:
        if at >= self.up_at:
            self.ended = min(at, self.ended or math.inf)
            self._keep(self.paid)

    def bill(self, levels: Sequence[Level]) -> Spend:
        spans = self.spans
        if not spans:
            return Spend()
        first = max(0, sum(level.since <= spans[0][0] for level in levels) - 1)
        woken = self.woken or self._expiries.woke
        if first == len(levels) - 1:
            return levels[first].per_second * max(MINIMUM if woken else 0.0, length(spans))
        steps = [levels[first]._replace(since=-math.inf), *levels[first + 1 :]]
        return Spend(
            _metered([(step.since, step.per_second.seconds) for step in steps], spans, woken),
            _metered([(step.since, step.per_second.credits) for step in steps], spans, woken),
        )

    def shares(self, since: float) -> dict[str, float]:
        """Each window's share of the seconds charged after `since`, for passing a correction on."""
        starts = [-math.inf, *(until for _, until in self.payers)]
        seconds: dict[str, float] = {}
        for (payer, until), start in zip(self.payers, starts, strict=False):
            if until > since:
                seconds[payer] = seconds.get(payer, 0) + until - max(start, since)
        total = sum(seconds.values())
        return {payer: part / total for payer, part in seconds.items()} or {
            payer: 1.0 for payer, _ in self.payers[-1:]
        }

    @cached_property
    def _expiries(self) -> _Expiries:
        spans = union(span for window_id in self.expired for span in self.spans_of(window_id))
        return _Expiries(spans, any(woke for _, _, woke in self.expired.values()), list(self.expired))

    def _remove_expiry(self, window_id: str) -> None:
        del self.expired[window_id]
        self.prepaid.discard(window_id)
        self.covered.pop(window_id, None)
        self._drop_summary()

    def _drop_summary(self) -> None:
        vars(self).pop("_expiries", None)

    def _keep(self, paid: list[Span]) -> None:
        self.paid = clip(union(paid), self.resumed, max(self.ended or math.inf, self.busy_until))

    def _note_payer(self, window_id: str, until: float, with_tail: bool) -> None:
        if until < self.paid_until or (self.payers and until <= self.payers[-1][1]):
            return
        self.tail_paid, self.overrun = with_tail, 0.0
        self.payers.append((window_id, until))
        if len(self.payers) > _MAX_PAYERS:
            least = min(range(1, _MAX_PAYERS), key=lambda i: self.payers[i][1] - self.payers[i - 1][1])
            del self.payers[0 if self.payers[0][1] < (self.seen or 0) else least]


def _metered(steps: Sequence[tuple[float, float]], spans: Sequence[Span], woken: bool) -> float:
    """Price the spans. `steps` are (since, cost a second).

    Compute is billed in layers, each with a minimum whenever it starts.
    """
    ends = [*(since for since, _ in steps[1:]), math.inf]
    total = below = 0.0
    for height in sorted({cost for _, cost in steps}):
        for start, end in union(
            (since, end) for (since, cost), end in zip(steps, ends, strict=True) if cost >= height
        ):
            seconds = length(clip(spans, start, end))
            ours = woken if start == -math.inf else any(a <= start < b for a, b in spans)
            total += (height - below) * (max(MINIMUM, seconds) if ours else seconds)
        below = height
    return total
