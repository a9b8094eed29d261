"""Stands in for the ledger in a container: it grants windows out of those that the worker has reserved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from airflow_dex.core.billing.admission import SHORTEST, Decision, WindowRequest
from airflow_dex.core.billing.amounts import Spend, show_seconds
from airflow_dex.core.billing.warehouse import MINIMUM, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.ledger.records import Entry, Settlement
from airflow_dex.exceptions import Code, DexRefusal, RefusalArguments


class ReservedLedger:
    """The ledger methods that a gate calls. The object records what the worker needs to settle."""

    def __init__(self, reserved: Sequence[Window]) -> None:
        """Take the reserved windows. There are none if observe mode could not record the task."""
        self._reserved = {window.place: window for window in reserved}
        self._deadlines = {window.place: window.deadline for window in reserved}
        self.settlements: list[Settlement] = []
        self.cycles: dict[tuple[str, float | None], WarehouseSnapshot] = {}
        """The latest snapshot of each cycle, by the warehouse and when it resumed."""
        self.resuming: list[tuple[str, WarehouseSnapshot]] = []
        """The snapshots of a warehouse that was still resuming when its statements had been stopped."""
        self.refusals: dict[Code, RefusalArguments] = {}
        self.left_running = False

    def reserve(self, request: WindowRequest, snapshot: WarehouseSnapshot) -> Decision:
        if not (reserved := self._reserved.get(request.window.place)):
            if not request.enforced:
                return self.renew(request)
            raise DexRefusal(
                "warehouse_not_listed", f"The container has no window on {request.window.warehouse}."
            )
        if (snapshot.resumed_on or 0) > reserved.opened:
            self.cycles[reserved.warehouse, snapshot.resumed_on] = snapshot
        # The reserved window holds one minimum at most. Time that it gives up pays for the others.
        resumes = 1 + sum(warehouse == reserved.warehouse for warehouse, _ in self.cycles)
        given_up = (
            0.0 if resumes == 1 and reserved.may_wake else resumes * max(0.0, MINIMUM - reserved.pricing.tail)
        )
        self._deadlines[reserved.place] = reserved.deadline - given_up
        if request.enforced and reserved.deadline - given_up < request.now + SHORTEST:
            raise _ended(reserved)
        return self.renew(request)

    def renew(self, request: WindowRequest, snapshot: WarehouseSnapshot | None = None) -> Decision:
        deadline = request.now + MINIMUM
        if request.enforced:
            deadline = min(request.window.deadline, self._deadlines[request.window.place])
        window = replace(
            request.window, deadline=deadline, lease_until=deadline, renewed=request.now, budgets=()
        )
        return Decision("granted", window)

    def settle(self, settlement: Settlement, now: float) -> tuple[Spend, list[Any]]:
        self.settlements.append(settlement)
        if (after := settlement.usage.after) and after.resuming:
            self.resuming.append((settlement.window.warehouse, after))
        return Spend(), []

    def let_lapse(self, window: Window, now: float) -> None:
        self.left_running = True

    def record(self, entry: Entry) -> None:
        refusal: Any = (entry.code, *map(entry.detail.get, ("message", "budget", "shortfall")))
        self.refusals.setdefault(refusal[0], refusal)

    def _nothing(self, *_: object, **__: object) -> list[Any]:
        return []

    observe = history = statuses = entries = open_windows = _nothing


def _ended(reserved: Window) -> DexRefusal:
    """The refusal for a window that has run out. It is retryable: a late, unbilled start may have used the time."""
    return DexRefusal(
        "stopped",
        f"The container's window of {show_seconds(reserved.deadline - reserved.opened)} has ended. "
        "It includes the time to start, and a minute for each resume after the first. Retry the task. "
        "If it happens again, start the container sooner, or raise the budget that cut the window short.",
    )
