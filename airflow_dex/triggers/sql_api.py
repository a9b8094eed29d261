"""Follows a SQL API request while its reservation stands."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

if TYPE_CHECKING:
    from airflow_dex.sql_api.follower import Follower


class DexSqlApiTrigger(BaseTrigger):
    """Cancels the request at its deadline or on a kill, and settles it. A restart only interrupts the polling."""

    def __init__(self, ticket: str) -> None:
        super().__init__()
        self.ticket = ticket
        self._follower: Follower | None = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{type(self).__module__}.{type(self).__name__}", {"ticket": self.ticket}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        follower = self._follower = await asyncio.to_thread(self.follow)
        while not (ending := await asyncio.to_thread(follower.poll)):
            await asyncio.sleep(follower.pause())
        await asyncio.to_thread(follower.settle, ending)
        await self.cleanup()
        yield TriggerEvent({"ticket": self.ticket, "ending": ending.model_dump_json()})

    async def on_kill(self) -> None:
        follower = self._follower = self._follower or await asyncio.to_thread(self.follow)
        await asyncio.to_thread(lambda: follower.settle(follower.stop()))
        await self.cleanup()

    async def cleanup(self) -> None:
        if self._follower:
            await asyncio.to_thread(self._follower.gate.close)

    def follow(self) -> Follower:
        """Runs in a thread: even its imports would hold up the event loop."""
        from airflow_dex.sql_api.rejoining import follower_of

        return follower_of(self.ticket)
