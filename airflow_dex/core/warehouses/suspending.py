"""Suspends a warehouse that nobody uses, and credits the rest of its tail to those who paid for it."""

from __future__ import annotations

import logging
import math
from typing import Literal

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.billing.warehouse import COUNT_LAG
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.warehouses.altering import alter
from airflow_dex.exceptions import DexRefusal

log = logging.getLogger(__name__)

Result = Literal["suspended", "already_suspended", "work_to_come", "held", "busy", "not_allowed"]

_NOT_RUNNING = 90064
_POLL = 1.0


def suspend(gate: Gate, account: AccountContext, warehouse: str) -> Result:
    """Suspend a warehouse unless it is in use.

    The ledger is not locked meanwhile. A task that is admitted just then runs on, and has held a resume.
    """
    gate.deliver_outbox()
    if account.snapshot(warehouse, fresher_than=math.inf).pricing.per_query:
        return "already_suspended"  # An adaptive warehouse costs nothing while it is idle.
    place = f"{account.name}/{warehouse}"
    while True:
        snapshot = gate.look_at(account, warehouse, "warehouse_changed")
        busy_until = gate.ledger().announce_suspend(place, gate.clock.now())
        result: Result = "held" if busy_until is None else "busy" if snapshot.busy else "already_suspended"
        if result == "already_suspended" and snapshot.up:
            result = _suspend(gate, account, warehouse)
        # SHOW may still be counting a gated statement that has ended.
        if result != "busy" or snapshot.at > (busy_until or 0) + COUNT_LAG or gate.stopping:
            break
        gate.clock.sleep(_POLL)
    log.info("dex: %s: %s", warehouse, result.replace("_", " "))
    return result


def _suspend(gate: Gate, account: AccountContext, warehouse: str) -> Result:
    try:
        alter(account, warehouse, "suspend", "OPERATE")
    except DexRefusal as refusal:
        log.warning("The warehouse is left to suspend by itself. %s", refusal.message)
        gate.holder.advise(refusal.message)
        return "not_allowed"
    except ProgrammingError as error:
        if error.errno != _NOT_RUNNING:
            raise
    gate.look_at(account, warehouse, "suspended")
    gate.holder.note_suspend(warehouse)
    return "suspended"
