"""Follows one request to its end, cancels it at its deadline, and settles it. Workers and triggers share it."""

from __future__ import annotations

import logging
import math
import threading
from contextlib import suppress
from typing import Any

from requests import HTTPError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import detached, refusals
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.gate import Gate
from airflow_dex.hooks.sql_api import SqlApiHook
from airflow_dex.sql_api.ticket import Ending, Ticket

log = logging.getLogger(__name__)

_CANCEL_TAKES = 3.0
"""Airflow kills a task five seconds after it asked it to stop."""


class Follower:
    def __init__(self, ticket: Ticket, hook: SqlApiHook, gate: Gate, flight: Flight | None) -> None:
        self.ticket, self.hook, self.gate, self.flight = ticket, hook, gate, flight
        self._settled = threading.Lock()
        self._polls = 0

    @property
    def deadline(self) -> float:
        return self.flight.cancel_at if self.flight else math.inf

    def pause(self) -> float:
        """Seconds until the next poll. Short statements are not kept waiting for a whole interval."""
        soon = 0.25 * 2 ** min(self._polls, 20)
        return max(0.05, min(self.ticket.poll_interval, soon, self.deadline - self.gate.clock.now()))

    def poll(self) -> Ending | None:
        """None while it runs."""
        self._polls += 1
        if self.gate.clock.now() >= self.deadline:
            return self.cancel().model_copy(update={"cancelled": "deadline"})
        try:
            ending = self.look()
        except Exception as error:
            if self.deadline == math.inf:
                return self._unknown(f"Failed to get status for query {self.ticket.handles[0]}: {error}")
            log.warning("Cannot tell whether query %s still runs: %s", self.ticket.handles[0], error)
            return None
        if not ending:
            with suppress(Exception):  # Settling looks at the warehouse again.
                self.gate.watchdog.tend_windows()
        return ending

    def look(self) -> Ending | None:
        query_ids = list(self.ticket.handles)
        for handle in self.ticket.handles:
            status = self._status(handle)
            if status["status"] == "running":
                return None
            if status["status"] == "error":
                return Ending(
                    ok=False, at=self._ended(handle), message=status["message"], query_ids=query_ids
                )
            query_ids += status["statement_handles"]
        return Ending(ok=True, at=self._ended(handle), query_ids=list(dict.fromkeys(query_ids)))

    def stop(self) -> Ending:
        """The task is ending first. A batch is cancelled even so, since nothing else would keep its deadline."""
        unbounded = self.flight and self.flight.verdict.statements > 1 and self.deadline < math.inf
        ending = self.cancel() if self.ticket.cancel_on_kill or unbounded else self.leave()
        return ending.model_copy(update={"cancelled": "stop"})

    def leave(self) -> Ending:
        with suppress(Exception):
            if ending := self.look():
                return ending
        return self._unknown("It was left running.")

    def cancel(self) -> Ending:
        clock = self.gate.clock
        try:
            self.interrupt()
        except Exception as error:
            log.warning("Query %s could not be cancelled: %s", self.ticket.handles[0], error)
        patience = clock.now() + _CANCEL_TAKES
        while (ending := self.leave()).unsure and clock.now() < patience:
            clock.sleep(0.2)
        return ending

    def interrupt(self) -> None:
        self.hook.cancel_queries(self.ticket.handles)

    def settle(self, ending: Ending) -> DexRefusal | None:
        """If it was the gate that ended the request, returns why."""
        flight = self.flight
        if not self._settled.acquire(blocking=False):
            return None
        (flight.tab if flight else self.gate.tab).query_ids.extend(ending.query_ids)
        if not flight:
            return None
        if ending.cancelled == "stop" and ending.at < flight.started + flight.timeout:
            flight.cancelled = refusals.stopped()
        with self.gate.lock:
            for held in flight.windows:
                held.unsure = ending.unsure
                held.query_ids += ending.query_ids
            stop = detached.land(self.gate, flight, ending.at, "", ok=ending.ok)
            self.account_for(flight, ending)
            self.gate.rest(flight.tab)
        if stop and flight.verdict.statements > 1:
            note = f"The batch's earlier statements stand, unless in a transaction (query {self.ticket.handles[0]})."
            return stop.adding(note)
        return stop

    def account_for(self, flight: Flight, ending: Ending) -> None:
        """Each window is taken as busy from start to end. A follower that knows better corrects that here."""

    def _status(self, handle: str) -> dict[str, Any]:
        try:
            return self.hook.get_sql_api_query_status(handle)
        except HTTPError as error:
            if error.response is None or error.response.status_code != 404:
                raise
            return {"status": "error", "message": f"Snowflake no longer knows query {handle}."}

    def _unknown(self, message: str) -> Ending:
        now = self.gate.clock.now()
        return Ending(ok=False, at=now, message=message, query_ids=self.ticket.handles, unsure=True)

    def _ended(self, handle: str) -> float:
        """The SQL API gives no end time. The drivers' status call does, but is not documented."""
        now, flight = self.gate.clock.now(), self.flight
        if not flight:
            return now
        state = flight.session.rules.link.control.query(handle)
        if state and state.span:
            return max(flight.started, min(state.span[1], now))
        return now if flight.verdict.statements > 1 else min(now, self.deadline)
