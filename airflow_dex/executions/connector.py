"""A statement that a driver sends in its own session, directly or through the proxy."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from airflow_dex.core.billing.spans import within
from airflow_dex.core.billing.warehouse import CACHED_WITHIN
from airflow_dex.core.clock import DeadlineMissed
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.admitting import Request
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.core.gate.session import TAG, TIMEOUT, Reply, ReuseDecision, Send, Session
from airflow_dex.core.gate.subject import Subject
from airflow_dex.core.gate.work import CANCEL_TAKES, Execution, Outcome, Reservation
from airflow_dex.core.snowflake.errors import CANCELLED, TIMED_OUT, timeout_in
from airflow_dex.core.snowflake.metadata import QueryState
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Verdict, timeouts

log = logging.getLogger(__name__)

ON_RESEND: ContextVar[Callable[[], None] | None] = ContextVar("on_resend", default=None)
"""While this thread sends a client's statement: whom to tell if the driver sends it again."""

_WORTH_ASKING = 3.0
"""A statement that is answered sooner is charged until its answer, which spares a request."""


class RequestOptions(NamedTuple):
    """How a client wants a request run."""

    asynchronous: bool = False
    describe_only: bool = False
    parameters: dict[str, Any] | None = None
    """Parameters for this request alone. Before it is sent, the gate may lower their timeout and add to their tag."""
    is_withdrawn: Callable[[], bool] = lambda: False
    is_cleanup: bool = False
    goes_on: bool = False
    """The client goes on to other work after a refusal, so the first one stays the cause."""
    has_binds: bool = False
    subject: Subject = Subject()
    only_describe: Callable[[], None] | None = None
    """Has the request compiled, and not run."""


_PLAINLY = RequestOptions()
_CHANGE_NO_RESULT = {TAG, TIMEOUT, "MULTI_STATEMENT_COUNT", "_PLAN_UUID"}  # The last is Snowpark's.


def execute(
    gate: Gate,
    session: Session,
    sql: str,
    send: Send,
    holder: BudgetHolder | None = None,
    node: str = "",
    how: RequestOptions = _PLAINLY,
) -> bool:
    """Send one request, if it may run, and say whether it succeeded. Raises DexRefusal if it may not, or was stopped.

    The server's answer, success or error, stays with the client that `send` belongs to.
    """
    holder = holder or gate.holder
    try:
        gate.poll_overdue(session)
        session.finish_rollback(send, holder.refusal or refusals.stopped())
        if not session.is_plumbing(sql):
            session.refresh(send)
        verdict = gate.check(session, sql, holder, send)
        if how.describe_only:  # It is compiled, and not run.
            reply = send(sql, True)
            session.last_queries.note(reply.query_id, by_client=True)
            return reply.ok
        session.refuse_rest_of_transaction(sql, verdict)
        if how.asynchronous or verdict.sets_abort_detached:
            session.keep_detached_queries()  # Snowflake takes a query that nobody waits for as a dead client's.
        request = Request(session, verdict, sql, send, holder, node, None, how.is_withdrawn, how.is_cleanup)
        reply = _reuse_or_run(gate, request, how)
        if reply.ok:
            gate.guard.allow_created(verdict.creates)
            credit_savings(gate, session, verdict)
        return reply.ok
    except DexRefusal as cause:
        refusal = session.with_progress(cause, is_of_dbt=bool(node))
        session.roll_back(send, cause)
        raise gate.refuse(refusal, holder, goes_on=how.goes_on, is_cleanup=how.is_cleanup) from None


def _reuse_or_run(gate: Gate, request: Request, how: RequestOptions) -> Reply:
    assert request.send and request.holder, "`execute` has given both"
    reuse = request.session.reuse.decide(request.sql, request.verdict, request.holder, _subject(how))
    try:
        answer = reuse.answer(request.send)
        reply, seconds = (answer, 0.0) if answer else _run(gate, request, how, reuse)
    except BaseException:
        reuse.end(None)
        raise
    reuse.end(reply, seconds)
    return reply


def _run(gate: Gate, request: Request, how: RequestOptions, reuse: ReuseDecision) -> tuple[Reply, float]:
    """The answer, and the seconds of work that it took."""
    session, sql, verdict = request.session, request.sql, request.verdict
    assert request.send and request.holder, "`execute` has given both"
    running = gate.reserve(request)
    reservation = running.reservation
    _cap_own_timeout(how.parameters, reservation.timeout)
    _add_to_tag(how.parameters, session, verdict)
    to_send = timeouts.capped(sql, reservation.timeout) if verdict.has_steps and reservation.timeout else sql
    statement = DriverStatement(reservation, session, to_send, verdict, request.send)
    reuse.begin(reservation)
    outcome = gate.run(running, statement)
    reply = statement.reply
    if session.note(sql, verdict, reply) and reply.query_id:
        request.holder.note_queries(reply.query_id)
    if to_send != sql:
        session.note_capped_timeout(reservation.timeout)
    if not outcome:
        return reply, 0.0
    gate.finish(running, outcome)
    if outcome.refusal:
        raise outcome.refusal
    if not (outcome.ran and reservation.windows):
        return reply, 0.0
    started, ended = outcome.ran
    return reply, ended - started - outcome.waited


