"""Serverless compute as the ledger sees it: a warehouse that is always up, and so has no minimum and no tail."""

from __future__ import annotations

from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.executions.inside.plan import Serverless


class ServerlessAccount(AccountContext):
    """Priced as Gen1. Snowflake's own price is said to be 0.9 of that, which is unconfirmed."""

    def __init__(self, account: AccountContext, serverless: Serverless) -> None:
        same = account.policy, account.mode, account.metadata, account.clock, account.conn_id
        super().__init__(*same, reread_policy=account.reread_policy)
        self.needs, self._serverless = account.needs, serverless
        self._cycle = serverless.planned_at // 86400 * 86400
        """One a day, so that the ledger can forget the old ones."""

    def _recent(self, warehouse: str, seconds: float) -> WarehouseSnapshot | None:
        if warehouse != self._serverless.name:
            return super()._recent(warehouse, seconds)
        size, width = self._serverless.size, self._serverless.width
        pricing = Pricing(size, 0, width, width)
        return WarehouseSnapshot(
            self.clock.now(), pricing, up=True, clusters=width, resumed_on=self._cycle, size=size
        )
