"""A window that this process holds, and what has run in it so far."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_dex.billing.admission import SHORTEST, Decision
from airflow_dex.billing.spans import Span, union
from airflow_dex.billing.warehouse import COUNT_LAG, MINIMUM, Sighting
from airflow_dex.billing.windows import Usage, Window
from airflow_dex.estimator.estimate import Estimate, Sample
from airflow_dex.gate.link import Link
from airflow_dex.gate.stopwatch import Stopwatch
from airflow_dex.ledger.records import Settlement, Status

MOST_IDS = 1000
"""Query ids kept in an entry or an XCom. The query tag finds the rest."""

_MOST_SAMPLES = 50


@dataclass
class OpenWindow:
    link: Link
    decision: Decision
    sighting: Sighting
    """The latest."""
    asked_at: float
    watch: Stopwatch = field(default_factory=Stopwatch)
    busy: list[Span] = field(default_factory=list)
    light: list[Span] = field(default_factory=list)
    used: list[Span] = field(default_factory=list)
    """The part of `busy` that surely ran on the warehouse."""
    ended: list[tuple[float, float]] = field(default_factory=list)
    """When each request ended, and as how many statements SHOW may count it."""
    active_at: float = 0.0
    reported_at: float = 0.0
    """When the watchdog last told the ledger of the warehouse."""
    altered: bool = False
    unsure: bool = False
    """A statement may still be running in it, unseen."""
    status: Status = "success"
    code: str = ""
    estimate: Estimate = field(default_factory=Estimate)
    samples: list[Sample] = field(default_factory=list)
    query_ids: list[str] = field(default_factory=list)
    outside_spend: set[str] = field(default_factory=set)

    @property
    def window(self) -> Window:
        return self.decision.window

    def may_have_suspended(self, now: float) -> bool:
        """If so, the next statement would owe a minimum that this window does not hold."""
        if self.watch.running:
            return False
        if not self.busy:
            return now > self.window.opened + SHORTEST
        tail, last_use = self.sighting.terms.tail, self.busy[-1][1]
        if tail < MINIMUM:  # Answers from the cache may not have kept it up.
            last_use = self.used[-1][1] if self.used else self.busy[0][1]
        return tail > 0 and now > last_use + max(tail - SHORTEST, tail / 2)

    def settlement(self, after: Sighting | None, tab_id: str, clock_error: float) -> Settlement:
        detail: dict[str, Any] = {"query_ids": self.query_ids[:MOST_IDS], "tail": self.sighting.terms.tail}
        detail |= {"rate": self.sighting.terms.rate, "conn_id": self.link.conn_id, "tab": tab_id}
        if self.outside_spend or not self.sighting.terms.tail:
            never_suspends = [] if self.sighting.terms.tail else ["no_auto_suspend"]
            detail["incomplete"] = [*sorted(self.outside_spend), *never_suspends]
        counted = sum(count for end, count in self.ended if not after or end + COUNT_LAG > after.at)
        usage = Usage(
            _joined(self.busy),
            _joined(self.light),
            after,
            self.altered,
            _joined(self.used),
            int(counted) if math.isfinite(counted) else None,
            clock_error,
        )
        latest = {sample.statement.exact: sample for sample in self.samples}
        samples = tuple(sorted(latest.values(), key=lambda s: s.seconds)[-_MOST_SAMPLES:])
        window = replace(self.window, terms=self.sighting.terms)
        return Settlement(
            window, usage, self.status, self.code, self.watch.done, self.estimate, samples, detail
        )


def _joined(spans: list[Span]) -> tuple[Span, ...]:
    """A thousand statements in a row are one stretch of time."""
    gap = 0.25
    return tuple((start, end - gap) for start, end in union((start, end + gap) for start, end in spans))
