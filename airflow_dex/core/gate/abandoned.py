"""Ends windows that their own task no longer looks after: lapsed leases, earlier tries, and a release by hand."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from airflow_dex.core.billing.admission import SHORTEST, Decision
from airflow_dex.core.billing.budgets import COMMON, BudgetStatus, TaskKey
from airflow_dex.core.billing.warehouse import SERVERLESS, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.clock import DeadlineMissed
from airflow_dex.core.gate.account import DEADLINE, AccountContext
from airflow_dex.core.ledger.records import Expiry
from airflow_dex.exceptions import DexRefusal

if TYPE_CHECKING:
    from airflow_dex.core.ledger.ledger import Ledger

_CANCEL_TAKES = 1.0


def end_lapsed(decision: Decision, account: AccountContext, ledger: Ledger) -> bool:
    """End the lapsed windows that a decision names, as far as that can be done in a few seconds. True if any ended.

    A window is charged if its end can be proved, and cancelled if it runs on in a budget that is spent. A lapse alone
    ends nothing: a paused worker looks like a dead one, and after an outage every lease has lapsed.
    """
    clock, spent, proof = account.clock, _spent_budget(decision, account), _Proof(account, ledger)
    ends: dict[tuple[Expiry, bool], dict[str, float]] = defaultdict(dict)
    began, ended = clock.now(), False
    with suppress(DexRefusal):
        for window in takewhile(lambda _: clock.now() < began + DEADLINE, decision.lapsed):
            recorded = proof.recorded_end(window)
            if (end := proof.end(window, recorded)) is not None:
                ends["seen_ended", end == recorded][window.id] = end
            elif recorded is None and clock.now() > window.surely_over:
                ends["deadline_passed", False][window.id] = window.deadline
            elif spent and _may_be_stopped_by(window, spent) and _cancel(window, account, ledger):
                ledger.expire({window.id: clock.now() + _CANCEL_TAKES}, clock.now(), "cancelled")
                ended = True
        for (reason, is_recorded), by_id in ends.items():
            ledger.expire(by_id, clock.now(), reason, only_lapsed=True, is_recorded=is_recorded)
            ended = True
    return ended


def end_earlier_tries(
    task_key: TaskKey, process: str, account: AccountContext, ledger: Ledger
) -> list[dict[str, Any]]:
    """End the earlier tries' sessions, with their queries and locks, and charge their windows.

    Returns what each try cost. Observe mode ends no session. A copy of an Airflow has its identity and its run ids,
    so only sessions from the same addresses as this `process` are ended.
    """
    airflow = process.partition("/")[0]

    def earlier_entries() -> list[dict[str, Any]]:
        entries = ledger.entries(**task_key.instance)
        return [entry for entry in entries if entry["try_number"] < task_key.try_number]

    name, clock, proof = account.name, account.clock, _Proof(account, ledger)
    windows = [
        window
        for window in ledger.open_windows()
        if window.account == name
        and window.task_key.is_earlier_try_of(task_key)
        and window.process.partition("/")[0] == airflow
    ]
    # A session outlives its window when it idles in a transaction, or when the window has expired.
    ours = (
        e["detail"]
        for e in earlier_entries()
        if (e["account"], e["detail"].get("airflow", "")) == (name, airflow)
    )
    sessions = {session for detail in ours for session in detail.get("sessions", ())}
    sessions |= {session for window in windows for session in window.sessions}
    ended = {
        each for each in sorted(sessions) if each and account.mode.enforces and end_session(account, each)
    }

    for window in windows:
        if window.is_prepaid:
            ledger.expire({window.id: window.deadline}, clock.now(), "left_running")
        elif (end := proof.end(window, proof.recorded_end(window))) is not None:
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


def release(window: Window, account: AccountContext, ledger: Ledger, *, force: bool) -> None:
    """Cancel what runs in a window, and charge it until now. With `force`, even if its work cannot be ended."""
    clock, proof = account.clock, _Proof(account, ledger)
    end = proof.end(window, proof.recorded_end(window))
    if end is None and not (_cancel(window, account, ledger) or force):
        what = (
            "is a container or work inside Snowflake, which this command cannot end"
            if window.is_delegated
            else "could not be cancelled"
        )
        key = window.task_key
        whose = f"{key.dag_id}.{key.task_id} started in run {key.run_id}" if key.dag_id else "it started"
        raise DexRefusal(
            "not_allowed",
            f"What runs in window {window.id} {what}, so the window is still held. Stop the container, task graph "
            f"or query that {whose}, and then add --force.",
        )
    ledger.expire({window.id: clock.now() + _CANCEL_TAKES if end is None else end}, clock.now(), "released")


class _Proof:
    """Finds out when windows ended. It looks at each warehouse once, however many windows are there."""

    def __init__(self, account: AccountContext, ledger: Ledger) -> None:
        self._account, self._ledger = account, ledger
        self._snapshots: dict[str, WarehouseSnapshot | None] = {}

    def recorded_end(self, window: Window) -> float | None:
        """The end in Snowflake's record of the queries: infinite while one runs, and None if there is no record."""
        states = [self._account.query(query_id) for query_id in window.query_ids]
        if not (states and all(states)):
            return None
        return max(
            state.span[1] if state and state.span and not state.running else math.inf for state in states
        )

    def end(self, window: Window, recorded: float | None) -> float | None:
        """When the window's statements had ended at the latest. None if they may still be running."""
        # A container can log in again, and Snowflake can start another step.
        if not (snapshot := self._snapshot(window)) or window.is_delegated:
            return None
        if recorded is not None:
            return recorded if recorded < math.inf else None
        if snapshot.statements != 0 or snapshot.resuming:
            return None
        # It was idle for a tail before it suspended, unless somebody suspended it, which cut that tail short.
        return snapshot.at if snapshot.up else snapshot.at - snapshot.pricing.tail

    def _snapshot(self, window: Window) -> WarehouseSnapshot | None:
        """The warehouse now. None if Snowflake does not answer, or this role may not see the warehouse."""
        name = window.warehouse
        if name not in self._snapshots:
            self._snapshots[name] = None if name.startswith(SERVERLESS) else self._account.glance(name)
            if snapshot := self._snapshots[name]:
                self._ledger.observe(window.place, snapshot)
        return self._snapshots[name]


