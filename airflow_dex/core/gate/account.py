"""One Airflow connection's account, as the gate sees it: its policy, its clock and its warehouses."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from airflow_dex.core.billing.budgets import Budget, TaskKey
from airflow_dex.core.billing.spans import Span, within
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.gate.clock import Clock
from airflow_dex.core.ledger.records import Needed
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.core.snowflake import warehouses
from airflow_dex.core.snowflake.metadata import Account, MetadataSession, Row
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import WarehouseChange, display, has_pattern, quote

log = logging.getLogger(__name__)

_PROMPT = 1.0

_WORTH_ASKING = 3.0
"""A statement that is answered sooner is charged until its answer, which spares a request."""


class AccountContext:
    def __init__(self, policy: Policy, metadata: MetadataSession, clock: Clock, conn_id: str = "") -> None:
        self.policy, self.metadata, self._clock, self.conn_id = policy, metadata, clock, conn_id
        self._seen: dict[str, tuple[Row, WarehouseSnapshot]] = {}
        self._account: Account | None = None
        self._parameters: dict[str, str] | None = None
        self._identifying, self._inheriting = clock.new_lock(), clock.new_lock()
        self._reading_ahead: threading.Thread | None = None
        self.logs_in_freely = False
        """Two logins at once ask nobody anything, and two failures lock nobody out."""
        self.reread_policy: Callable[[], Policy] | None = None
        """Gives the policy as it is now, so that a changed limit reaches a running task."""
        self._limits: tuple[float, Policy] | None = None
        self._created = clock.elapsed()
        self.roles: dict[str, None] = {}
        """Those that the task's sessions have had. A warehouse may be visible to only one of them."""
        self._seen_by: dict[str, MetadataSession] = {}
        self.needs: set[Needed] = set()
        """What the task has needed of its policy."""

    @property
    def name(self) -> str:
        return self.identify().name

    def identify(self) -> Account:
        """The first call logs in, and sets the clock to Snowflake's."""
        with self._identifying:
            if self._account is None:
                self.metadata.open()
                answers: list[Account] = []

                def read() -> float:
                    answers.append(self.metadata.account())
                    return answers[-1].time

                self._clock.sync(read)
                self._account = answers[-1]
            return self._account

    def read_ahead(self) -> bool:
        """Begins to read what every task needs, while its own session logs in. False if that is not to be done."""
        if self._parameters is not None or not self.logs_in_freely:
            return False

        def read() -> None:
            with suppress(Exception):  # Whoever needs it asks again, and gets the error.
                self._inherited()
                self.identify()

        if not self._reading_ahead:
            (thread := threading.Thread(target=read, name="dex-read-ahead", daemon=True)).start()
            self._reading_ahead = thread
        return True

    def close(self) -> None:
        if self._reading_ahead:
            self._reading_ahead.join()
        self.metadata.close()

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
        return int(self._inherited().get("STATEMENT_TIMEOUT_IN_SECONDS", 0)) or None

    @property
    def inherited_tag(self) -> str:
        return self._inherited().get("QUERY_TAG") or ""

    def _inherited(self) -> dict[str, str]:
        with self._inheriting:
            if self._parameters is None:
                self._parameters = self.metadata.inherited_parameters()
            return self._parameters

    def snapshot(self, warehouse: str, *, fresher_than: float = 0.0) -> WarehouseSnapshot:
        """The warehouse now, or as it was seen within the last `fresher_than` seconds."""
        region, clock = self.identify().region, self._clock
        if warehouse in self._seen and clock.now() - self._seen[warehouse][1].at < fresher_than:
            return self._seen[warehouse][1]
        self.metadata.open()
        for _ in range(2):  # An answer that came late says little of when it was true.
            asked, row, answered = clock.now(), self._row(warehouse), clock.now()
            if answered - asked <= _PROMPT + 4 * clock.error:
                break
        if row is None:
            raise self.not_found(warehouse)
        snapshot = warehouses.snapshot(row, asked, answered, region, self.policy.snowflake.rates)
        self._seen[warehouse] = row, snapshot
        return snapshot

    def _row(self, warehouse: str) -> Row | None:
        first = self._seen_by.get(warehouse, self.metadata)
        if row := first.warehouse(warehouse):
            return row
        for role in reversed(list(self.roles)):
            try:
                if (other := self.metadata.as_role(role)) is not first and (
                    row := other.warehouse(warehouse)
                ):
                    self._seen_by[warehouse] = other
                    return row
            except Exception as error:
                log.info("Cannot look for %s as role %s: %s", warehouse, role, error)
        return None

    def listed_warehouses(self) -> list[str]:
        """By name, with those that the policy's patterns match."""
        listed = self.policy.snowflake
        rows = self.metadata.rows("show warehouses") if has_pattern(listed.warehouses) else []
        return listed.named_warehouses(row["name"] for row in rows)

    def not_found(self, warehouse: str) -> DexRefusal:
        return DexRefusal(
            "warehouse_not_found",
            f"Warehouse {display(warehouse)} does not exist, or this role cannot see it. Correct its name "
            f"in {self.policy.source}, or run: GRANT USAGE ON WAREHOUSE {quote(warehouse)} TO ROLE <role>;",
        )

    def as_recorded(self, query_id: str, seen: Span, *, was_stopped: bool) -> tuple[Span, float | None]:
        """When a statement ran, and for how long it queued.

        `seen` is from its sending to its answer, which a frozen worker gets late.
        """
        is_worth_asking = was_stopped or seen[1] - seen[0] > _WORTH_ASKING
        state = self.metadata.query(query_id) if query_id and is_worth_asking else None
        return within(state.span, seen) if state and state.span else seen, state.queued if state else None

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
