"""One Snowflake connection, as the gate sees it."""

from __future__ import annotations

from functools import cache

from airflow_dex.billing.spans import Span, within
from airflow_dex.billing.warehouse import Sighting
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.clock import Clock
from airflow_dex.guard import WarehouseChange, display, quote
from airflow_dex.policy.model import Policy
from airflow_dex.snowflake import warehouses
from airflow_dex.snowflake.control import Account, Control, Row

_PROMPT = 1.0

_WORTH_ASKING = 3.0
"""A statement that is answered sooner is charged until its answer, which spares a request."""


class Link:
    def __init__(self, policy: Policy, control: Control, clock: Clock, conn_id: str = "") -> None:
        self.policy, self.control, self._clock, self.conn_id = policy, control, clock, conn_id
        self._seen: dict[str, tuple[Row, Sighting]] = {}
        self._account: Account | None = None
        # Before Python 3.12, a cached_property has one lock for all instances, which a request must not hold.
        self._inherited_timeout = cache(control.inherited_timeout)

    @property
    def account(self) -> Account:
        if self._account is None:
            self.control.open()
            answers: list[Account] = []

            def read() -> float:
                answers.append(self.control.account())
                return answers[-1].time

            self._clock.sync(read)
            self._account = answers[-1]
        return self._account

    @property
    def inherited_timeout(self) -> int | None:
        return self._inherited_timeout()

    def sight(self, warehouse: str, *, fresher_than: float = 0.0) -> Sighting:
        """The warehouse now, or as it was seen within the last `fresher_than` seconds."""
        region, clock = self.account.region, self._clock
        if warehouse in self._seen and clock.now() - self._seen[warehouse][1].at < fresher_than:
            return self._seen[warehouse][1]
        self.control.open()
        for _ in range(2):  # An answer that came late says little of when it was true.
            asked, row, answered = clock.now(), self.control.warehouse(warehouse), clock.now()
            if answered - asked <= _PROMPT + 4 * clock.error:
                break
        if row is None:
            raise self.not_found(warehouse)
        sighting = warehouses.sighting(row, asked, answered, region, self.policy.snowflake.rates)
        self._seen[warehouse] = row, sighting
        return sighting

    def not_found(self, warehouse: str) -> DexRefusal:
        return DexRefusal(
            "warehouse_not_found",
            f"Warehouse {display(warehouse)} does not exist, or this role cannot see it. Correct its name "
            f"in {self.policy.source}, or run: GRANT USAGE ON WAREHOUSE {quote(warehouse)} TO ROLE <role>;",
        )

    def true_span(self, query_id: str, seen: Span) -> Span:
        """When a statement ran. `seen` is from its sending to its answer, which a frozen worker gets late."""
        state = self.control.query(query_id) if query_id and seen[1] - seen[0] > _WORTH_ASKING else None
        return within(state.span, seen) if state and state.span else seen

    def resumes_by_itself(self, warehouse: str) -> bool:
        self.sight(warehouse, fresher_than=1)
        return str(self._seen[warehouse][0].get("auto_resume")).lower() == "true"

    def foresee(self, warehouse: str, changes: list[WarehouseChange]) -> list[Sighting]:
        """The warehouse as it will be after each of these changes in turn."""
        at = self.sight(warehouse, fresher_than=1).at
        row, future = self._seen[warehouse][0], []
        for change in changes:
            row = warehouses.altered(row, change)
            future.append(warehouses.sighting(row, at, at, self.account.region, self.policy.snowflake.rates))
        return future
