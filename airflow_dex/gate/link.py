"""One Snowflake connection, as the gate sees it."""

from __future__ import annotations

from airflow_dex.billing.warehouse import Sighting
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.clock import Clock
from airflow_dex.guard import WarehouseChange, display, quote
from airflow_dex.policy.model import Policy
from airflow_dex.snowflake import warehouses
from airflow_dex.snowflake.control import Account, Control, Row


class Link:
    def __init__(self, policy: Policy, control: Control, clock: Clock, conn_id: str = "") -> None:
        self.policy, self.control, self._clock, self.conn_id = policy, control, clock, conn_id
        self._seen: dict[str, tuple[Row, Sighting]] = {}
        self._account: Account | None = None

    @property
    def account(self) -> Account:
        if self._account is None:
            self.control.open()
            asked = self._clock.elapsed()
            account = self.control.account()
            self._clock.sync(account.time, (asked + self._clock.elapsed()) / 2)
            self._account = account
        return self._account

    def sight(self, warehouse: str, *, fresher_than: float = 0.0) -> Sighting:
        """The warehouse now, or as it was seen within the last `fresher_than` seconds."""
        region = self.account.region
        if warehouse in self._seen and self._clock.now() - self._seen[warehouse][1].at < fresher_than:
            return self._seen[warehouse][1]
        self.control.open()
        asked = self._clock.now()
        if (row := self.control.warehouse(warehouse)) is None:
            raise DexRefusal(
                "warehouse_not_found",
                f"Warehouse {display(warehouse)} does not exist, or this role cannot see it. Correct its name "
                f"in {self.policy.source}, or run: GRANT USAGE ON WAREHOUSE {quote(warehouse)} TO ROLE <role>;",
            )
        sighting = warehouses.sighting(
            row, (asked + self._clock.now()) / 2, region, self.policy.snowflake.rates
        )
        self._seen[warehouse] = row, sighting
        return sighting

    def resumes_by_itself(self, warehouse: str) -> bool:
        self.sight(warehouse, fresher_than=1)
        return str(self._seen[warehouse][0].get("auto_resume")).lower() == "true"

    def foresee(self, warehouse: str, changes: list[WarehouseChange]) -> list[Sighting]:
        """The warehouse as it will be after each of these changes in turn."""
        at = self.sight(warehouse, fresher_than=1).at
        row, future = self._seen[warehouse][0], []
        for change in changes:
            row = warehouses.altered(row, change)
            future.append(warehouses.sighting(row, at, self.account.region, self.policy.snowflake.rates))
        return future
