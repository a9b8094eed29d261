"""Serverless compute as the ledger sees it: a warehouse that is always up, and so has no minimum and no tail."""

from __future__ import annotations

from airflow_dex.billing.warehouse import Sighting, Terms
from airflow_dex.gate.clock import Clock
from airflow_dex.gate.link import Link
from airflow_dex.inside.plan import Serverless


class ServerlessLink(Link):
    """Priced as Gen1. Snowflake's own price is said to be 0.9 of that, which is unconfirmed."""

    def __init__(self, link: Link, clock: Clock, serverless: Serverless, since: float) -> None:
        super().__init__(link.policy, link.control, clock, link.conn_id)
        self._serverless, self._now = serverless, clock.now
        self._cycle = since // 86400 * 86400
        """One a day, so that the ledger can forget the old ones."""

    def sight(self, warehouse: str, *, fresher_than: float = 0.0) -> Sighting:
        if warehouse != self._serverless.name:
            return super().sight(warehouse, fresher_than=fresher_than)
        size, width = self._serverless.size, self._serverless.width
        terms = Terms(size, 0, width)
        return Sighting(self._now(), terms, up=True, clusters=width, resumed_on=self._cycle, size=size)
