"""Finds the tasks that could wait for budget. Any other task must not pay for a look at the policy."""

from __future__ import annotations

import logging
from typing import Any

from airflow_dex.integration.gate_all import reach, switch
from airflow_dex.integration.task import kinds
from airflow_dex.integration.task.running import RunningTask
from airflow_dex.integration.version_compat import AIRFLOW_VERSION, CAN_RESCHEDULE_ANY_TASK

log = logging.getLogger(__name__)

_CONNECTIONS = ("snowflake_conn_id", "conn_id", "destination_conn_id")


def wait_if_short(running: RunningTask) -> None:
    """Raise Airflow's reschedule exception if the task has to wait for budget."""
    task = running.ti.task
    if kinds.option(task, "on_refusal") not in (None, "wait"):
        return
    if not (conn_id := _connection_of(task, running.ti)):
        return
    if not CAN_RESCHEDULE_ANY_TASK:
        if kinds.option(task, "on_refusal"):
            log.warning("dex: Waiting for budget needs Airflow 3.2, and this is %s.", AIRFLOW_VERSION)
        return
    running.can_wait = True
    from airflow_dex.integration.task.waiting import BudgetWait

    BudgetWait(running, conn_id).wait_if_short()


def _connection_of(task: Any, ti: Any) -> str | None:
    """The connection on which a task will spend through the gate, as far as its definition shows."""
    lineage, is_ours = kinds.lineage(task), kinds.is_ours(task)
    if "cosmos" in lineage:
        config = getattr(task, "profile_config", None)
        # A deferred consumer with no time limit holds no worker, however long its producer waits.
        is_patient = "BaseConsumerSensor" in lineage and task.deferrable and not task.execution_timeout
        # Only a producer's first try runs dbt, and only a consumer's later ones.
        if not is_ours or (is_patient if ti.try_number == 1 else "DbtProducerWatcherOperator" in lineage):
            return None
        return getattr(config, "conn_id", None) or getattr(
            getattr(config, "profile_mapping", None), "conn_id", None
        )
    # A wait would use up the timeout of a sensor that reschedules itself.
    if not ((is_ours or switch.is_on()) and kinds.surely_spends(task)) or getattr(task, "reschedule", False):
        return None
    if "airflow_dex" in lineage and not hasattr(task, "on_refusal"):
        return None
    if reach.why_not(task, is_starting=True):
        return None
    named = (each for name in _CONNECTIONS if isinstance(each := getattr(task, name, None), str))
    conn_id = next(named, "snowflake_default")
    return conn_id if is_ours or "snowflake" in conn_id.lower() or kinds.is_of_snowflake(conn_id) else None
