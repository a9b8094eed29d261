"""A statement that a driver sends in its own session, directly or through the proxy."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from airflow_dex.core.billing.spans import within
from airflow_dex.core.billing.warehouse import CACHED_WITHIN
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.clock import Clock
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.life_cycle import Execution, Outcome, Request, Reservation
from airflow_dex.core.gate.reusing import Subject, Turn
from airflow_dex.core.gate.session import CANCELLED, TAG, TIMED_OUT, TIMEOUT, Reply, Send, Session
from airflow_dex.core.gate.usage import BudgetUsage
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Verdict

log = logging.getLogger(__name__)


class Manner(NamedTuple):
    """How a client wants a request run."""

    asynchronous: bool = False
    describe_only: bool = False
    parameters: dict[str, Any] | None = None
    """Those for this request alone. Before it is sent, the gate may lower their timeout and add to their tag."""
    is_withdrawn: Callable[[], bool] = bool
    cleans_up: bool = False
    goes_on: bool = False
    """The client goes on to other work after a refusal, so the first one stays the cause."""
    has_binds: bool = False
    subject: Subject = Subject()
    only_describe: Callable[[], None] | None = None
    """Has the request compiled, and not run."""


_PLAINLY = Manner()
_CHANGE_NO_RESULT = {TAG, TIMEOUT, "MULTI_STATEMENT_COUNT", "_PLAN_UUID"}  # The last is Snowpark's.


def execute(
    gate: Gate,
    session: Session,
    sql: str,
    send: Send,
    usage: BudgetUsage | None = None,
    node: str = "",
    manner: Manner = _PLAINLY,
) -> bool:
    """Send one request, if it may run, and say whether it succeeded. Raises DexRefusal if it may not, or was stopped.

    The server's answer, success or error, stays with the client that `send` belongs to.
    """
    usage = usage or gate.usage
    try:
        gate.catch_up(session)
        session.finish_rollback(send, usage.refusal or refusals.stopped())
        if not session.is_plumbing(sql):
            session.catch_up(send)
        verdict = gate.check(session, sql, usage, send)
        if manner.describe_only:  # It is compiled, and not run.
            reply = send(sql, True)
            session.history.append((reply.query_id, True))
            return reply.ok
        session.refuse_rest_of_transaction(sql, verdict)
        # Snowflake would take a query that nobody waits for as one whose client has died.
        session.aborts_detached &= not (manner.asynchronous or verdict.sets_abort_detached)
        request = Request(
            session, verdict, sql, send, usage, node, None, manner.is_withdrawn, manner.cleans_up
        )
        reply = _reuse_or_run(gate, request, manner)
        if reply.ok:
            gate.guard.created.update(verdict.creates)
            credit_savings(gate, session, verdict)
        return reply.ok
    except DexRefusal as cause:
        refusal = refusals.with_progress(cause, session)
        session.roll_back(send, cause)
        is_worse = bool(usage.refusal and usage.refusal.retryable and not refusal.retryable)
        follows = usage.refusal and (manner.cleans_up or (manner.goes_on and not is_worse))
        raise gate.refuse(refusal, usage, is_cause=not (follows or gate.is_cleaning_up)) from None


def _reuse_or_run(gate: Gate, request: Request, manner: Manner) -> Reply:
    assert request.send and request.usage, "`execute` has given both"
    turn = request.session.reuse.turn(request.sql, request.verdict, request.usage, _subject(manner))
    try:
        answer = turn.answer(request.send)
        reply, seconds = (answer, 0.0) if answer else _run(gate, request, manner, turn)
    except BaseException:
        turn.end(None)
        raise
    turn.end(reply, seconds)
    return reply


def _run(gate: Gate, request: Request, manner: Manner, turn: Turn) -> tuple[Reply, float]:
    """The answer, and the seconds of work that it took."""
    session, sql, verdict = request.session, request.sql, request.verdict
    assert request.send and request.usage, "`execute` has given both"
    reservation = gate.reserve(request)
    _cap_own_timeout(manner.parameters, reservation.timeout)
    _add_to_tag(manner.parameters, session, verdict)
    statement = DriverStatement(
        reservation, session, session.as_meant(sql, verdict), request.send, gate.clock
    )
    turn.begin(reservation)
    outcome = gate.start(reservation, statement)
    reply = statement.reply
    if session.note(sql, verdict, reply) and reply.query_id:
        request.usage.query_ids.append(reply.query_id)
    if not outcome:
        return reply, 0.0
    gate.settle(reservation, outcome, keep_open=True)
    if outcome.refusal:
        raise outcome.refusal
    if not (outcome.ran and reservation.windows):
        return reply, 0.0
    started, ended = outcome.ran
    return reply, ended - started - outcome.waited


def _subject(manner: Manner) -> Subject:
    """What a request brings besides its SQL may change its result, and does not fit a query in its place."""
    parameters = {name.upper() for name in manner.parameters or ()} - _CHANGE_NO_RESULT
    doubt = (
        "it is sent asynchronously" * manner.asynchronous
        or "it has bind variables" * manner.has_binds
        or f"it is sent with the parameter {min(parameters, default='')}" * bool(parameters)
    )
    return replace(manner.subject, doubt=doubt) if doubt else manner.subject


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
    usage: BudgetUsage | None = None,
    node: str = "",
    manner: Manner = _PLAINLY,
) -> bool:
    """dbt ends a node at its first error, and would go on to its next node in the same transaction."""
    session.lost_transaction, manner = None, manner._replace(goes_on=True)
    if not (ok := execute(gate, session, sql, send, usage, node, manner)) and session.is_timed:
        session.roll_back(send)
    return ok


def execute_own(gate: Gate, session: Session, sql: str, send: Send, usage: BudgetUsage) -> Reply:
    """A free statement that the gate adds to a client's session."""
    session.finish_rollback(send)
    verdict, reply = gate.check(session, sql, usage), Reply(ok=False)
    turn = session.reuse.turn(sql, verdict, usage, Subject(wanted=False))
    reservation = gate.reserve(Request(session, verdict, sql, send, usage))
    try:
        session.note(sql, verdict, reply := send(sql, False), by_client=False)
    finally:
        gate.settle(reservation, Outcome(reply.ok), keep_open=True)
        turn.end(reply)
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
    """After a request that may have suspended or shrunk a warehouse. No later look could prove when that was."""
    for name in filter(None, {change.warehouse or session.warehouse for change in verdict.warehouse_changes}):
        try:
            gate.look_at(session.rules.account, name)
        except Exception as error:
            log.warning("The ledger was not told that %s has changed: %s", name, error)