def _spent_budget(decision: Decision, account: AccountContext) -> BudgetStatus | None:
    """The budget that leaves the decision's window no time, unless only live holds are in the way."""
    if decision.by_holds or not account.mode.caps:
        return None
    if decision.answer in ("spent", "held"):
        return decision.bound
    now = account.clock.now()
    if decision.lease_bound and decision.window.held_until(now) < now + SHORTEST:
        return decision.lease_bound
    return None


def _may_be_stopped_by(window: Window, spent: BudgetStatus) -> bool:
    """Work that has a set-aside or a grant is not stopped because other work has run out."""
    budget, its = spent.budget, spent.chosen_for(window.task_key).own_grant
    if its.left and its != spent.own_grant:
        return False
    totals, same_parts = (
        window.task_key.totals(window.opened, [budget.zone]),
        budget.narrowed(COMMON, budget.part),
    )
    return budget.total in totals and same_parts.counts(window.task_key.spender) and not window.only_observed


def _cancel(window: Window, account: AccountContext, ledger: Ledger) -> bool:
    """False where this user may not, Snowflake does not answer, or nothing is known of what runs."""
    if window.is_delegated:
        return False
    ledger.announce_end(window, account.clock.now())
    cancels = [partial(account.metadata.cancel, session) for session in window.sessions]
    cancels = cancels or [partial(account.metadata.cancel_query, query_id) for query_id in window.query_ids]
    taken = [_is_taken(account, cancel) for cancel in cancels]
    return bool(taken) and all(taken)


def end_session(account: AccountContext, session: int) -> bool:
    """Where a session may not be aborted, its statements are cancelled and its transactions aborted."""
    if _is_taken(account, partial(account.metadata.abort, session)):
        return True
    is_cancelled = _is_taken(account, partial(account.metadata.cancel, session))
    _is_taken(account, partial(account.metadata.abort_transactions, session))
    return is_cancelled


def _is_taken(account: AccountContext, request: Callable[[], bool]) -> bool:
    with suppress(DeadlineMissed):
        return account.ask(request)
    return False
