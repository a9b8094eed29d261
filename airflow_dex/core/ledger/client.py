"""The ledger as one task reaches it. A container imports this file too, and has no SQLAlchemy."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from airflow_dex.core.billing.admission import Decision, WindowRequest
from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import BudgetStatus
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.billing.windows import Window, WindowUsage
from airflow_dex.core.clock import Clock
from airflow_dex.core.ledger.records import Settlement
from airflow_dex.exceptions import DexRefusal

if TYPE_CHECKING:
    from airflow_dex.core.ledger.ledger import Ledger
    from airflow_dex.core.ledger.outbox import Outbox

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LedgerClient:
    """The ledger, with this host's outbox for the settlements that it cannot take."""

    get: Callable[[], Ledger]
    outbox: Outbox | None
    clock: Clock

    def reserve(self, request: WindowRequest, snapshot: WarehouseSnapshot) -> Decision:
        """Ask for a window. Like `settle`, try twice if need be, since one broken connection is no outage."""
        window, decision, has_failed = request.window, None, True
        if self.outbox:
            self.outbox.make_room(window.id)
        try:
            with suppress(DexRefusal):
                decision, has_failed = self.get().reserve(request, snapshot), False
            decision = decision or self.get().reserve(request, snapshot)
            return decision
        finally:
            is_open = decision and (decision.answer == "granted" or not request.enforced)
            if self.outbox and has_failed and not is_open:
                # The window may have been opened all the same. Left alone, it would expire and be charged.
                self.outbox.keep(Settlement(window, WindowUsage(), "refused", "ledger_unreachable"))
            elif not is_open:
                self.release(window)

    def settle(self, settlement: Settlement) -> tuple[Spend, list[BudgetStatus]] | None:
        """Settle a window. Return the charge and where the budgets stand, or None if it waits in the outbox."""
        with suppress(DexRefusal):
            return self.get().settle(settlement, self.clock.now())
        try:
            return self.get().settle(settlement, self.clock.now())
        except DexRefusal as error:
            log.warning("%s The charge is kept on this host, for the next task to deliver.", error)
            if self.outbox:
                self.outbox.keep(settlement)
            return None

    def release(self, window: Window) -> None:
        if self.outbox:
            self.outbox.release(window.id)

    def deliver_outbox(self) -> None:
        """Settle what earlier tasks on this host could not."""
        if self.outbox:
            self.outbox.deliver(self.get(), self.clock.now())
