"""The gate in a container. It is the worker's own, on a prepaid window in place of the ledger."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.clock import Clock
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.session import Rules, Session
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.snowflake.metadata import MetadataSession
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.container.messages import ContainerOutcome, ContainerReservation
from airflow_dex.executions.container.prepaid_ledger import PrepaidLedger
from airflow_dex.guard import Name, Verdict, display

_ON_WORKER = "Run it in LOCAL, VIRTUALENV or WATCHER mode"


class ContainerGate:
    def __init__(
        self, given: ContainerReservation, connect: Callable[[], Any], clock: Clock | None = None
    ) -> None:
        """`connect` opens the gate's own session."""
        self._given, self.window = given, next(iter(given.reservation.windows), None)
        ledger: Any = PrepaidLedger(self.window)
        self._ledger: PrepaidLedger = ledger
        self.gate = Gate(
            self.window.task_key if self.window else TaskKey(), lambda: ledger, None, clock=clock
        )
        self.gate.usage.watch.done, self.gate.usage.settled_credits = given.used.seconds, given.used.credits
        policy = Policy.model_validate(given.reservation.policy)
        self._account = self.gate.accounts[()] = AccountContext(
            policy, MetadataSession(connect), self.gate.clock
        )

    def login(
        self,
        warehouse: str | None,
        parameters: Mapping[str, Any],
        builds: list[Name],
        budgeted_node: Callable[[], str | None],
    ) -> Session:
        """The project may read what it `builds`. `budgeted_node` names the running node, if that has meta.dex."""
        given, window = self._given, self.window
        if window and self._account.name != window.account:
            problem = f"The container logs in to {self._account.name}, but its window is in {window.account}."
            self._object(DexRefusal("credentials", f"{problem} Give it the connection's account."))
        sources = (*given.sources, *builds) if given.sources else ()
        rules = Rules(
            self._account,
            "write",
            given.reservation.limit,
            sources,
            ignore_estimate=True,
            also_check=partial(self._must_fit, budgeted_node),
        )
        return self.gate.login(rules, warehouse or (window.warehouse if window else None), parameters)

    def _must_fit(self, budgeted_node: Callable[[], str | None], session: Session, verdict: Verdict) -> None:
        """Refuses what would need a reservation of its own, which only the worker can make."""
        if any(change.resumes or change.settings for change in verdict.warehouse_changes):
            raise DexRefusal(
                "not_gated", f"In a container, dbt cannot resume or alter a warehouse. {_ON_WORKER}."
            )
        used = (name or session.warehouse for name in verdict.warehouses if verdict.cost)
        if self.window and (other := next((name for name in used if name != self.window.warehouse), None)):
            raise DexRefusal(
                "warehouse_not_listed",
                f"A container has one window, here on {display(self.window.warehouse)}, so it cannot use "
                f"{display(other)}. {_ON_WORKER}, or in a task of its own whose profile names that warehouse.",
            )
        if (node := budgeted_node()) not in (None, self._given.node):
            raise DexRefusal(
                "not_gated",
                f"{node} has meta.dex, which a container keeps only for the node that Cosmos made the task for. "
                f"{_ON_WORKER}, or in a task of its own.",
            )

    def finish(self) -> ContainerOutcome | None:
        """None if a statement may still be running."""
        gate, ledger = self.gate, self._ledger
        gate.stop()
        gate.close()
        if ledger.left_running:
            return None
        return ContainerOutcome(
            reservation_id=self._given.reservation.id,
            parts=ledger.settlements,
            snapshots=list(ledger.cycles.values()),
            refusals=list(ledger.refusals.values()),
            query_ids=gate.usage.query_ids,
            incomplete=gate.usage.incomplete,
        )

    def _object(self, refusal: DexRefusal) -> None:
        try:
            self.gate.mode.object(self._account.policy, self.gate.usage, refusal)
        except DexRefusal:
            raise self.gate.refuse(refusal) from None
