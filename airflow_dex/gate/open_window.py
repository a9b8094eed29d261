"""A window that this process holds, and what has run in it so far."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from airflow_dex.billing.admission import SHORTEST, Decision
from airflow_dex.billing.spans import Span, union
from airflow_dex.billing.warehouse import Sighting
from airflow_dex.billing.windows import Usage, Window
from airflow_dex.estimator.estimate import Estimate, Sample
from airflow_dex.gate.link import Link
from airflow_dex.ledger.records import Settlement, Status

MOST_IDS = 1000
"""Query ids kept in an entry or an XCom. The query tag finds the rest."""

_MOST_SAMPLES = 50


@dataclass
class Stopwatch:
    """Time during which at least one statement runs."""

    done: float = 0.0
    running: int = 0
    since: float = 0.0

    def start(self, now: float) -> None:
        if not self.running:
            self.since = now
        self.running += 1

    def stop(self, now: float) -> None:
        self.running -= 1
        if not self.running:
            self.done += now - self.since

    def read(self, now: float) -> float:
        return self.done + (now - self.since if self.running else 0)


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
    active_at: float = 0.0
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
        tail = self.sighting.terms.tail
        return tail > 0 and now > self.busy[-1][1] + max(tail - SHORTEST, tail / 2)

    def settlement(self, after: Sighting | None, tab_id: str = "") -> Settlement:
        detail: dict[str, Any] = {"query_ids": self.query_ids[:MOST_IDS], "tail": self.sighting.terms.tail}
        detail |= {"rate": self.sighting.terms.rate, "conn_id": self.link.conn_id, "tab": tab_id}
        if self.outside_spend or not self.sighting.terms.tail:
            never_suspends = [] if self.sighting.terms.tail else ["no_auto_suspend"]
            detail["incomplete"] = [*sorted(self.outside_spend), *never_suspends]
        usage = Usage(_joined(self.busy), _joined(self.light), after, self.altered)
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
