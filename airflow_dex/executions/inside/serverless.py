"""Serverless compute as the ledger sees it: a warehouse that is always up, and so has no minimum and no tail."""

from __future__ import annotations

from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.clock import Clock
from airflow_dex.executions.inside.plan import Serverless


class ServerlessAccount(AccountContext):
    """Priced as Gen1. Snowflake's own price is said to be 0.9 of that, which is unconfirmed."""

    def __init__(self, account: AccountContext, clock: Clock, serverless: Serverless) -> None:
        super().__init__(account.policy, account.metadata, clock, account.conn_id)
        self.reread_policy, self.needs = account.reread_policy, account.needs
        self._serverless, self._now = serverless, clock.now
        self._cycle = serverless.planned_at // 86400 * 86400
        """One a day, so that the ledger can forget the old ones."""

    def snapshot(self, warehouse: str, *, fresher_than: float = 0.0) -> WarehouseSnapshot:
        if warehouse != self._serverless.name:
            return super().snapshot(warehouse, fresher_than=fresher_than)
        size, width = self._serverless.size, self._serverless.width
        pricing = Pricing(size, 0, width, width)
        return WarehouseSnapshot(
            self._now(), pricing, up=True, clusters=width, resumed_on=self._cycle, size=size
        )
