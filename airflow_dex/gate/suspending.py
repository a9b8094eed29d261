"""Suspends a warehouse that nobody uses, and credits the rest of its tail to those who paid for it."""

from __future__ import annotations

import logging
from typing import Literal

from snowflake.connector.errors import ProgrammingError

from airflow_dex.billing.warehouse import COUNT_LAG
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.gate import Gate
from airflow_dex.gate.link import Link
from airflow_dex.gate.tending import Tending, alter, tending
from airflow_dex.ledger.queue import Waiter
from airflow_dex.policy.shared import shared_budgets

log = logging.getLogger(__name__)

Outcome = Literal["suspended", "already_suspended", "work_to_come", "held", "busy", "not_allowed"]

_NOT_RUNNING = 90064
_POLL = 1.0


def suspend(gate: Gate, link: Link, warehouse: str) -> Outcome:
    gate.desk.deliver_kept()
    gate.desk.ledger().observe(f"{link.account.name}/{warehouse}", link.sight(warehouse, fresher_than=1))
    while True:
        with tending(gate, link, warehouse) as locked:
            outcome = _why_not(locked) or _suspend(locked)
            counted_until = locked.book.timeline(locked.place).busy_until + COUNT_LAG
        # SHOW may still be counting a gated statement that has ended.
        if outcome != "busy" or gate.clock.now() > counted_until or gate.stopping:
            break
        gate.clock.sleep(_POLL)
    log.info("dex: %s: %s", warehouse, outcome.replace("_", " "))
    if outcome == "suspended":
        gate.tab.suspended.append(warehouse)
    return outcome


def _why_not(locked: Tending) -> Outcome | None:
    book, gate = locked.book, locked.gate
    budgets = tuple(shared_budgets(locked.link.policy, gate.work, book.now))
    waiting = book.queue.ahead(Waiter(gate.new_id(), book.now), budgets)
    if waiting or any(window.place == locked.place for window in book.windows.values()):
        return "held"
    sighting = locked.look("warehouse_changed")
    return "already_suspended" if not sighting.up else "busy" if sighting.busy else None


def _suspend(locked: Tending) -> Outcome:
    try:
        alter(locked.link, locked.warehouse, "suspend", "OPERATE")
    except DexRefusal as refusal:
        log.warning("The warehouse is left to suspend by itself. %s", refusal.message)
        locked.gate.tab.advice.add(refusal.message)
        return "not_allowed"
    except ProgrammingError as error:
        if error.errno != _NOT_RUNNING:
            raise
    locked.look("suspended")
    return "suspended"
