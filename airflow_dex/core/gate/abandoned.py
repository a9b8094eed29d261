"""Ends windows that their own task no longer looks after: lapsed leases, earlier tries, and a release by hand."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow_dex.core.billing.budgets import Budget, TaskKey
from airflow_dex.core.billing.warehouse import SERVERLESS
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.clock import Clock
from airflow_dex.exceptions import DexRefusal

if TYPE_CHECKING:
    from airflow_dex.core.ledger.ledger import Ledger

log = logging.getLogger(__name__)

_CANCEL_TAKES = 1.0
_TASK = ("dag_id", "run_id", "task_id", "map_index")


def end_lapsed(
    windows: Sequence[Window], account: AccountContext, ledger: Ledger, clock: Clock, spent: Budget | None
) -> bool:
    """Charge those whose end can be proved, and cancel those that run on in a `spent` budget. True if any ended.

    A lapse alone ends nothing: a paused worker looks like a dead one, and after an outage every lease has lapsed.
    """
    ended = False
    for window in windows:
        recorded = _recorded_end(window, account)
        end = _proved_end(window, account, ledger, recorded)
        if end is not None:
            ledger.expire(
                {window.id: end}, clock.now(), "seen_ended", only_lapsed=True, is_recorded=end == recorded
            )
        elif recorded is None and clock.now() > window.surely_over:
            ledger.expire({window.id: window.deadline}, clock.now(), "deadline_passed", only_lapsed=True)
        elif spent and _may_be_stopped_by(window, spent) and _cancel(window, account, ledger, clock):
            ledger.expire({window.id: clock.now() + _CANCEL_TAKES}, clock.now(), "cancelled")
        else:
            continue
        ended = True
    return ended


def end_earlier_tries(
    task_key: TaskKey, account: AccountContext, ledger: Ledger, clock: Clock, *, end_sessions: bool
) -> list[dict[str, Any]]:
    """Ends their sessions, with their queries and locks, and charges their windows. Returns what each try cost."""

    def earlier_entries() -> list[dict[str, Any]]:
        entries = ledger.entries(**{key: getattr(task_key, key) for key in _TASK})
        return [entry for entry in entries if entry["try_number"] < task_key.try_number]

    name = account.name
    windows = [
        window
        for window in ledger.open_windows()
        if window.account == name
        and window.task_key.try_number < task_key.try_number
        and replace(window.task_key, try_number=task_key.try_number, node="", own_total="") == task_key
    ]
    # A session outlives its window when it idles in a transaction, or when the window has expired.
    sessions = {s for e in earlier_entries() if e["account"] == name for s in e["detail"].get("sessions", ())}
    sessions |= {session for window in windows for session in window.sessions}
    ended = {session for session in sorted(sessions) if session and end_sessions and _end(account, session)}

    for window in windows:
        if window.is_prepaid:
            # A container can log in again, and Snowflake's own work has no session of ours.
            ledger.expire({window.id: window.deadline}, clock.now(), "left_running")
        elif (end := _proved_end(window, account, ledger, _recorded_end(window, account))) is not None:
            ledger.expire({window.id: end}, clock.now(), "retried")
        elif window.sessions and ended.issuperset(window.sessions):
            ledger.expire({window.id: clock.now() + _CANCEL_TAKES}, clock.now(), "retried")

    tries: dict[int, dict[str, Any]] = {}
    for entry in earlier_entries():
        blank = {"try_number": entry["try_number"], "status": "", "billed_seconds": 0.0, "credits": 0.0}
        summary = tries.setdefault(entry["try_number"], blank)
        summary["billed_seconds"] += entry["billed_seconds"]
        summary["credits"] += entry["credits"]
        if entry["kind"] in ("settlement", "expiry", "refusal"):
            summary["status"] = entry["status"]
    return [tries[number] for number in sorted(tries)]


def release(window: Window, account: AccountContext, ledger: Ledger, clock: Clock, *, force: bool) -> None:
    """Cancel what runs in a window, and charge it until now. With `force`, even if its work cannot be ended."""
    end = None if window.is_prepaid else _proved_end(window, account, ledger, _recorded_end(window, account))
    if end is None and not (_cancel(window, account, ledger, clock) or force):
        what = (
            "is prepaid work, which this command cannot end"
            if window.is_prepaid
            else "could not be cancelled"
        )
        raise DexRefusal(
            "not_allowed",
            f"What runs in window {window.id} {what}, so the window is still held. Stop its task, container or "
            "query yourself, and then add --force.",
        )
    ledger.expire({window.id: clock.now() + _CANCEL_TAKES if end is None else end}, clock.now(), "released")


def _recorded_end(window: Window, account: AccountContext) -> float | None:
    """By Snowflake's record of its queries: infinite while one runs, and None if there is no record to read."""
    states = [account.metadata.query(query_id) for query_id in window.query_ids]
    if not (states and all(states)):
        return None
    return max(state.span[1] if state and state.span and not state.running else math.inf for state in states)


def _proved_end(
    window: Window, account: AccountContext, ledger: Ledger, recorded: float | None
) -> float | None:
    """When its statements had ended at the latest. None if they may still be running."""
    if window.warehouse.startswith(SERVERLESS):
        return None
    try:
        snapshot = account.snapshot(window.warehouse)
    except Exception as error:  # This role may not see another task's warehouse.
        log.info("Cannot tell whether window %s has ended: %s", window.id, error)
        return None
    ledger.observe(window.place, snapshot)
    if recorded is not None:
        return recorded if recorded < math.inf else None
    if snapshot.statements != 0 or snapshot.resuming:
        return None
    # It was idle for a tail before it suspended, unless somebody suspended it, which cut that tail short.
    return snapshot.at if snapshot.up else snapshot.at - snapshot.pricing.tail


def _may_be_stopped_by(window: Window, budget: Budget) -> bool:
    totals = window.task_key.totals(window.opened, [budget.zone])
    return budget.total in totals and budget.covers(window.task_key.dag_id) and not window.only_observed


def _cancel(window: Window, account: AccountContext, ledger: Ledger, clock: Clock) -> bool:
    """False where this user may not, or nothing is known of what runs."""
    if window.is_prepaid:
        return False
    ledger.announce_end(window, clock.now())
    cancelled = [account.metadata.cancel(session) for session in window.sessions]
    cancelled = cancelled or [account.metadata.cancel_query(query_id) for query_id in window.query_ids]
    return bool(cancelled) and all(cancelled)


def _end(account: AccountContext, session: int) -> bool:
    """Where a session may not be aborted, its statements are cancelled at least."""
    return account.metadata.abort(session) or account.metadata.cancel(session)
