"""Puts the gate around Cosmos's operators. An operator whose profile is not ours runs unchanged.

DAG files import this module, and parsing them must not pay for the gate, so each wrapper imports its own.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration import patches
from airflow_dex.integration.cosmos.modes import IN_CONTAINER, ON_WORKER, mode_of, not_gated
from airflow_dex.integration.wrap import wrap


@cache
def install() -> None:
    """Wrap Cosmos's classes, which also reaches operators that are made by hand, mapped or retried."""
    patches.require("Cosmos")
    from cosmos.operators._watcher.base import BaseConsumerSensor
    from cosmos.operators.base import AbstractDbtBase
    from cosmos.operators.local import AbstractDbtLocalBase

    _wrap(AbstractDbtBase, "execute", _execute)
    _wrap(AbstractDbtBase, "build_cmd", _build_cmd)
    _wrap(AbstractDbtLocalBase, "run_command", _run_command)
    _wrap(AbstractDbtLocalBase, "run_subprocess", _invoke)
    _wrap(AbstractDbtLocalBase, "run_dbt_runner", _invoke)
    _wrap(BaseConsumerSensor, "poke", _consume)
    _wrap(BaseConsumerSensor, "execute_complete", _consume)


def _wrap(owner: type, name: str, gated: Callable[..., Any]) -> None:
    from airflow_dex.integration.cosmos.profiles import is_gated

    wrap(owner, name, gated, lambda operator, *_: is_gated(getattr(operator, "profile_config", None)))


def _execute(execute: Any, operator: Any, context: Any, **kwargs: Any) -> Any:
    mode = mode_of(type(operator))
    if mode in ON_WORKER:
        return execute(operator, context, **kwargs)
    if mode not in IN_CONTAINER:
        return _refuse(operator, context)
    if refusal := patches.missing("Docker" if mode == "DOCKER" else "Kubernetes"):
        return _refuse(operator, context, refusal)
    from airflow_dex.integration.cosmos.containers import gated_container

    with gated_container(operator, context):
        return execute(operator, context, **kwargs)


def _build_cmd(build_cmd: Any, operator: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    """Gate or refuse dbt's command. Every mode builds its command here, whatever its `execute` does."""
    command, env = build_cmd(operator, context, *args, **kwargs)
    if mode_of(type(operator)) in ON_WORKER:
        return command, env
    if launch := getattr(operator, "_dex_launch", None):
        return launch(command, env)
    return _refuse(operator, context)


def _run_command(
    run_command: Any, operator: Any, cmd: list[str], env: Any, context: Any, *args: Any, **kwargs: Any
) -> Any:
    refusal = patches.missing("Cosmos on the worker")
    # In observe mode, a task that gate_all adopted may fall back to its stock profile.
    if (falls_back := getattr(operator, "_dex_falls_back", None)) and falls_back(env, refusal):
        return run_command(operator, cmd, env, context, *args, **kwargs)
    if refusal:
        return _refuse(operator, context, refusal)
    from airflow_dex.integration.cosmos.local import gated_dbt

    with gated_dbt(operator, env, context) as gated_env:
        return run_command(operator, cmd, gated_env, context, *args, **kwargs)


def _invoke(run: Any, operator: Any, command: list[str], env: Any, cwd: str, **kwargs: Any) -> Any:
    if not (invoke := getattr(operator, "_dex_invoke", None)):
        return run(operator, command, env, cwd, **kwargs)
    return invoke(
        partial(run, operator, **kwargs), command, env, cwd, in_process=run.__name__ == "run_dbt_runner"
    )


def _consume(look: Any, operator: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    if mode_of(type(operator)) not in ON_WORKER:
        return _refuse(operator, context)
    from airflow_dex.integration.cosmos.consumer import consume

    return consume(operator, context, partial(look, operator, context, *args, **kwargs))


def _refuse(operator: Any, context: Any, refusal: DexRefusal | None = None) -> None:
    from airflow_dex.integration.task.options import Options
    from airflow_dex.integration.task.task_context import gate_context_of

    with gate_context_of(operator, context).running(Options()):
        raise refusal or not_gated(type(operator))
