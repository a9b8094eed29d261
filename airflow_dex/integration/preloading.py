"""Loads the gate once in a worker, so that the tasks that the worker forks need not load it each time.

Loading is half of what the gate adds to a short task. A worker in a pod runs only one task, so a worker waits for its
second.
Every Airflow process imports this module, so the gate's imports are inside `_load`.
"""

from __future__ import annotations

import itertools
import logging
from functools import wraps
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

log = logging.getLogger(__name__)

SUPERVISOR = "airflow.sdk.execution_time.supervisor"
_MODULES = (
    "airflow_dex.integration.task.task_context",
    "airflow_dex.integration.gate_all.tasks",
    "airflow_dex.executions.proxy.commands",
    "sqlalchemy.dialects.postgresql",
)
"""The modules to preload. None imports Snowflake's connector or provider, which are large and may not be fork-safe."""


def preload_in_workers() -> None:
    register_post_import_hook(_patch, SUPERVISOR)


def _patch(supervisor: ModuleType) -> None:
    try:
        stock = supervisor.WatchedSubprocess.start.__func__
    except AttributeError:  # Airflow has changed, so each task loads the gate by itself.
        return
    forks = itertools.count(1)

    @wraps(stock)
    def start(kind: type, *args: Any, **kwargs: Any) -> Any:
        # A task that gets a new interpreter inherits no modules.
        if not kwargs.get("use_exec") and next(forks) == 2:
            try:
                _load()
            except Exception as error:  # A task that needs the gate gets the error itself.
                log.debug("The gate was not preloaded: %r", error)
        return stock(kind, *args, **kwargs)

    supervisor.WatchedSubprocess.start = classmethod(start)


def _load() -> None:
    from airflow_dex.core.policy import file
    from airflow_dex.guard import check, fingerprint

    for name in _MODULES:
        import_module(name)
    # The validators and the patterns are built at their first use.
    file.parse(b"overrides: [{dags: a, budget: {ceiling: 1m}}]", Path())
    check(sql := "select 1 from t")
    fingerprint(sql)
