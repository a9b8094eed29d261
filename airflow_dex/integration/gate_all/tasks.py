"""Follows a task from its start to its end. The DAG is left alone, so Airflow stores and schedules the same one."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial, wraps
from types import ModuleType
from typing import Any

from airflow.providers.common.compat.sdk import AirflowFailException, AirflowSkipException, TaskDeferred
from airflow.sdk import BaseOperator
from wrapt import register_post_import_hook

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration import patches
from airflow_dex.integration.gate_all import candidates, deferrals, hooks, processes, reach, refusals, switch
from airflow_dex.integration.task import children, ending, kinds, running
from airflow_dex.integration.task.options import RESUME
from airflow_dex.integration.version_compat import reschedule_error
from airflow_dex.integration.wrap import wrap

_OUR_HOOK = "airflow_dex.integration.hook"


def prepare(dag: Any) -> None:
    # Any task can ask for an approval, through a hook that its DAG shows no sign of.
    setattr(BaseOperator, RESUME, _resume)
    setattr(BaseOperator, deferrals.RESUME, deferrals.resume)
    if switch.is_on():
        hooks.patch_on_import()
        children.follow_forks()
        refusals.check_at_each_credential()
    if _needs_following(dag):
        _follow_tasks()


def before_execution(context: Any) -> None:
    """Take the last step before a task's own code and its `pre_execute`. Some operators call this again later."""
    if "ti" not in context:
        return
    if patches.missing("task start"):  # The tasks that have to be refused must still be found.
        _begin(context)
    task = running.task_of(context)
    if task.has_begun and not task.has_looked:
        task.has_looked = True
        candidates.wait_if_short(task)


def _resume(task: Any, context: Any, event: dict[str, Any], request: str) -> Any:
    _gate_context(context).act_on_answer(event, request)
    return task.execute(context)


def _needs_following(dag: Any) -> bool:
    """Whether a DAG's tasks must be followed.

    With gate_all off, a DAG that uses the gate still needs its last task to carry out suspend_when_done.
    """
    return switch.is_on() or _OUR_HOOK in sys.modules or any(map(kinds.is_ours, dag.tasks))


@cache
def _follow_tasks() -> None:
    def patch(runner: ModuleType) -> None:
        if patches.missing("task start"):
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
        wrap(runner, "_execute_task", _execute, lambda *_: switch.is_on())

    register_post_import_hook(patch, patches.RUNNER)


def _raise(error: Exception, context: Any) -> None:
    raise error


def _gate_context(context: Any) -> Any:
    from airflow_dex.integration.task.task_context import gate_context_of  # Most tasks never need the gate.

    return gate_context_of(context["ti"].task, context)


def _begin(context: Any) -> None:
    ti, task = context["ti"], running.task_of(context)
    if task.has_begun or not _needs_following(ti.task.dag):
        return
    task.has_begun = True
    task.follow_callbacks(ti.task)
    if _OUR_HOOK in sys.modules:
        children.announce()
    ending.follow_if_wanted(ti, _gate_context, lambda: bool(task.gate_context and task.gate_context.conn_ids))
    if switch.is_on():
        _adopt(context)


def _adopt(context: Any) -> None:
    """Gate a stock task that does not go through the hook, or say why that cannot be done."""
    task = context["ti"].task
    lineage, is_ours = kinds.lineage(task), kinds.is_ours(task)
    if "cosmos" in lineage and not (is_ours or refusals.can_gate_dbt(task)):
        return
    if why := reach.why_not(task, is_starting=True):
        try:
            refusals.report(why, kinds.argument(task, "snowflake_conn_id"))
        except DexRefusal as refusal:  # Raised now, it would be taken for a template's error.
            task.pre_execute = partial(_raise, refusal)
    elif is_ours:
        return
    elif "cosmos" in lineage:
        from airflow_dex.integration.gate_all import dbt

        dbt.gate(context)
    elif "SnowflakeSqlApiOperator" in lineage and refusals.can_gate(
        task.snowflake_conn_id, *refusals.SQL_API
    ):
        from airflow_dex.integration.requests.adoption import adopt_running

        adopt_running(context)


def _execute(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a task's `execute`: follow its children and its deferral, and raise the refusal behind its failure."""
    if not (task := running.current()):
        return stock(*args, **kwargs)
    operator = task.ti.task
    # Cosmos has given dbt our proxy, or may copy the environment into a pod's spec.
    lineage = kinds.lineage(operator)
    skips_children = "cosmos" in lineage and (
        kinds.is_ours(operator) or "AbstractDbtLocalBase" not in lineage
    )
    try:
        with nullcontext() if skips_children else processes.following(task):
            return stock(*args, **kwargs)
    except TaskDeferred as deferral:
        deferrals.gate(deferral)
        raise
    except (AirflowFailException, AirflowSkipException, reschedule_error()):
        raise
    except Exception as error:
        if refusal := task.gate_context and task.gate_context.cause_of(error, has_clients=task.has_clients):
            raise refusal from error
        raise
