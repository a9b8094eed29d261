"""Whether `[dex] gate_all` is on, and the task that it applies to."""

from __future__ import annotations

from airflow_dex.integration.task import running


def is_on() -> bool:
    """Whether gate_all is on. A value that is not a boolean raises, and so shows as an import error of every DAG."""
    from airflow.providers.common.compat.sdk import conf

    return bool(conf.get("dex", "gate_all", fallback="")) and conf.getboolean("dex", "gate_all")


def gated_task() -> running.RunningTask | None:
    """The task that gate_all applies to. None with gate_all off, or outside a task.

    A stock hook has no budget of its own, so a task that has ended still counts.
    """
    return running.current(or_ended=True) if is_on() else None
