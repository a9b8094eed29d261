"""Surrounds a task's own code under gate_all: with its children, its deferral, and the refusal behind its failure."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from airflow.providers.common.compat.sdk import (
    AirflowFailException,
    AirflowSkipException,
    TaskDeferred,
)

from airflow_dex.integration.gate_all import deferrals, processes
from airflow_dex.integration.task import kinds, running
from airflow_dex.integration.version_compat import reschedule_error


def execute(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Replaces the function in which Airflow runs a task's `execute`."""
    if not (task := running.current()):
        return stock(*args, **kwargs)
    operator = task.ti.task
    # Cosmos has given dbt our proxy, or may copy the environment into a pod's spec.
    is_apart = "cosmos" in kinds.lineage(operator) and (kinds.is_ours(operator) or not _is_local(operator))
    try:
        with nullcontext() if is_apart else processes.following(task):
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


def _is_local(operator: Any) -> bool:
    return "AbstractDbtLocalBase" in kinds.lineage(operator)
