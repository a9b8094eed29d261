"""Steps in as a task starts. The DAG is left alone, so Airflow stores and schedules the same one."""

from __future__ import annotations

import sys
from functools import cache, partial, wraps
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration import patches
from airflow_dex.integration.gate_all import checking, reach, refusing, running, switch
from airflow_dex.integration.task import children, ending, kinds


def prepare(dag: Any) -> None:
    if switch.is_on():
        running.patch_on_import()
        children.follow_forks()
        checking.check_at_each_credential()
    if _concerns_us(dag):
        _follow_tasks()


def _concerns_us(dag: Any) -> bool:
    """With gate_all off, a DAG that uses the gate still needs its last task to carry out suspend_when_done."""
    return switch.is_on() or _has_our_hook() or any(map(kinds.is_ours, dag.tasks))


def _has_our_hook() -> bool:
    return "airflow_dex.integration.hook" in sys.modules


@cache
def _follow_tasks() -> None:
    def patch(runner: ModuleType) -> None:
        if patches.missing("task start"):
            _listen()
            return
        render = runner.RuntimeTaskInstance.render_templates

        # Only once its templates are rendered is a mapped task an operator.
        @wraps(render)
        def render_and_begin(ti: Any, context: Any = None, *args: Any, **kwargs: Any) -> Any:
            rendered = render(ti, context, *args, **kwargs)
            if context:
                _begin(context)
            return rendered

        runner.RuntimeTaskInstance.render_templates = render_and_begin

    if _exists(patches.RUNNER):
        register_post_import_hook(patch, patches.RUNNER)
    else:
        _listen()


def _exists(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False


def _listen() -> None:
    """With Airflow's runner out of reach, a listener still finds the tasks that have to be refused."""
    from airflow.providers.common.compat.sdk import get_current_context, get_listener_manager, hookimpl

    class Listener:
        @hookimpl(tryfirst=True)
        def on_task_instance_running(self, task_instance: Any) -> None:
            try:
                _begin(get_current_context())
            except Exception as error:  # Airflow would only log it, and run the task.
                task_instance.task.pre_execute = partial(_raise, error)

    get_listener_manager().add_listener(Listener())


def _raise(error: Exception, context: Any) -> None:
    raise error


def _gate_context(context: Any) -> Any:
    from airflow_dex.integration.task.task_context import gate_context_of  # Most tasks never need the gate.

    return gate_context_of(context["ti"].task, context)


def _begin(context: Any) -> None:
    ti = context["ti"]
    if running.has_begun(ti) or not _concerns_us(ti.task.dag):
        return
    running.begin(context)
    if _has_our_hook():
        children.announce(context)
    if ending.may_be_wanted(ti):
        ending.follow(ti, _gate_context)
    if not switch.is_on():
        return
    if "cosmos" in kinds.lineage(ti.task) and not (kinds.is_ours(ti.task) or checking.can_gate_dbt(ti.task)):
        return
    if why := reach.why_not(ti.task):
        running.say_ungated(why)
        try:
            refusing.refuse_if_wanted(why, kinds.argument(ti.task, "snowflake_conn_id"))
        except DexRefusal as refusal:  # Raised now, it would be taken for a template's error.
            ti.task.pre_execute = partial(_raise, refusal)
    elif kinds.is_ours(ti.task):
        return
    elif "cosmos" in kinds.lineage(ti.task):
        from airflow_dex.integration.gate_all import dbt

        dbt.gate(context)
    elif "SnowflakeSqlApiOperator" in kinds.lineage(ti.task):
        from airflow_dex.integration.gate_all import sql_api

        sql_api.gate(context)
