"""The graph run that an EXECUTE TASK started, through its retries and its finalizer."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from airflow_dex.core.billing.spans import Span, clip
from airflow_dex.core.billing.windows import LEASE, Window
from airflow_dex.core.gate.admitting import Request
from airflow_dex.core.gate.session import Rules, Session
from airflow_dex.core.gate.work import CANCEL_TAKES, Outcome
from airflow_dex.core.snowflake.tags import query_tag
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.inside.graph_cancels import GraphCancels
from airflow_dex.executions.inside.graph_runs import SKIPPED, GraphRuns, Run
from airflow_dex.executions.inside.work import InsideWork
from airflow_dex.executions.sql_api.request import SqlApiRequest
from airflow_dex.guard import Name, display

_CLOCK_ERROR = 2.0
"""The allowed error in our reading of Snowflake's clock. Runs this close together both count as ours."""

_RETRY_SHOWS_WITHIN = 30.0
_KEPT_FOR = 3600.0
_NOT_LISTED = "The graph's run is no longer listed. Look it up in TASK_HISTORY."

_LAST_POLL = 5.0
"""A graph that is cancelled at its timeout is followed for up to this long after its window's deadline."""


@dataclass(frozen=True)
class GraphStart:
    """The facts that identify our run. EXECUTE TASK does not name the run, so the scheduled time has to."""

    root: Name
    attempts: int
    earlier_runs: frozenset[int]
    role: str | None = None
    dependents: tuple[str, ...] = ()
    """The children and the finalizer, except suspended ones."""
    conditional_id: str | None = None
    """The root's id, if it has a WHEN condition."""


def was_skipped(states: Mapping[int, str], sent: Span) -> bool:
    """Whether the run that an EXECUTE TASK started was skipped, given when it ran and the root's states by run id.

    Where several runs may be that one, all must have been skipped.

    >>> was_skipped({100_500: "SKIPPED", 160_000: "EXECUTING"}, sent=(100, 101))
    True
    >>> was_skipped({98_100: "SKIPPED", 100_500: "SCHEDULED"}, sent=(100, 101))
    False
    >>> was_skipped({90_000: "SKIPPED"}, sent=(100, 101))
    False
    """
    recent = {
        run_id / 1000: state for run_id, state in states.items() if run_id / 1000 >= sent[0] - _CLOCK_ERROR
    }
    latest = max(sent[1], min(recent, default=0)) + _CLOCK_ERROR
    return {state for scheduled, state in recent.items() if scheduled <= latest} == {SKIPPED}


