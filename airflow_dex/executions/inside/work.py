"""A statement that waits for work inside Snowflake. Each warehouse is charged for the time that it was seen up."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace

from airflow_dex.core.billing.spans import Span
from airflow_dex.core.billing.uptime import Uptime
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.gate.work import Outcome
from airflow_dex.executions.inside.plan import Plan
from airflow_dex.executions.sql_api.request import SqlApiRequest

_LOOK_EVERY = 15.0
_CUT_OFF = re.compile(r"Code: 000(604|630)\b")


@dataclass(eq=False)
class InsideWork(SqlApiRequest):
    """A statement that waits for work inside Snowflake. A cancel starts no more steps, but the current one runs on."""

    plan: Plan = field(kw_only=True)

    def __post_init__(self) -> None:
        reservation = self.reservation
        self._uptimes = {
            name: Uptime(reservation.started, snapshot)
            for name, snapshot in reservation.before.items()
            if name in self.plan.warehouses
        }
        self._changes: list[tuple[str, WarehouseSnapshot]] = []
        self._began = reservation.started

    def poll(self) -> Outcome | None:
        self._look_at_warehouses()
        outcome = super().poll()
        if not (outcome and outcome.ran):
            return outcome
        return replace(outcome, busy=self._busy(outcome.ran[1]), snapshots=tuple(self._changes))

    def pause(self) -> float:
        """Seconds until the next poll: less than any idle tail, so that no cycle can pass unseen."""
        tails = (
            snapshot.pricing.tail / 2 for snapshot in self.reservation.snapshots if snapshot.pricing.tail
        )
        return min(_LOOK_EVERY, super().pause(), *tails)

    def look(self) -> Outcome | None:
        outcome, now = super().look(), self.gate.clock.now()
        if not (outcome and outcome.ran and _CUT_OFF.search(outcome.message)):
            return outcome
        runs_until = outcome.ran[1] + self.plan.bound
        before = {name: uptime.first for name, uptime in self._uptimes.items()}
        if now < runs_until and not self.account.are_proved_idle(before):
            return None
        return replace(outcome, ran=(outcome.ran[0], min(now, runs_until)))

    def _look_at_warehouses(self) -> bool:
        """Take a snapshot of each warehouse. False if any snapshot failed."""
        for name, uptime in self._uptimes.items():
            if not (snapshot := self.account.glance(name)):
                return False
            if uptime.see(snapshot):
                self._changes.append((name, snapshot))
        return True

    def _busy(self, ended: float) -> dict[str, list[Span]]:
        """The busy spans of each warehouse. Without a last snapshot, a warehouse counts as busy throughout."""
        is_seen = self._look_at_warehouses()
        busy = {name: self._busy_on(name, ended, is_seen=is_seen) for name in self._uptimes}
        if serverless := self.plan.serverless:
            seconds = min(math.ceil(ended - self._began), serverless.seconds / serverless.width)
            busy[serverless.name] = [(self._began, self._began + max(0, seconds))]
        return busy

    def _busy_on(self, warehouse: str, ended: float, *, is_seen: bool) -> list[Span]:
        return self._uptimes[warehouse].busy(ended) if is_seen else [(self.reservation.started, ended)]
