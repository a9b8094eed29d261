"""Watches the ledger for a deferred DexBudgetSensor."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.headroom import Need

WORKER_LOOKS_EVERY = 300
"""Seconds between checks on a worker, if the triggerer cannot read the policy file."""


class DexBudgetTrigger(BaseTrigger):
    """Fires when the sensor should check again. It changes nothing, so it is safe to restart.

    :param need: The fields of a ``Need``: which budgets must have how much left.
    :param poke_interval: Seconds between two reads of the ledger.
    :param until: When to fire at the latest, in epoch seconds.
    """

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
