"""One Airflow connection's account, as the gate sees it: its policy, its clock and its warehouses."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from airflow_dex.core.billing.budgets import Budget, TaskKey
from airflow_dex.core.billing.spans import Span, within
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.gate.clock import Clock
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.core.snowflake import warehouses
from airflow_dex.core.snowflake.metadata import Account, MetadataSession, Row
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import WarehouseChange, display, quote

log = logging.getLogger(__name__)

_PROMPT = 1.0

_WORTH_ASKING = 3.0
"""A statement that is answered sooner is charged until its answer, which spares a request."""


class AccountContext:
    def __init__(self, policy: Policy, metadata: MetadataSession, clock: Clock, conn_id: str = "") -> None:
        self.policy, self.metadata, self._clock, self.conn_id = policy, metadata, clock, conn_id
        self._seen: dict[str, tuple[Row, WarehouseSnapshot]] = {}
        self._account: Account | None = None
        # Before Python 3.12, a cached_property has one lock for all instances, which a request must not hold.
        self._inherited_timeout = cache(metadata.inherited_timeout)
        self.reread_policy: Callable[[], Policy] | None = None
        """Gives the policy as it is now, so that a changed limit reaches a running task."""
        self._limits: tuple[float, Policy] | None = None
        self._created = clock.elapsed()

    @property
    def name(self) -> str:
        return self.identify().name

    def identify(self) -> Account:
        """The first call logs in, and sets the clock to Snowflake's."""
        if self._account is None:
            self.metadata.open()
            answers: list[Account] = []

            def read() -> float:
                answers.append(self.metadata.account())
                return answers[-1].time

            self._clock.sync(read)
            self._account = answers[-1]
        return self._account

    def shared_budgets(self, task_key: TaskKey, now: float) -> list[Budget]:
        """The limits that were last read stand while the policy file cannot be read, or has changed its mode."""
        read_at, policy = self._limits or (self._created, self.policy)
        if self.reread_policy and self._clock.elapsed() > read_at + 1:
            try:
                reread = self.reread_policy()
                policy = reread if reread.budget.mode == policy.budget.mode else policy
            except DexRefusal as error:
                log.debug("The limits stay as they were: %s", error)
            self._limits = self._clock.elapsed(), policy
        return shared_budgets(policy, task_key, now)

    @cached_property
    def portable_policy(self) -> dict[str, Any]:
        return self.policy.portable()

    @property
    def inherited_timeout(self) -> int | None:
        return self._inherited_timeout()

    def snapshot(self, warehouse: str, *, fresher_than: float = 0.0) -> WarehouseSnapshot:
        """The warehouse now, or as it was seen within the last `fresher_than` seconds."""
        region, clock = self.identify().region, self._clock
        if warehouse in self._seen and clock.now() - self._seen[warehouse][1].at < fresher_than:
            return self._seen[warehouse][1]
        self.metadata.open()
        for _ in range(2):  # An answer that came late says little of when it was true.
            asked, row, answered = clock.now(), self.metadata.warehouse(warehouse), clock.now()
            if answered - asked <= _PROMPT + 4 * clock.error:
                break
        if row is None:
            raise self.not_found(warehouse)
        snapshot = warehouses.snapshot(row, asked, answered, region, self.policy.snowflake.rates)
        self._seen[warehouse] = row, snapshot
        return snapshot

    def not_found(self, warehouse: str) -> DexRefusal:
        return DexRefusal(
            "warehouse_not_found",
            f"Warehouse {display(warehouse)} does not exist, or this role cannot see it. Correct its name "
            f"in {self.policy.source}, or run: GRANT USAGE ON WAREHOUSE {quote(warehouse)} TO ROLE <role>;",
        )

    def true_span(self, query_id: str, seen: Span) -> Span:
        """When a statement ran. `seen` is from its sending to its answer, which a frozen worker gets late."""
        state = self.metadata.query(query_id) if query_id and seen[1] - seen[0] > _WORTH_ASKING else None
        return within(state.span, seen) if state and state.span else seen

    def resumes_by_itself(self, warehouse: str) -> bool:
        self.snapshot(warehouse, fresher_than=1)
        return str(self._seen[warehouse][0].get("auto_resume")).lower() == "true"

    def foresee(self, warehouse: str, changes: list[WarehouseChange]) -> list[WarehouseSnapshot]:
        """The warehouse as it will be after each of these changes in turn."""
        at = self.snapshot(warehouse, fresher_than=1).at
        row, future = self._seen[warehouse][0], []
        for change in changes:
            row = warehouses.altered(row, change)
            future.append(
                warehouses.snapshot(row, at, at, self.identify().region, self.policy.snowflake.rates)
            )
        return future
