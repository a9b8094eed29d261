"""A window that this process holds, and what has run in it so far."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_dex.core.billing.admission import SHORTEST, Decision
from airflow_dex.core.billing.budgets import period_of
from airflow_dex.core.billing.spans import Span, union
from airflow_dex.core.billing.warehouse import COUNT_LAG, MINIMUM, WarehouseSnapshot
from airflow_dex.core.billing.windows import RENEW_EVERY, Window, WindowUsage
from airflow_dex.core.estimator import Estimate, Sample
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.stopwatch import Stopwatch
from airflow_dex.core.ledger.records import Settlement, Status
from airflow_dex.exceptions import DexRefusal

MAX_IDS = 1000
"""Query ids kept in an entry or an XCom. Its sessions find the rest."""

_MAX_SAMPLES = 50
_MAX_IDLE = 30.0
_RETRY_EVERY = 5.0


@dataclass(eq=False)
class OpenWindow:
    account: AccountContext
    decision: Decision
    """The ledger's latest."""
    snapshot: WarehouseSnapshot
    """The latest."""
    asked_at: float
    """When the ledger was last asked about it, whether or not it answered."""
    looked_at: float = 0.0
    unanswered_since: float | None = None
    ended_by: DexRefusal | None = None
    """Somebody else has closed it, so its statements must stop."""
    interrupted_by: DexRefusal | None = None
    """If a statement fails now, this is probably why."""
    watch: Stopwatch = field(default_factory=Stopwatch)
    busy: list[Span] = field(default_factory=list)
    light: list[Span] = field(default_factory=list)
    used: list[Span] = field(default_factory=list)
    """The part of `busy` that surely ran on the warehouse."""
    repeats: list[Span] = field(default_factory=list)
    """The spans of `busy` that reuse would probably have saved."""
    ended: list[tuple[float, float]] = field(default_factory=list)
    """When each request ended, and as how many statements SHOW may count it."""
    running_with_steps: int = 0
    active_at: float = 0.0
    altered: bool = False
    may_be_running: bool = False
    """A statement may still be running in it, unwatched."""
    running_ids: tuple[str, ...] = ()
    status: Status = "success"
    code: str = ""
    estimate: Estimate = field(default_factory=Estimate)
    samples: list[Sample] = field(default_factory=list)
    query_ids: list[str] = field(default_factory=list)
    batch_ids: list[str] = field(default_factory=list)
    """Those of requests that have steps."""
    incomplete: set[str] = field(default_factory=set)

    @property
    def window(self) -> Window:
        return self.decision.window

    @property
    def key(self) -> tuple[str, str]:
        return self.window.account, self.window.warehouse

    @property
    def renew_at(self) -> float:
        window = self.window
        if self.unanswered_since is not None:
            return self.asked_at + _RETRY_EVERY
        # A lease that a budget has cut short may get longer when others settle.
        lease = window.held_until(self.asked_at) - self.asked_at if self.decision.lease_bound else math.inf
        midnight = self.midnight_after(self.asked_at)
        return min(self.asked_at + max(0.5, min(RENEW_EVERY, lease / 2)), midnight)

    @property
    def settle_at(self) -> float:
        """Once it is idle. It is settled while SHOW can still tell whether the warehouse was woken, and by whom."""
        tail = self.snapshot.pricing.tail
        patience = min(_MAX_IDLE, max(2.0, tail / 2)) if tail else _MAX_IDLE
        return min(self.active_at + patience, self.window.held_until(self.active_at) - 1)

    def midnight_after(self, at: float) -> float:
        """In UTC, or in the zone of one of its budgets."""
        return min(
            period_of("day", at, zone)[1] for zone in {"", *(budget.zone for budget in self.window.budgets)}
        )

    def statement_credits(self, now: float) -> float:
        pricing = self.snapshot.pricing
        return (
            (self.watch.read_summed(now) if pricing.per_query else self.watch.read(now)) * pricing.rate / 3600
        )

    def may_have_suspended(self, now: float) -> bool:
        """If so, the next statement would owe a minimum that this window does not hold."""
        if self.watch.running or self.snapshot.pricing.per_query:
            return False
        if not self.busy:
            return now > self.window.opened + SHORTEST
        tail, last_use = self.snapshot.pricing.tail, self.busy[-1][1]
        if tail < MINIMUM:  # Answers from the cache may not have kept it up.
            last_use = self.used[-1][1] if self.used else self.busy[0][1]
        return tail > 0 and now > last_use + max(tail - SHORTEST, tail / 2)

    def busy_so_far(self, now: float) -> tuple[Span, ...]:
        return _joined([*self.busy, *self.watch.under_way(now)])

    def counted_at(self, at: float) -> int | None:
        """As how many statements a SHOW at that time may count this window's. None if that cannot be told."""
        ended = sum(count for end, count in self.ended if end + COUNT_LAG > at)
        return None if self.running_with_steps or math.isinf(ended) else int(ended) + self.watch.running

    def add(self, part: Settlement) -> None:
        """What another gate recorded of work within this window."""
        self.busy += part.usage.busy
        self.light += part.usage.light
        self.used += part.usage.used
        self.ended += [(end, math.inf) for _, end in (*part.usage.busy, *part.usage.light)]
        self.watch.done += part.statement_seconds
        self.watch.summed += part.usage.query_seconds
        self.batch_ids += part.detail.get("batch_ids", ())
        self.samples += part.samples
        self.query_ids += part.detail.get("query_ids", ())
        self.incomplete |= set(part.detail.get("incomplete", ())) - {"no_auto_suspend"}
        if part.status != "success":
            self.status, self.code = part.status, part.code

    def settlement(self, after: WarehouseSnapshot | None, usage_id: str, clock_error: float) -> Settlement:
        pricing = self.snapshot.pricing
        detail: dict[str, Any] = {"query_ids": self.query_ids[:MAX_IDS], "tail": pricing.tail}
        detail |= {"rate": pricing.rate, "conn_id": self.account.conn_id, "tab": usage_id}
        if pricing.per_query:  # `reconcile` finds its charge by these alone.
            detail |= {"query_ids": self.query_ids, "batch_ids": self.batch_ids}
        if "approximate" in self.incomplete:
            detail |= {"approximate": True, "incomplete": sorted(self.incomplete)}
        elif self.incomplete or pricing.never_suspends:
            detail["incomplete"] = [*sorted(self.incomplete), *["no_auto_suspend"] * pricing.never_suspends]
        if repeats := set(self.repeats):
            detail["without_repeats"] = _joined([span for span in self.busy if span not in repeats])
        usage = WindowUsage(
            _joined(self.busy),
            _joined(self.light),
            after,
            self.altered,
            _joined(self.used),
            self.counted_at(after.at if after else -math.inf),
            clock_error,
            max(self.watch.summed, self.watch.done),
        )
        latest = {sample.statement.exact: sample for sample in self.samples}
        samples = tuple(sorted(latest.values(), key=lambda s: s.seconds)[-_MAX_SAMPLES:])
        window = replace(self.window, pricing=pricing)
        return Settlement(
            window, usage, self.status, self.code, self.watch.done, self.estimate, samples, detail
        )


def _joined(spans: list[Span]) -> tuple[Span, ...]:
    """A thousand statements in a row are one stretch of time."""
    gap = 0.25
    return tuple((start, end - gap) for start, end in union((start, end + gap) for start, end in spans))
