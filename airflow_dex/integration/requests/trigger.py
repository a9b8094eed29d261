"""Follows a SQL API request, or work inside Snowflake, while its task is deferred."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_dex.integration.version_compat import HAS_TRIGGER_ON_KILL

if TYPE_CHECKING:
    from airflow_dex.integration.requests.in_triggerer import TriggerContext

T = TypeVar("T")

_POLLING, _TICKING = ThreadPoolExecutor(32, "dex-trigger"), ThreadPoolExecutor(8, "dex-watchdog")
"""Separate thread pools, so that a cancel queues neither behind polls nor behind other triggers' work."""

_MAX_PAUSE = 15.0


async def in_thread(call: Callable[[], T], threads: ThreadPoolExecutor = _POLLING) -> T:
    """Run a blocking call in a thread of asgiref's, as the only kind that can fetch a connection before Airflow 3.3.

    asgiref drops a cancellation's message, by which the triggerer knows to call `on_kill`. Hence the shield.
    """
    return await asyncio.shield(sync_to_async(call, thread_sensitive=False, executor=threads)())


async def despite_cancels(work: Awaitable[T]) -> T:
    """Await `work` to its end. A triggerer may cancel repeatedly, which would leave the request unsettled."""
    task = asyncio.ensure_future(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.shield(task)
    return task.result()


class DexSqlApiTrigger(BaseTrigger):
    """Renews the request's lease, cancels it when it must, and settles it. A restart only interrupts that.

    :param request: The sent request, as JSON.
    """

    def __init__(self, request: str) -> None:
        super().__init__()
        self.request = request
        self._context: TriggerContext | None = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"airflow_dex.triggers.sql_api.{type(self).__name__}", {"request": self.request}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            outcome = await self._follow()
        except asyncio.CancelledError:
            if not HAS_TRIGGER_ON_KILL and await despite_cancels(in_thread(self._was_cleared_or_marked)):
                await self.on_kill()
            raise
        await self.cleanup()
        yield TriggerEvent({"request": self.request, "outcome": outcome})

    async def on_kill(self) -> None:
        await despite_cancels(self._kill())

    async def _kill(self) -> None:
        context = self._context = await in_thread(lambda: self._context or self._take_over())
        await in_thread(context.kill)
        await self.cleanup()

    async def cleanup(self) -> None:
        context, self._context = self._context, None
        if context:
            await in_thread(context.leave)

    async def _follow(self) -> str:
        context = self._context = await in_thread(self._take_over)
        ticking = asyncio.create_task(self._tick(context))
        try:
            while not isinstance(result := await in_thread(context.poll), str):
                await asyncio.sleep(result)
        finally:
            ticking.cancel()
        return result

    def _was_cleared_or_marked(self) -> bool:
        """Whether the task was cleared or marked.

        Before Airflow 3.3, only the task's state distinguishes that from a triggerer that is stopping.
        """
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        try:
            ti: Any = self.task_instance
            [states] = RuntimeTaskInstance.get_task_states(
                dag_id=ti.dag_id, task_ids=[ti.task_id], run_ids=[ti.run_id], map_index=ti.map_index
            ).values() or [{}]
        except Exception as error:
            self.log.warning("The request is left running, since its task's state cannot be read: %r", error)
            return False
        return "deferred" not in states.values()

    async def _tick(self, context: TriggerContext) -> None:
        while True:
            try:
                pause = await in_thread(context.tick, _TICKING)
            except Exception as error:
                self.log.warning("The watchdog will try again: %r", error)
                pause = _MAX_PAUSE
            await asyncio.sleep(min(max(0.1, pause), _MAX_PAUSE))

    def _take_over(self) -> TriggerContext:
        """Resume tracking the request. Call in a thread: even the imports would block the event loop."""
        from airflow_dex.integration.requests.in_triggerer import TriggerContext

        return TriggerContext(self.request)