def _subject(how: RequestOptions) -> Subject:
    """What a request brings besides its SQL may change its result, and does not fit a query in its place."""
    if how.asynchronous:
        return replace(how.subject, doubt="it is sent asynchronously")
    if how.has_binds:
        return replace(how.subject, doubt="it has bind variables")
    if parameters := {name.upper() for name in how.parameters or ()} - _CHANGE_NO_RESULT:
        return replace(how.subject, doubt=f"it is sent with the parameter {min(parameters)}")
    return how.subject


def _add_to_tag(parameters: dict[str, Any] | None, session: Session, verdict: Verdict) -> None:
    if parameters is not None:
        name = next((name for name in parameters if name.upper() == TAG), TAG)
        given = parameters.get(name)
        if (tag := session.tag_for(verdict, None if given is None else str(given))) is not None:
            parameters[name] = tag


def _cap_own_timeout(parameters: dict[str, Any] | None, most: int | None) -> None:
    """A request's own timeout takes the place of its session's. 0 means none."""
    for name, value in list((parameters or {}).items()):
        if (
            parameters
            and most
            and name.upper() == TIMEOUT
            and not (str(value).isdigit() and 0 < int(value) <= most)
        ):
            parameters[name] = most


def execute_for_dbt(
    gate: Gate,
    session: Session,
    sql: str,
    send: Send,
    holder: BudgetHolder | None = None,
    node: str = "",
    how: RequestOptions = _PLAINLY,
) -> bool:
    """dbt ends a node at its first error, and would go on to its next node in the same transaction."""
    session.forget_lost_transaction()
    how = how._replace(goes_on=True)
    if not (ok := execute(gate, session, sql, send, holder, node, how)) and session.is_timed:
        session.roll_back(send)
    return ok


def execute_own(gate: Gate, session: Session, sql: str, send: Send, holder: BudgetHolder) -> Reply:
    """A free statement that the gate adds to a client's session."""
    session.finish_rollback(send)
    verdict, reply = gate.check(session, sql, holder), Reply(ok=False)
    reuse = session.reuse.decide(sql, verdict, holder, Subject(wanted=False))
    running = gate.reserve(Request(session, verdict, sql, send, holder))
    try:
        session.note(sql, verdict, reply := session.send_own(send, sql), by_client=False)
    finally:
        gate.finish(running, Outcome(reply.ok))
        reuse.end(reply)
    return reply


def reply_of(answer: Mapping[str, Any], *, running: bool = False, with_rows: bool = False) -> Reply:
    """From Snowflake's answer to a query request. That of a SHOW has its rows as JSON."""
    data = answer.get("data") or {}
    names = [column["name"].lower() for column in data.get("rowtype") or ()] if with_rows else []
    return Reply(
        bool(answer.get("success")),
        data.get("queryId") or "",
        str(answer.get("code") or ""),
        running,
        data.get("finalWarehouseName"),
        data.get("finalDatabaseName"),
        data.get("finalSchemaName"),
        answer.get("message") or "",
        data.get("finalRoleName"),
        [dict(zip(names, row, strict=True)) for row in data.get("rowset") or ()] if names else (),
        data,
    )


def credit_savings(gate: Gate, session: Session, verdict: Verdict) -> None:
    """Look at each warehouse that a request may have suspended or shrunk. No later look could prove when that was."""
    for name in filter(None, {change.warehouse or session.warehouse for change in verdict.warehouse_changes}):
        try:
            gate.look_at(session.rules.account, name)
        except Exception as error:
            log.warning("The ledger was not told that %s has changed: %s", name, error)


@contextmanager
def reserved(gate: Gate, session: Session) -> Iterator[Reservation]:
    """Around short calls of our own that use the session's warehouse, and that bound themselves."""
    running, ok = gate.reserve(Request(session)), False
    try:
        yield running.reservation
        ok = True
    finally:
        gate.finish(running, Outcome(ok))


def telling_of_resends(backoff_policy: Callable[[], Iterator[int]]) -> Callable[[], Iterator[int]]:
    """Wrap the connector's `backoff_policy` argument, so that ON_RESEND is told.

    The connector starts the policy for each HTTP request, and takes its next pause just before each retry. Only a
    statement's first request carries the SQL. The later ones poll.
    """

    def pauses() -> Iterator[int]:
        on_resend = ON_RESEND.get()
        ON_RESEND.set(None)
        for pause in backoff_policy():
            yield pause
            if on_resend:
                on_resend()

    return pauses


