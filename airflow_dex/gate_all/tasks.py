"""Steps in as a task starts. The DAG is left alone, so Airflow stores and schedules the same one."""

from __future__ import annotations

from functools import cache, wraps
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from airflow_dex.gate_all import reach, running, switch
from airflow_dex.runtime import ending, kinds


def prepare(dag: Any) -> None:
    if switch.is_on():
        running.patch_on_import()
    if _concerns_us(dag):
        _follow_tasks()


def _concerns_us(dag: Any) -> bool:
    """With gate_all off, a DAG that uses the gate still needs its last task to carry out suspend_when_done."""
    return switch.is_on() or any(map(kinds.is_ours, dag.tasks))


@cache
def _follow_tasks() -> None:
    def patch(runner: ModuleType) -> None:
        render = runner.RuntimeTaskInstance.render_templates

        # Only once its templates are rendered is a mapped task an operator.
        @wraps(render)
        def render_and_begin(ti: Any, context: Any = None, *args: Any, **kwargs: Any) -> Any:
            rendered = render(ti, context, *args, **kwargs)
            if context and not running.has_begun(ti) and _concerns_us(ti.task.dag):
                _begin(context)
            return rendered

        runner.RuntimeTaskInstance.render_templates = render_and_begin

    register_post_import_hook(patch, "airflow.sdk.execution_time.task_runner")


def _begin(context: Any) -> None:
    ti = context["ti"]
    running.begin(context)
    if ending.may_be_wanted(ti):
        ending.follow(ti)
    if not switch.is_on():
        return
    if why := reach.why_not(ti.task):
        running.say_ungated(why)
    elif kinds.is_ours(ti.task):
        return
    elif "cosmos" in kinds.lineage(ti.task):
        from airflow_dex.gate_all import dbt

        dbt.gate(context)
    elif "SnowflakeSqlApiOperator" in kinds.lineage(ti.task):
        from airflow_dex.gate_all import sql_api

        sql_api.gate(context)
