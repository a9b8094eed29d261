"""Watches the ledger for a deferred DexBudgetSensor."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_dex.exceptions import DexRefusal
from airflow_dex.runtime.headroom import Need

WORKER_LOOKS_EVERY = 300
"""Seconds, where the triggerer has no policy file to read."""


class DexBudgetTrigger(BaseTrigger):
    """Fires when the sensor should look again. It changes nothing, so a restart costs nothing."""

    def __init__(self, need: dict[str, Any], poke_interval: float, until: float) -> None:
        super().__init__()
        self.need, self.poke_interval, self.until = need, poke_interval, until

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"need": self.need, "poke_interval": self.poke_interval, "until": self.until}
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        began, lacking = time.time(), sync_to_async(Need(**self.need).lacking, thread_sensitive=False)
        while (left := self.until - time.time()) > 0:
            await asyncio.sleep(min(self.poke_interval, left))
            try:
                if not await lacking(time.time()):
                    break
            except DexRefusal as refusal:
                self.log.info("The budgets cannot be read here: %s", refusal)
                if not refusal.retryable and time.time() - began >= WORKER_LOOKS_EVERY:
                    break
        yield TriggerEvent({"until": self.until})