class DriverStatement(Execution):
    def __init__(
        self, reservation: Reservation, session: Session, sql: str, verdict: Verdict, send: Send
    ) -> None:
        self._reservation, self._session, self._sql, self._send = reservation, session, sql, send
        self._verdict = verdict
        self._replay = session.last_queries.replay_before(sql, verdict)
        """The replay uses the warehouse too, so it runs and is charged as a part of the request."""
        self._account, self._clock = session.rules.account, session.rules.account.clock
        self._ended = self._cancelled = False
        """The second is true if Snowflake took the latest cancel."""
        self._cancelling = self._clock.new_lock()
        """Held while a cancel is on its way, which would end the session's next statement too."""
        self.cancel_on_stop = bool(reservation.windows)
        self.reply = Reply(ok=False)
        self._answered: Outcome | None = None

    def start(self, on_resend: Callable[[], None]) -> Outcome | None:
        last_queries = self._session.last_queries
        if self._replay:
            last_queries.note(self._send(self._replay, False).query_id, by_client=False)
        token = ON_RESEND.set(on_resend)
        try:
            reply = self.reply = self._send(last_queries.rewrite(self._sql, self._verdict), True)
        finally:
            ON_RESEND.reset(token)
        if not self._reservation.windows:
            return Outcome(reply.ok)
        if reply.ok and reply.running:
            self.unattended, self.query_ids = True, (reply.query_id,)
            return None
        seen = (self._reservation.started, self._clock.now())
        outcome = self._answered = Outcome(
            reply.ok,
            seen,
            (reply.query_id,) if reply.query_id else (),
            cancelled=reply.code == CANCELLED,
            compiled=not reply.message.startswith("SQL compilation error"),
        )
        self._end()
        if reply.code not in (CANCELLED, TIMED_OUT) and seen[1] - seen[0] <= _WORTH_ASKING:
            return replace(outcome, is_unconfirmed=bool(reply.query_id) and not self._replay)
        ran_for = (timeout_in(reply.message) or self._session.timeout or 0) if reply.code == TIMED_OUT else 0
        return self._as_recorded(
            outcome, self._account.query(reply.query_id) if reply.query_id else None, ran_for
        )

    def poll(self) -> Outcome | None:
        if self._answered:  # Its client was interrupted just after the answer.
            return self._as_recorded(self._answered, None, 0)
        if not self.unattended:  # Its client was interrupted, so no answer will come.
            may_be_running = bool(self._reservation.windows) and not self._cancelled
            unproved = self._clock.now() - self._reservation.started
            return Outcome(ok=False, may_be_running=may_be_running, unproved=unproved)
        state = self._account.query(self.query_ids[0])
        if state.running if state else not self._is_proved_idle():
            return None
        seen = (self._reservation.started, self._clock.now())
        self._end()
        in_time = not self._cancelled and seen[1] - seen[0] < (self._reservation.timeout or math.inf)
        return self._as_recorded(Outcome(state.ok if state else in_time, seen, self.query_ids), state, 0)

    def cancel(self) -> None:
        with self._cancelling:
            if self._ended:
                return
            self._cancelled, cancel = False, partial(self._account.metadata.cancel, self._session.id)
            try:
                self._cancelled = self._account.ask(cancel, CANCEL_TAKES)
            except DeadlineMissed:
                self._session.note_stray_cancel()
                raise

    def blockers(self) -> set[int] | None:
        session = self._session
        return self._account.ask(lambda: session.metadata.blockers(session.id, self.query_ids))

    def pause(self) -> float:
        return min(2, max(0.1, (self._clock.now() - self._reservation.started) / 50))

    def _end(self) -> None:
        self._ended = True
        with self._cancelling:
            pass

    def _is_proved_idle(self) -> bool:
        """True if the warehouse proves that the query has ended. It does not count one that is still compiling."""
        has_compiled = self._clock.now() - self._reservation.started >= CACHED_WITHIN
        return has_compiled and self._account.are_proved_idle(self._reservation.before, fresher_than=1)

    def _as_recorded(self, outcome: Outcome, state: QueryState | None, surely_ran: float) -> Outcome:
        """Narrow the time from a statement's sending to its answer to what Snowflake recorded, if it says."""
        assert outcome.ran, "the statement has timed itself"
        if state and state.span:
            started, ended = within(state.span, outcome.ran)
            return replace(
                outcome, ran=(outcome.ran[0] if self._replay else started, ended), queued=state.queued
            )
        return replace(outcome, unproved=max(0.0, outcome.ran[1] - outcome.ran[0] - surely_ran))
