"""Follows a SQL API request while its reservation stands."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.triggers.base import BaseTrigger, TriggerEvent

if TYPE_CHECKING:
    from airflow_dex.sql_api.follower import Follower

T = TypeVar("T")

_THREADS = ThreadPoolExecutor(32, "dex-trigger")
"""A cancel must not queue behind other triggers' work in the event loop's few threads."""


async def _in_thread(call: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, contextvars.copy_context().run, call)


class DexSqlApiTrigger(BaseTrigger):
    """Cancels the request at its deadline or on a kill, and settles it. A restart only interrupts the polling."""

    def __init__(self, ticket: str) -> None:
        super().__init__()
        self.ticket = ticket
        self._follower: Follower | None = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{type(self).__module__}.{type(self).__name__}", {"ticket": self.ticket}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        follower = self._follower = await _in_thread(self.follow)
        while not (ending := await _in_thread(follower.poll)):
            await asyncio.sleep(follower.pause())
        await _in_thread(lambda: follower.settle(ending))
        await self.cleanup()
        yield TriggerEvent({"ticket": self.ticket, "ending": ending.model_dump_json()})

    async def on_kill(self) -> None:
        follower = self._follower = await _in_thread(lambda: self._follower or self.follow())
        await _in_thread(lambda: follower.settle(follower.stop()))
        await self.cleanup()

    async def cleanup(self) -> None:
        if self._follower:
            await _in_thread(self._follower.gate.close)

    def follow(self) -> Follower:
        """Runs in a thread: even its imports would hold up the event loop."""
        from airflow_dex.sql_api.rejoining import follower_of

        return follower_of(self.ticket)
