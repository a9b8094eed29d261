"""Runs one of common.sql's triggers with a gated hook, on the budget of the task that deferred to it."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_dex.integration.requests.trigger import despite_cancels, in_thread

REFUSAL = "dex_refusal"
"""The key, in the trigger's event, of the arguments of the refusal that ended it."""


class DexSqlTrigger(BaseTrigger):
    """The trigger to which gate_all defers `SqlSensor` and `GenericTransfer`.

    :param classpath: The stock trigger's class path.
    :param arguments: The stock trigger's arguments.
    :param task: The policy, the task's key and the try's id, as JSON.
    """

    def __init__(self, classpath: str, arguments: dict[str, Any], task: str) -> None:
        super().__init__()
        self._kept: dict[str, Any] = {"classpath": classpath, "arguments": arguments, "task": task}

    @classmethod
    def around(cls, stock: BaseTrigger, *task: Any) -> DexSqlTrigger:
        return cls(*stock.serialize(), json.dumps(task))

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", self._kept

    async def run(self) -> AsyncIterator[TriggerEvent]:
        stock, context = await in_thread(partial(_gated, **self._kept))
        try:
            event = await anext(stock.run())
        finally:
            await despite_cancels(in_thread(partial(_end, context)))
        if (refusal := context.gate.holder.refusal) and event.payload.get("status") == "failure":
            event.payload[REFUSAL] = list(refusal.args)
        yield event


def _gated(classpath: str, arguments: dict[str, Any], task: str) -> tuple[Any, Any]:
    """Build the stock trigger with a gated hook. Call in a thread: even the imports would block the event loop."""
    from airflow_dex.core.billing.budgets import TaskKey
    from airflow_dex.core.policy.model import Policy
    from airflow_dex.integration.hook_gate import HookGate
    from airflow_dex.integration.task.gate_context import GateContext
    from airflow_dex.integration.task.live_policy import LivePolicy
    from airflow_dex.integration.task.options import WRITE

    keys, task_key, try_id = json.loads(task)
    policy, stock = Policy.model_validate(keys), resolve_name(classpath)(**arguments)
    live = LivePolicy(Path(policy.source))
    context = GateContext(
        TaskKey(**task_key), live, policy.labels, try_id=try_id, resumed=True, policy=policy
    )
    hook = stock.get_hook()
    hook.get_conn = partial(
        HookGate(hook, WRITE, lambda: context, keeps_warehouse=True).get_conn, hook.get_conn
    )
    stock.get_hook = lambda: hook
    return stock, context


def _end(context: Any) -> None:
    """Close the gate, and first stop any query that a cancelled trigger left running in its thread."""
    if context.gate.is_running:
        context.gate.stop()
    context.close()
