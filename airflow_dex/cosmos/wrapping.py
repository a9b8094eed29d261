"""Puts the gate around Cosmos's operators. One whose profile is not ours runs as it did.

DAG files import this module, and parsing them must not pay for the gate, so each wrapper imports its own.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from cosmos.operators._watcher.base import BaseConsumerSensor
from cosmos.operators.base import AbstractDbtBase
from cosmos.operators.local import AbstractDbtLocalBase

from airflow_dex.client.dbt_airflow_dex.wrap import wrap
from airflow_dex.cosmos.modes import IN_CONTAINER, ON_WORKER, mode_of, not_gated
from airflow_dex.cosmos.profiles import is_gated


def install() -> None:
    """Wrapping the class, not each task, also reaches operators made by hand, mapped or retried."""
    _wrap(AbstractDbtBase, "execute", _execute)
    _wrap(AbstractDbtBase, "build_cmd", _build_cmd)
    _wrap(AbstractDbtLocalBase, "run_command", _run_command)
    _wrap(BaseConsumerSensor, "poke", _consume)
    _wrap(BaseConsumerSensor, "execute_complete", _consume)


def _wrap(owner: type, name: str, gated: Callable[..., Any]) -> None:
    wrap(owner, name, gated, lambda operator, *_: is_gated(getattr(operator, "profile_config", None)))


def _execute(execute: Any, operator: Any, context: Any, **kwargs: Any) -> Any:
    mode = mode_of(type(operator))
    if mode in ON_WORKER:
        return execute(operator, context, **kwargs)
    if mode not in IN_CONTAINER:
        return _refuse(operator, context)
    from airflow_dex.cosmos.containers import gated_container

    with gated_container(operator, context):
        return execute(operator, context, **kwargs)


def _build_cmd(build_cmd: Any, operator: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    """Every mode builds its command here, whatever its `execute` does, so no mode gets past ungated."""
    command, env = build_cmd(operator, context, *args, **kwargs)
    if mode_of(type(operator)) in ON_WORKER:
        return command, env
    if launch := getattr(operator, "_dex_launch", None):
        return launch(command, env)
    return _refuse(operator, context)


def _run_command(
    run_command: Any, operator: Any, cmd: list[str], env: Any, context: Any, *args: Any, **kwargs: Any
) -> Any:
    from airflow_dex.cosmos.local import gated_dbt

    with gated_dbt(operator, env, context) as gated_env:
        return run_command(operator, cmd, gated_env, context, *args, **kwargs)


def _consume(look: Any, operator: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
    if mode_of(type(operator)) not in ON_WORKER:
        return _refuse(operator, context)
    from airflow_dex.cosmos.consumer import consume

    return consume(operator, context, partial(look, operator, context, *args, **kwargs))


def _refuse(operator: Any, context: Any) -> None:
    from airflow_dex.runtime.options import Options
    from airflow_dex.runtime.task import job_of

    with job_of(operator, context).running(Options()):
        raise not_gated(type(operator))
