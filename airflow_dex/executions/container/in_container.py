"""The gate in a container: the same class as on the worker, with the worker's windows in place of the ledger."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from airflow_dex.core.clock import Clock
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.session import Rules, Session
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.snowflake.metadata import MetadataSession
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.container.messages import ContainerOutcome, ContainerReservation
from airflow_dex.executions.container.reserved_ledger import ReservedLedger
from airflow_dex.guard import Verdict, display, parse_name


class ContainerGate:
    def __init__(
        self,
        given: ContainerReservation,
        metadata: Callable[[Gate, str | None], MetadataSession],
        clock: Clock | None = None,
    ) -> None:
        """Build the gate. `metadata` opens the gate's own session on a warehouse."""
        self._given, self._windows = given, given.reservation.windows
        self.warehouse = self._windows[0].warehouse if self._windows else None
        self._ledger = ReservedLedger(self._windows)
        ledger: Any = self._ledger  # Not a Ledger, but it has the methods that a gate calls.
        self.gate = Gate(given.task_key, lambda: ledger, None, clock=clock)
        self.gate.holder.add_used(given.used)
        self.gate.set_more_time(given.more_time)
        policy = Policy.model_validate(given.reservation.policy)
        self._account = self.gate.add_account((), policy, metadata(self.gate, self.warehouse))

    def rules(self) -> Rules:
        if self._windows and (reserved_in := self._windows[0].account) != self._account.name:
            problem = f"The container logs in to {self._account.name}, but its window is in {reserved_in}."
            refusal = DexRefusal("credentials", f"{problem} Give it the connection's account.")
            self._account.mode.refuse_or_warn(refusal)
        limit = self._given.reservation.limit
        sources = tuple(parse_name(entry, patterns=True) for entry in self._given.sources)
        return Rules(self._account, "write", limit, sources, ignore_estimate=True, also_check=self._must_fit)

    def _must_fit(self, session: Session, verdict: Verdict) -> None:
        """Refuse a statement that needs a new reservation, which only the worker can make."""
        if any(change.resumes or change.settings for change in verdict.warehouse_changes):
            raise DexRefusal(
                "not_gated",
                "In a container, dbt cannot resume or alter a warehouse. Run it in LOCAL, VIRTUALENV or WATCHER mode.",
            )
        used = {name or session.warehouse for name in verdict.warehouses if verdict.cost}
        reserved = [window.warehouse for window in self._windows]
        if reserved and (other := next(filter(None, used.difference(reserved)), None)):
            raise DexRefusal(
                "warehouse_not_listed",
                f"The container has reserved {', '.join(map(display, reserved))}, so it cannot use {display(other)}. "
                "Add that to container_warehouses, on the profile mapping or DexProfileConfig.",
            )

    def finish(self) -> ContainerOutcome | None:
        """Close the gate and return the outcome. None if a statement may still be running."""
        gate, ledger = self.gate, self._ledger
        gate.stop()
        gate.close()
        if ledger.left_running:
            return None
        snapshots = [(warehouse, snapshot) for (warehouse, _), snapshot in ledger.cycles.items()]
        return ContainerOutcome(
            reservation_id=self._given.reservation.id,
            parts=ledger.settlements,
            snapshots=sorted([*snapshots, *ledger.resuming], key=lambda pair: pair[1].at),
            refusals=list(ledger.refusals.values()),
            query_ids=[query_id for holder in gate.holders for query_id in holder.query_ids],
            incomplete={kind for holder in gate.holders for kind in holder.incomplete},
            needs=self._account.needs,
        )
