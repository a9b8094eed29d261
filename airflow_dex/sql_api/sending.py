"""Sends an admitted request, once."""

from __future__ import annotations

import math
from typing import Any

from airflow_dex.gate import detached, refusals
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.gate import Gate
from airflow_dex.gate.session import Session
from airflow_dex.hooks.sql_api import AnswerLost, SqlApiHook

_IDLE_LOOKS = 3


def send(
    gate: Gate, hook: SqlApiHook, session: Session | None, flight: Flight | None, **request: Any
) -> list[str]:
    """Takes the arguments of the hook's `execute_query`, and returns the handles."""
    if session and session.rules.link.policy.enforced:
        hook.overrides = lambda: {"warehouse": session.warehouse, "timeout": _timeout(gate, session, flight)}
        hook.may_resend = lambda: bool(flight and _cannot_run_twice(gate, flight))
    else:
        hook.may_resend = lambda: True
    try:
        return hook.execute_query(query_tag=session.wanted_tag if session else "", **request)
    except BaseException as error:
        if flight:
            unsure = isinstance(error, AnswerLost) or not isinstance(error, Exception)
            flight.statement = None
            detached.land(gate, flight, gate.clock.now(), "", ok=False)
            for held in flight.windows:
                held.unsure, held.busy = unsure, []
        raise


def _timeout(gate: Gate, session: Session, flight: Flight | None) -> int | None:
    """What is left of it, since a resend comes later."""
    if not flight:
        return session.timeout
    left = math.ceil(flight.started + flight.timeout - gate.clock.now())
    if left < 1 or gate.stopping:
        raise refusals.stopped()
    return min(left, session.users_timeout or left)


def _cannot_run_twice(gate: Gate, flight: Flight) -> bool:
    """Waits until the first copy has ended, if there is one.

    Snowflake promises to recognise a resend only of what has succeeded. A single statement that failed left
    nothing behind, but a batch or a procedure may have done half its work.
    """
    if flight.has_steps:
        return False
    link, idle = flight.session.rules.link, 0
    while idle < _IDLE_LOOKS:
        gate.clock.sleep(1)
        if gate.stopping or gate.clock.now() > flight.started + flight.timeout - 2:
            return False
        try:
            quiet = all(
                link.sight(held.window.warehouse).proves_idle(held.sighting) for held in flight.windows
            )
            idle = idle + 1 if quiet else 0
        except Exception:
            idle = 0
    return True
