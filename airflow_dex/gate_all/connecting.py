"""A gated connection for a stock hook: with write access, and on the warehouse that it would have had."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from snowflake.connector.errors import Error

from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate_all import running
from airflow_dex.gate_all.observing import observes, sparing
from airflow_dex.runtime.job import Job
from airflow_dex.runtime.logins import link_of, parameters_of
from airflow_dex.runtime.options import Options
from airflow_dex.runtime.task import TaskJob, job_of

WRITE = Options(access="write")


def connect(hook: Any, arguments: dict[str, Any] | None = None) -> Any:
    """None if observe mode cannot follow this connection, which then has to be made without the gate."""
    job, conn_id = current_job(), hook.get_conn_id()
    # An error of the connector's is the task's own login failing. A second attempt could lock its user out.
    with sparing(job, conn_id, but=Error):
        parameters = (lambda: dict(arguments)) if arguments else hook._get_conn_params
        if observing := observes(job, conn_id):
            job.rules(
                job.link(conn_id, parameters), WRITE
            )  # In `connect`, its failure would be put on record.
        try:
            parameters_of(hook)()
        except DexRefusal as refusal:
            with job.refusing(WRITE):
                job.gate.desk.object(job.gate.tab, refusal, enforced=not observing)
        return job.connect(conn_id, parameters, WRITE, keep_warehouse=True)
    return None


def can_follow(job: Job, conn_id: str) -> bool:
    """False if observe mode has to leave the task alone, because the gate could not start. Nothing logs in."""
    if not observes(job, conn_id):
        return True
    with sparing(job, conn_id):
        job.rules(link_of(job, conn_id), WRITE)
        return True
    return False


def current_job() -> Job:
    context = running.context()
    job = job_of(context["ti"].task, context)
    if running.is_forked():
        return _forked(job, os.getpid())
    _report_after_callbacks(job)
    return job


@cache
def _forked(job: TaskJob, pid: int) -> Job:
    """A child process can share neither its parent's sessions nor its line to Airflow."""
    return Job(job.gate.work, job.policy_path)


def _report_after_callbacks(job: TaskJob) -> None:
    """A failure callback's statement succeeds, but the task has still failed."""
    if not job.gate.links:

        def report(context: Any) -> None:
            if not job.failed:
                job.failed = True
                job.close()
                job.at_rest()

        for callbacks in (job.ti.task.on_failure_callback, job.ti.task.on_retry_callback):
            callbacks.append(report)
