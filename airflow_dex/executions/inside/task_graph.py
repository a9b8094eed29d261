"""The graph run that an EXECUTE TASK started, through its retries and its finalizer."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import dataclass, field

from airflow_dex.core.gate.life_cycle import Outcome
from airflow_dex.core.snowflake.text import literal
from airflow_dex.executions.inside.graph_runs import GraphRuns, Run
from airflow_dex.executions.inside.work import InsideWork
from airflow_dex.executions.sql_api.request import SqlApiRequest
from airflow_dex.guard import Name, display

log = logging.getLogger(__name__)

_CLOCKS = 2.0
"""How far our reading of Snowflake's clock is allowed to be out. Runs this close together both count as ours."""

_RETRY_SHOWS_WITHIN = 30.0
_KEPT_FOR = 3600.0


@dataclass(frozen=True)
class GraphStart:
    """EXECUTE TASK does not say which run it started, so that is told by when it was scheduled."""

    root: Name
    attempts: int
    earlier_runs: frozenset[int]
    role: str | None = None


@dataclass(eq=False)
class TaskGraphRun(InsideWork):
    graph: GraphStart = field(kw_only=True)
    _accepted: Outcome | None = field(default=None, init=False)
    _cancelled_at: float = field(default=0.0, init=False)

    def look(self) -> Outcome | None:
        accepted = self._accepted = self._accepted or SqlApiRequest.look(self)
        if not (accepted and accepted.ok):
            self._began = accepted.ran[1] if accepted and accepted.ran else self._began
            return accepted
        started, ours, now = self.reservation.started, self._our_runs(), self.gate.clock.now()
        if not ours and now > started + _KEPT_FOR:
            return self.unknown("The graph's run is no longer listed. Look it up in TASK_HISTORY.")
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

    def cancel(self) -> None:
        """Snowflake cancels by the task and not by the run, so nothing is sent once ours has ended."""
        with suppress(Exception):
            if not self.query_ids or self.look():
                return
        self._cancelled_at = self._cancelled_at or self.gate.clock.now()
        root = literal(display(*self.graph.root))
        try:
            self.account.metadata.rows(f"select system$cancel_task_graph(root_name => {root})")
        except Exception as error:
            log.info("SYSTEM$CANCEL_TASK_GRAPH failed, so the older function is used: %s", error)
            self.account.metadata.rows(f"select system$user_task_cancel_ongoing_executions({root})")

    def _our_runs(self) -> list[Run]:
        graph, since = self.graph, self.reservation.started
        assert self.plan.polled_on, "a graph's plan has one"
        new = [
            run
            for run in GraphRuns(self.hook, graph.root, graph.role, self.plan.polled_on).read()
            if run.run_id not in graph.earlier_runs
            and since - _CLOCKS <= run.first_scheduled <= self.gate.clock.now() + _CLOCKS
        ]
        first = min((run.first_scheduled for run in new), default=0)
        return [run for run in new if run.first_scheduled <= first + _CLOCKS]
