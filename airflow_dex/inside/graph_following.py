"""Follows the graph run that an EXECUTE TASK started, through its retries and its finalizer."""

from __future__ import annotations

import logging
from contextlib import suppress

from airflow_dex.guard import display
from airflow_dex.inside.following import InsideFollower
from airflow_dex.inside.graph_runs import GraphRuns, Run
from airflow_dex.inside.ticket import GraphStart
from airflow_dex.snowflake.text import literal
from airflow_dex.sql_api.follower import Follower
from airflow_dex.sql_api.ticket import Ending

log = logging.getLogger(__name__)

_CLOCKS = 2.0
"""How far our reading of Snowflake's clock is allowed to be out. Runs this close together both count as ours."""

_RETRY_SHOWS_WITHIN = 30.0
_KEPT_FOR = 3600.0


class GraphFollower(InsideFollower):
    _accepted: Ending | None = None

    @property
    def graph(self) -> GraphStart:
        assert self.ticket.graph
        return self.ticket.graph

    @property
    def polled_on(self) -> str:
        plan = self.ticket.plan
        return plan.polled_on or next(iter(plan.warehouses), "")

    def look(self) -> Ending | None:
        accepted = self._accepted = self._accepted or Follower.look(self)
        if not (accepted and accepted.ok):
            return accepted and accepted.model_copy(update={"began": accepted.at})
        ours, now = self._our_runs(), self.gate.clock.now()
        if not ours and now > self.ticket.planned_at + _KEPT_FOR:
            return self._unknown("The graph's run is no longer listed. Look it up in TASK_HISTORY.")
        ends = [min(run.completed, now) for run in ours if run.completed]
        if not ours or len(ends) < len(ours):
            return None
        last = {run.run_id: run for run in sorted(ours, key=lambda run: run.scheduled)}.values()
        failed = next((run for run in last if run.state != "SUCCEEDED"), None)
        may_retry = failed and failed.state == "FAILED" and len(ours) < self.graph.attempts
        if may_retry and now < max(ends) + _RETRY_SHOWS_WITHIN:
            return None
        began = min(run.started or run.scheduled for run in ours)
        at = max(max(ends), self.flight.started if self.flight else 0)
        return Ending(ok=not failed, at=at, began=began, message=_why(failed), query_ids=accepted.query_ids)

    def interrupt(self) -> None:
        """Snowflake cancels by the task and not by the run, so nothing is sent once ours has ended."""
        with suppress(Exception):
            if self.look():
                return
        root = literal(display(*self.graph.root))
        try:
            self.link.control.rows(f"select system$cancel_task_graph(root_name => {root})")
        except Exception as error:
            log.info("SYSTEM$CANCEL_TASK_GRAPH failed, so the older function is used: %s", error)
            self.link.control.rows(f"select system$user_task_cancel_ongoing_executions({root})")

    def _our_runs(self) -> list[Run]:
        graph, since = self.graph, self.flight.started if self.flight else self.ticket.planned_at
        listed = GraphRuns(self.hook, graph.root, graph.role, self.polled_on).read()
        new = [
            run
            for run in listed
            if run.run_id not in graph.earlier_runs
            and since - _CLOCKS <= run.first_scheduled <= self.gate.clock.now() + _CLOCKS
        ]
        first = min((run.first_scheduled for run in new), default=0)
        return [run for run in new if run.first_scheduled <= first + _CLOCKS]


def _why(failed: Run | None) -> str:
    return f"Run {failed.run_id} ended as {failed.state}{failed.error}" if failed else ""