@contextmanager
def reserved(gate: Gate, session: Session) -> Iterator[Reservation]:
    """Around short calls of our own that use the session's warehouse, and that bound themselves."""
    reservation, ok = gate.reserve(Request(session)), False
    try:
        yield reservation
        ok = True
    finally:
        gate.settle(reservation, Outcome(ok), keep_open=True)


class DriverStatement(Execution):
    def __init__(
        self, reservation: Reservation, session: Session, sql: str, send: Send, clock: Clock
    ) -> None:
        self._reservation, self._session, self._sql, self._send = reservation, session, sql, send
        self._account, self._clock = session.rules.account, clock
        self._ended = self._cancelled = False
        self.cancel_on_stop = bool(reservation.windows)
        self.reply = Reply(ok=False)

    def start(self) -> Outcome | None:
        reply = self.reply = self._send(self._sql, True)
        if not self._reservation.windows:
            return Outcome(reply.ok)
        if reply.ok and reply.running:
            self.unattended, self.query_ids = True, (reply.query_id,)
            return None
        seen = (self._reservation.started, self._clock.now())
        self._end()
        ran, queued = self._account.as_recorded(reply.query_id, seen, was_stopped=reply.code == TIMED_OUT)
        query_ids = (reply.query_id,) if reply.query_id else ()
        compiled = not reply.message.startswith("SQL compilation error")
        return Outcome(
            reply.ok, ran, query_ids, cancelled=reply.code == CANCELLED, compiled=compiled, queued=queued
        )

    def poll(self) -> Outcome | None:
        if not self.unattended:  # Its client was interrupted, so no answer will come.
            return Outcome(ok=False, may_be_running=bool(self._reservation.windows) and not self._cancelled)
        state, seen = (
            self._account.metadata.query(self.query_ids[0]),
            (self._reservation.started, self._clock.now()),
        )
        if state.running if state else not self._is_proved_idle():
            return None
        self._end()
        in_time = not self._cancelled and seen[1] - seen[0] < (self._reservation.timeout or float("inf"))
        ran = within(state.span, seen) if state and state.span else seen
        return Outcome(
            state.ok if state else in_time, ran, self.query_ids, queued=state.queued if state else None
        )

    def cancel(self) -> None:
        with self._session.cancelling:
            if not self._ended:
                self._cancelled |= self._account.metadata.cancel(self._session.id)

    def waits_for_lock(self) -> bool:
        return self._session.metadata.waits_for_lock(self._session.id, self.query_ids)

    def pause(self) -> float:
        return min(2, max(0.1, (self._clock.now() - self._reservation.started) / 50))

    def _end(self) -> None:
        with self._session.cancelling:
            self._ended = True

    def _is_proved_idle(self) -> bool:
        """Where a query's status cannot be read. While it compiles, its warehouse does not count it yet."""
        reservation = self._reservation
        if self._clock.now() - reservation.started < CACHED_WITHIN:
            return False
        try:
            return all(
                self._account.snapshot(window.warehouse, fresher_than=1).proves_idle(before)
                for window, before in zip(reservation.windows, reservation.snapshots, strict=True)
            )
        except Exception as error:
            log.warning("Cannot tell whether query %s still runs: %s", self.query_ids[0], error)
            return False
