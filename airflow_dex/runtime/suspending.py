"""Suspends the warehouses that a run is done with."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from airflow_dex.gate import suspending
from airflow_dex.gate.link import Link
from airflow_dex.ledger import reading
from airflow_dex.runtime import kinds, to_come
from airflow_dex.runtime.job import Job
from airflow_dex.runtime.logins import link_of, listed_warehouse
from airflow_dex.runtime.options import Options
from airflow_dex.runtime.task import job_of

log = logging.getLogger(__name__)


def used_by_run(job: Job) -> list[tuple[str, str]]:
    """The connection and the warehouse of each window that the run has settled."""
    work = job.gate.work
    entries = reading.find(job.gate.desk.ledger().database, dag_id=work.dag_id, run_id=work.run_id)
    return sorted({(e["detail"]["conn_id"], e["warehouse"]) for e in entries if e["detail"].get("conn_id")})


def suspend(job: Job, link: Link, warehouse: str, tasks: Sequence[Any]) -> suspending.Outcome:
    """`tasks` are those that are still to come."""
    pin = link.policy.snowflake.warehouse if link.policy.enforced else None
    for task in tasks:
        named = to_come.only_warehouse(task)
        if named is None or (named.upper() or pin or warehouse) == warehouse:
            log.info("%s stays up, since %s may still use it.", warehouse, task.task_id)
            return "work_to_come"
    return suspending.suspend(job.gate, link, warehouse)


def suspend_run(context: Any, tasks: Sequence[Any], *, failed: bool) -> bool:
    """Wherever the policy asks for it. True if some warehouse is still in use."""
    job = job_of(context["ti"].task, context)
    outcomes = {}
    try:
        for conn_id, warehouse in used_by_run(job):
            listed = job.policy(conn_id).snowflake
            if listed.suspend_when_done and warehouse in listed.warehouses:
                link = link_of(job, conn_id)
                # Without AUTO_RESUME, the next run would find nothing to run on.
                if link.resumes_by_itself(warehouse):
                    outcomes[warehouse] = suspend(job, link, warehouse, tasks)
    finally:
        job.close()
    if {"suspended", "not_allowed"} & set(outcomes.values()):
        job.failed = failed
        job.at_rest()
    return bool({"work_to_come", "held", "busy"} & set(outcomes.values()))


def suspend_now(operator: Any, context: Any) -> dict[str, str]:
    job = job_of(operator, context)
    with job.running(Options()):
        link = link_of(job, operator.conn_id)
        warehouses = {listed_warehouse(link, operator.warehouse)}
        if not operator.warehouse:
            used = {name for conn_id, name in used_by_run(job) if conn_id == operator.conn_id}
            warehouses |= used & set(link.policy.snowflake.warehouses)
        # By putting a task after this one, the author has said that it needs no warehouse.
        after = operator.get_flat_relative_ids(upstream=False)
        tasks = to_come.in_run(context["ti"], "success")
        tasks = [task for task in tasks if task.task_id not in after or kinds.surely_spends(task)]
        return {warehouse: suspend(job, link, warehouse, tasks) for warehouse in sorted(warehouses)}
