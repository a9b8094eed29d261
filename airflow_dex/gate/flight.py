"""One admitted request, from its estimate until it lands."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from airflow_dex.billing.amounts import Amount
from airflow_dex.billing.spans import Span
from airflow_dex.billing.timeline import SLOP
from airflow_dex.billing.warehouse import CACHED_WITHIN, Terms
from airflow_dex.estimator.estimate import Estimate, Sample, Statement
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import refusals
from airflow_dex.gate.margins import SERVER_FIRST
from airflow_dex.gate.open_window import OpenWindow
from airflow_dex.gate.session import Session
from airflow_dex.gate.tab import Tab
from airflow_dex.guard import Cost, Verdict
from airflow_dex.ledger.queue import Waiter
from airflow_dex.ledger.records import Status


@dataclass(eq=False)
class Flight:
    session: Session
    tab: Tab
    verdict: Verdict
    warehouses: list[str]
    limit: Amount | None
    raises: dict[str, Terms] = field(default_factory=dict)
    """The terms to which it takes each warehouse that it resumes or makes dearer."""
    statement: Statement | None = None
    estimate: Estimate = field(default_factory=Estimate)
    waiter: Waiter | None = None
    granted: set[str] = field(default_factory=set)
    """The windows that were opened for it."""
    windows: list[OpenWindow] = field(default_factory=list)
    started: float = 0.0
    timeout: float = float("inf")
    cause: str = "own"
    """What set the timeout: "own", "window", "execution_timeout" or "user"."""
    query_id: str = ""
    """Set while it runs asynchronously."""
    polled: float = 0.0
    cancelled: DexRefusal | None = None
    cancelled_at: float = -math.inf
    """If the request had ended before this, the cancel is not why it failed."""

    @property
    def has_steps(self) -> bool:
        """Whether each statement in it may start the server's timeout anew."""
        return self.verdict.statements > 1 or self.verdict.runs_code

    @property
    def least(self) -> float:
        """The seconds without which it is not worth sending."""
        return 0 if self.session.rules.ignore_estimate else self.estimate.low

    @property
    def cancel_at(self) -> float:
        """A batch gets no grace: each of its statements starts the server's clock anew."""
        return self.started + self.timeout + (0 if self.verdict.statements > 1 else SERVER_FIRST)

    def take_off(self, now: float) -> None:
        self.started = now
        self.tab.watch.start(now)
        self.tab.estimate += self.estimate
        self.tab.incomplete |= self.verdict.outside_spend
        for window in self.windows:
            window.watch.start(now)
            window.altered |= window.window.warehouse in self.raises
            window.outside_spend |= self.verdict.outside_spend
        if self.windows:
            self.windows[0].estimate += self.estimate

    def land(self, ran: Span, query_id: str, *, ok: bool) -> DexRefusal | None:
        """Record when it ran. If it was the gate that ended it, returns why."""
        end, seconds, verdict = ran[1], ran[1] - ran[0], self.verdict
        cancelled = self.cancelled if end > self.cancelled_at - SLOP else None
        stop = None if ok else cancelled or (self.overrun(seconds) if seconds > self.timeout - 0.1 else None)
        status: Status = "failed" if not stop else "stopped" if stop.code == "stopped" else "killed"
        quick = seconds < CACHED_WITHIN and not self.raises
        # Of a request with steps on several warehouses, any one may have been skipped.
        surely_ran = stop or seconds >= CACHED_WITHIN or (ok and verdict.writes_rows)
        used = len(self.windows) == 1 and verdict.cost and surely_ran
        self.tab.watch.stop(self.started, ran)
        for window in self.windows:
            window.watch.stop(self.started, ran)
            window.active_at = end
            (window.light if quick and verdict.cost < Cost.BILLED else window.busy).append(ran)
            window.used += [ran] if used else []
            window.ended.append((end, math.inf if self.has_steps else 1))
            window.query_ids += [query_id] if query_id else []
            if not ok:
                window.status, window.code = status, stop.code if stop else ""
        if self.statement and self.windows and (ok or status == "killed"):
            took = seconds if ok or cancelled else max(seconds, self.timeout + 0.001)
            self.windows[0].samples.append(Sample(self.statement, took, end, killed=not ok))
        return stop

    def overrun(self, seconds: float) -> DexRefusal | None:
        """Why it had to end at its timeout. None if that was the user's own setting."""
        policy = self.session.rules.link.policy
        if self.cause == "execution_timeout":
            return refusals.out_of_time()
        if self.cause == "window":
            first_to_end = min(self.windows, key=lambda window: window.window.deadline)
            return refusals.killed_at_deadline(first_to_end.decision, seconds, policy)
        return (
            refusals.killed_at_own_budget(self.limit, seconds) if self.cause == "own" and self.limit else None
        )
