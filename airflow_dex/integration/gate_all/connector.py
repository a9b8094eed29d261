"""Patches Snowflake's connector before any DAG file can log in. Every Airflow process imports this module."""

from __future__ import annotations

import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from wrapt import register_post_import_hook

from airflow_dex.executions.child.sitecustomize import CONNECTORS, VARIABLE

if TYPE_CHECKING:
    from airflow_dex.executions.child.airflow_dex_logins import Attempt


def patch_on_import() -> None:
    for name in CONNECTORS:
        register_post_import_hook(_patch, name)


def _patch(module: ModuleType) -> None:
    from airflow_dex.executions.child.airflow_dex_logins import patch

    # Without the class, the hook's work is refused, with the name that is gone.
    if hasattr(module, "SnowflakeConnection"):
        patch(module, _log_in)


def _log_in(attempt: Attempt) -> None:
    from airflow_dex.integration import patches
    from airflow_dex.integration.gate_all import processes, switch
    from airflow_dex.integration.gate_all.opened_early import OpenedEarly
    from airflow_dex.integration.task import parent, running

    may_run_a_task = patches.RUNNER in sys.modules and not parent.address and switch.is_on()
    if may_run_a_task and (task := running.current()):
        from airflow_dex.integration.gate_all.own_logins import OwnLogins

        if processes.leads_to_gate(attempt.given):
            attempt.as_written()
        else:
            OwnLogins.of(task).log_in(attempt)
    elif address := os.environ.get(VARIABLE):  # This process is a task's child.
        from airflow_dex.executions.child.airflow_dex_logins import Task

        Task(address).log_in(attempt)
    else:
        attempt.as_written()
        if may_run_a_task and not attempt.needs_proxy:
            OpenedEarly(attempt, _log_in)
