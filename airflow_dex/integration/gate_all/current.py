"""The gate of the stock task that this process runs. It can refuse without importing Snowflake's provider."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy.labels import Labels
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.gate_all import running
from airflow_dex.integration.task import callbacks, parent, paths
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.options import Options

if TYPE_CHECKING:
    from airflow_dex.integration.task.task_context import TaskContext

WRITE = Options(access="write")


def refuse_or_spare(refusal: DexRefusal, conn_id: str) -> None:
    """For work that cannot be gated. It returns only in observe mode, where the work goes on unrecorded."""
    try:
        gate_context = current_gate_context()
    except ImportError:  # What is gone is a name that a task's context imports.
        ti = running.context()["ti"]
        gate_context = GateContext(TaskKey.of(ti), paths.policy_path_of(ti), Labels.of(ti.task))
    if not gate_context.observes(conn_id):
        with gate_context.refusing(WRITE):
            raise refusal
    gate = gate_context.gate
    gate.usage.incomplete.add("not_recorded")
    with gate_context.sparing(conn_id):
        gate.mode.note(gate.usage, refusal)


def current_gate_context() -> GateContext:
    from airflow_dex.integration.task.task_context import gate_context_of

    context = running.context()
    gate_context = gate_context_of(context["ti"].task, context)
    if parent.address:
        return gate_context.for_child(os.getpid())
    _report_after_callbacks(gate_context)
    return gate_context


def _report_after_callbacks(gate_context: TaskContext) -> None:
    """A failure callback's statement succeeds, but the task has still failed."""
    if not gate_context.gate.accounts:

        def report(context: Any, state: str) -> None:
            if not gate_context.failed:
                gate_context.failed = True
                gate_context.close()
                gate_context.at_rest()

        callbacks.add(gate_context.ti.task, report, ("failed", "up_for_retry"), while_running_them=True)
