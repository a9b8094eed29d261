"""Whether `[dex] gate_all` is on, and the task that it applies to."""

from __future__ import annotations

from airflow_dex.integration.task import running


def is_on() -> bool:
    """A value that is neither true nor false raises, and so shows as an import error of every DAG."""
    from airflow.providers.common.compat.sdk import conf

    return bool(conf.get("dex", "gate_all", fallback="")) and conf.getboolean("dex", "gate_all")


def gated_task() -> running.RunningTask | None:
    """None with gate_all off, or outside a task. A stock hook has no budget of its own, so it keeps an ended task's."""
    return running.current(or_ended=True) if is_on() else None
