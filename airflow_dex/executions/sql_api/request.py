"""Sends one SQL API request, once, and follows it. A trigger can resume from the request's handles."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from requests import HTTPError

from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.session import Session
from airflow_dex.core.gate.work import CANCEL_TAKES, Execution, Outcome, Reservation
from airflow_dex.core.snowflake.errors import CANCELLED, timeout_in
from airflow_dex.executions.sql_api.hook import AnswerLost, SqlApiHook
from airflow_dex.guard import timeouts

log = logging.getLogger(__name__)

_IDLE_LOOKS = 3

_STATUS_DEADLINE = 20.0
"""Seconds to wait for a status. The status of a finished query includes its first rows."""


@dataclass(frozen=True)
class Submission:
    session: Session
    """The session whose warehouse, tag and timeout travel with the request."""
    arguments: Mapping[str, Any]
    """The arguments for the hook's `execute_query`."""


@dataclass(eq=False)
class SqlApiRequest(Execution):
    """A SQL API request: either a `submission` to send, or the `query_ids` of a request already sent."""

    gate: Gate
    hook: SqlApiHook
    account: AccountContext
    reservation: Reservation
    submission: Submission | None = None
    query_ids: tuple[str, ...] = ()
    poll_interval: float = 5.0
    cancel_on_stop: bool = True
    _polls: int = field(default=0, init=False)
    _answer_lost: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        # Nothing but a cancel would keep a batch to its deadline.
        self.cancel_on_stop |= self.is_bounded and self.reservation.statements > 1

    @property
    def is_bounded(self) -> bool:
        return bool(self.reservation.timeout and self.reservation.windows)

    def start(self, on_resend: Callable[[], None]) -> None:
        if self.query_ids:
            return
        assert self.submission, "there is something to send"
        hook, session = self.hook, self.submission.session
        hook.may_resend = self._cannot_run_twice if self.reservation.timeout else lambda: True
        arguments = dict(self.submission.arguments)
        if self.reservation.timeout:
            hook.overrides = lambda: {"warehouse": session.warehouse, "timeout": self._timeout_left(session)}
            if self.reservation.has_steps:
                arguments["sql"] = timeouts.capped(arguments["sql"], self.reservation.timeout)
        elif session.pinned:  # The budgets are switched off.
            hook.overrides = lambda: {"warehouse": session.warehouse}
        try:
            self.query_ids = tuple(hook.execute_query(query_tag=session.wanted_tag, **arguments))
        except BaseException as error:
            self._answer_lost = isinstance(error, AnswerLost) or not isinstance(error, Exception)
            raise

    def poll(self) -> Outcome | None:
        if not self.query_ids:
            return Outcome(ok=False, sent=False, may_be_running=self._answer_lost)
        self._polls += 1
        try:
            return self.look()
        except Exception as error:
            if not self.is_bounded:
                return self.unknown(f"Failed to get status for query {self.query_ids[0]}: {error}")
            log.warning("Cannot tell whether query %s still runs: %s", self.query_ids[0], error)
            return None

    def cancel(self) -> None:
        self.account.ask(partial(self.hook.cancel_queries, list(self.query_ids)), CANCEL_TAKES)

    def pause(self) -> float:
        """Seconds until the next poll. The pause starts short, so that a short statement does not wait long."""
        return min(self.poll_interval, 0.25 * 2 ** min(self._polls, 20))

    def look(self) -> Outcome | None:
        query_ids = list(self.query_ids)
        for handle in self.query_ids:
            status = self._status(handle)
            if status["status"] == "running":
                return None
            if status["status"] == "error":
                message = status["message"]
                failed = Outcome(
                    False, None, tuple(query_ids), message, cancelled=f"Code: {CANCELLED}" in message
                )
                return self._timed(failed, handle)
            query_ids += status["statement_handles"]
        return self._timed(Outcome(True, None, tuple(dict.fromkeys(query_ids))), handle)

    def blockers(self) -> set[int] | None:
        """The sessions that block the request. A batch's statements have their own ids, but share one session."""
        account = self.account
        state = account.query(self.query_ids[0]) if self.query_ids and self.reservation.has_steps else None
        return account.ask(
            partial(account.metadata.blockers, state.session_id if state else 0, self.query_ids)
        )

    def unknown(self, message: str) -> Outcome:
        return Outcome(ok=False, query_ids=self.query_ids, message=message, may_be_running=True)

    def _status(self, handle: str) -> dict[str, Any]:
        """Read a query's status. Work that the gate does not bound has no deadline, as with the stock operator."""
        read = partial(self.hook.get_sql_api_query_status, handle)
        try:
            return self.account.ask(read, _STATUS_DEADLINE) if self.is_bounded else read()
        except HTTPError as error:
            if error.response is None or error.response.status_code != 404:
                raise
            return {"status": "error", "message": f"Snowflake no longer knows query {handle}."}

    def _timed(self, outcome: Outcome, handle: str) -> Outcome:
        """Add the request's start and end to an outcome. Only the drivers' undocumented status call gives them.

        The request is charged from its first sending, since a copy whose answer was lost may have run too.
        """
        reservation, end = self.reservation, self.gate.clock.now()
        state = self.account.query(handle) if reservation.windows else None
        if state and state.span:
            end, proved = min(state.span[1], end), state.span[1] - state.span[0]
        else:
            proved = timeout_in(outcome.message) or 0
            if reservation.timeout and reservation.statements == 1:
                end = min(end, reservation.started + reservation.timeout + 1)
        seconds = max(0.0, end - reservation.started)
        ran = (reservation.started, reservation.started + seconds)
        return replace(
            outcome, ran=ran, queued=state.queued if state else None, unproved=max(0.0, seconds - proved)
        )

    def _timeout_left(self, session: Session) -> int:
        """The timeout to send now. A resend gets only the time that is left."""
        left = math.ceil(self._times_out_at - self.gate.clock.now())
        if left < 1 or self.gate.stopping:
            raise refusals.stopped()
        return session.timeout_to_send(left)

    @property
    def _times_out_at(self) -> float:
        return self.reservation.started + (self.reservation.timeout or math.inf)

    def _cannot_run_twice(self) -> bool:
        """Wait for any first copy of the request to end. True if a resend is then safe.

        Snowflake promises to recognise a resend only of what has succeeded. A single statement that failed left
        nothing behind, but a batch or a procedure may have done half its work.
        """
        reservation, clock, idle = self.reservation, self.gate.clock, 0
        if reservation.has_steps or not reservation.windows:
            return False
        while idle < _IDLE_LOOKS:
            clock.sleep(1)
            if self.gate.stopping or clock.now() > self._times_out_at - 2:
                return False
            idle = idle + 1 if self.account.are_proved_idle(reservation.before) else 0
        return True