@dataclass(eq=False)
class TaskGraphRun(InsideWork):
    """One run of a task graph.

    Listing the runs uses a warehouse. Once the graph's own window there has ended, each listing reserves a new one.
    """

    ends_within = LEASE

    graph: GraphStart = field(kw_only=True)
    _accepted: Outcome | None = field(default=None, init=False)
    _ended: Outcome | None = field(default=None, init=False)
    _must_cancel: bool = field(default=False, init=False)
    _cancelled_at: float = field(default=0.0, init=False)
    _first_listed: float = field(default=math.inf, init=False)
    _is_skipped: bool = field(default=False, init=False)

    def poll(self) -> Outcome | None:
        """Poll, and repeat any cancel: a task that ends before its cancel acts still starts its children."""
        outcome = super().poll()
        if not outcome and self._cancelled_at:
            self._cancels.send()
        return outcome

    def look(self) -> Outcome | None:
        accepted = self._accepted = self._accepted or SqlApiRequest.look(self)
        if not (accepted and accepted.ok):
            self._began = accepted.ran[1] if accepted and accepted.ran else self._began
            return accepted
        if not self._ended:
            window = self._ended_window()
            ended = self._look_late(window, accepted) if window else self._look_at_runs(accepted)
            self._ended = self._ended or ended  # `cancel` looks too, from another thread.
        return self._ended

    def cancel(self) -> None:
        """Cancel the graph unless our run has ended. Snowflake cancels by task, and so could hit another run."""
        self._must_cancel = True
        with suppress(Exception):
            # A cancel must not wait for a budget. Where a look needs one, the next poll looks and cancels.
            if not self.query_ids or self._ended_window() or self.account.ask(self.look, CANCEL_TAKES):
                return
        self._cancel_graph()

    def _look_at_runs(self, accepted: Outcome) -> Outcome | None:
        started, ours, now = self.reservation.started, self._our_runs(), self.gate.clock.now()
        if self._find_skip(ours, accepted):
            message = f"Snowflake skipped {display(*self.graph.root)}, because its WHEN condition is false."
            return replace(accepted, message=message)
        if not ours and now > started + _KEPT_FOR:
            return self.unknown(_NOT_LISTED)
        ends = [min(run.completed, now) for run in ours if run.completed]
        if not ours or len(ends) < len(ours):
            return None
        last = {run.run_id: run for run in sorted(ours, key=lambda run: run.scheduled)}.values()
        failed = next((run for run in last if run.state != "SUCCEEDED"), None)
        may_retry = failed and failed.state == "FAILED" and len(ours) < self.graph.attempts
        if may_retry and now < max(ends) + _RETRY_SHOWS_WITHIN:
            return None
        self._began = max(started, min(run.started or run.scheduled for run in ours))
        message = f"Run {failed.run_id} ended as {failed.state}{failed.error}" if failed else ""
        return Outcome(
            not failed, (started, max(*ends, started, self._cancelled_at)), accepted.query_ids, message
        )

    def _find_skip(self, listed: list[Run], accepted: Outcome) -> bool:
        """Whether our run was skipped. A skipped run is not listed, and a later listed run may not be ours."""
        assert accepted.ran, "a request's outcome is dated"
        graph, sent = self.graph, accepted.ran
        if graph.conditional_id and all(run.first_scheduled > sent[0] + _CLOCK_ERROR for run in listed):
            windows = self.reservation.windows
            tag = query_tag(windows[0].task_key if windows else self.gate.task_key)
            states = self._listing.root_states(graph.conditional_id, sent[0] - _CLOCK_ERROR, tag)
            new = {run_id: state for run_id, state in states.items() if run_id not in graph.earlier_runs}
            self._is_skipped = was_skipped(new, sent)
        return self._is_skipped

    def _look_late(self, ended: Window, accepted: Outcome) -> Outcome | None:
        """List the runs in a new window of the same task, under the same budgets."""
        gate, key = self.gate, ended.task_key
        is_overdue = ended.is_delegated and gate.clock.now() > ended.deadline
        if is_overdue and gate.clock.now() > ended.deadline + _KEPT_FOR:
            return self.unknown(_NOT_LISTED)
        holder = gate.unreported_holder(key, key.own_total.removeprefix("own:"))
        session = Session(key, Rules(self.account, budget=self.reservation.limit), ended.warehouse)
        try:
            running = gate.reserve(Request(session, holder=holder))
        except DexRefusal as refusal:
            if refusal.retryable:
                raise
            return self.unknown(
                "The graph's reservation has ended, and asking how its run went needs a warehouse. "
                f"Look it up in TASK_HISTORY. {refusal}"
            )
        try:
            outcome = self._look_at_runs(accepted)
        finally:
            gate.finish(running, Outcome(ok=True))
            holder.flush()
        if not outcome and (is_overdue or self._must_cancel):
            self._cancel_graph()
        return outcome

    def _ended_window(self) -> Window | None:
        """The graph's window on the polling warehouse, if it no longer covers a listing."""
        window = next((w for w in self.reservation.windows if w.warehouse == self.plan.polled_on), None)
        if not window:  # Observe mode has been unable to record the task.
            return None
        is_over = window.is_delegated and self.gate.clock.now() > window.deadline + _LAST_POLL
        return window if is_over or window.id not in self._open_at_takeover else None

    @cached_property
    def _open_at_takeover(self) -> set[str]:
        """The ids of the windows that were open when this process took over.

        An earlier triggerer may have settled, and died before it could say so.
        """
        if not self.submission:
            with suppress(DexRefusal):
                return {window.id for window in self.gate.ledger().open_windows()}
        return {window.id for window in self.reservation.windows}

    def _busy(self, ended: float) -> dict[str, list[Span]]:
        """The busy spans of each warehouse. A skipped run uses no compute, so only its polls are charged."""
        busy = super()._busy(ended)
        if self._is_skipped:
            return {name: spans if name == self.plan.polled_on else [] for name, spans in busy.items()}
        return busy

    def _busy_on(self, warehouse: str, ended: float, *, is_seen: bool) -> list[Span]:
        """One warehouse's busy spans, with the polls that came after the graph's end.

        This process's polls count. An earlier process's count until it could have seen the end.
        """
        if warehouse != self.plan.polled_on:
            return super()._busy_on(warehouse, ended, is_seen=is_seen)
        now = self.gate.clock.now()
        spans = self._uptimes[warehouse].busy(ended, now) if is_seen else [(self.reservation.started, now)]
        seen_by = ended + self.poll_interval
        # A poll that the network delays can resume a warehouse whose tail is short.
        if self.graph.attempts > 1 or 0 < self._uptimes[warehouse].first.pricing.tail < _RETRY_SHOWS_WITHIN:
            seen_by += _RETRY_SHOWS_WITHIN
        if self._first_listed <= seen_by:
            return spans
        earlier = [(start, max(start, min(end, seen_by))) for start, end in spans]
        return [*earlier, *clip(spans, self._first_listed, math.inf)]

    def _cancel_graph(self) -> None:
        self._cancelled_at = self._cancelled_at or self.gate.clock.now()
        self._cancels.send()
        self._cancels.wait(CANCEL_TAKES)

    @cached_property
    def _cancels(self) -> GraphCancels:
        root = self.graph.root
        tasks = [root, *((*root[:2], name) for name in self.graph.dependents)]
        return GraphCancels(self.account, tasks, lambda: self._ended is not None)

    @property
    def _listing(self) -> GraphRuns:
        assert self.plan.polled_on, "a graph's plan has one"
        return GraphRuns(self.hook, self.graph.root, self.graph.role, self.plan.polled_on)

    def _our_runs(self) -> list[Run]:
        graph, since = self.graph, self.reservation.started
        self._first_listed = min(self._first_listed, self.gate.clock.now())
        new = [
            run
            for run in self._listing.read()
            if run.run_id not in graph.earlier_runs
            and since - _CLOCK_ERROR <= run.first_scheduled <= self.gate.clock.now() + _CLOCK_ERROR
        ]
        first = min((run.first_scheduled for run in new), default=0)
        return [run for run in new if run.first_scheduled <= first + _CLOCK_ERROR]
