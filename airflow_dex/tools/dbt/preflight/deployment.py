"""Checks that the policy in force is the one in the files, and that the deployment is one Airflow."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from airflow_dex.core.ledger import needs, publishers
from airflow_dex.core.policy.in_force import STOPPED_AFTER
from airflow_dex.core.policy.labels import Labels
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.deployment import switching
from airflow_dex.integration.gate_all import programs, reach, switch
from airflow_dex.integration.task import kinds, settings, variables
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.tools.dbt.preflight.finding import Finding, error, warning


def findings(live: LivePolicy) -> Iterator[Finding]:
    published, now = live.published, time.time()
    if live.failure:
        yield warning(live.failure.message)
        return
    # With --config, the file that is checked may be the cure for a broken one.
    yield from map(error if live.in_force().version else warning, published.troubles(now))
    if not published.version and _has_dag_processor(now):
        yield warning(
            "A DAG processor runs, and has published no policy, so each task reads its own bundle's file. Install "
            "airflow-dex where the DAG processor runs, and let it read the policy file."
        )
    try:
        yield from map(warning, switching.described(published))
    except DexRefusal as refusal:
        yield error(refusal.message)
    with suppress(DexRefusal):  # The check of the budgets reports a ledger that is down.
        known = publishers.read(settings.ledger().database) if published.version else []
        if publishers.twins_of(published.publisher, known):
            yield error(
                f"Another Airflow on this ledger has the same identity, {published.deployment}, as happens when a "
                "database is copied. The two share their budgets. Give the copy a name of its own in [dex] deployment."
            )


def _has_dag_processor(now: float) -> bool:
    if not variables.has_database():
        return False
    from airflow.models.dagbundle import DagBundleModel
    from airflow.utils.session import create_session

    with suppress(SQLAlchemyError), create_session() as session:
        refreshed = session.scalar(select(func.max(DagBundleModel.last_refreshed)))
        return bool(refreshed and refreshed > datetime.fromtimestamp(now - STOPPED_AFTER, UTC))
    return False


def ungated(dags: Sequence[Any]) -> Iterator[Finding]:
    """Count the tasks that spend past gate_all."""
    found = [f"{dag.dag_id}.{task.task_id}" for dag in dags for task in dag.tasks if reach.why_not(task)]
    if found:
        yield warning(
            f"{len(found):,} task(s) spend on Snowflake with no budget, such as {found[0]}. "
            "`airflow-dex ungated` says what to change in each."
        )
    if dags and not switch.is_on():
        yield Finding("note", "[dex] gate_all is off here, so only tasks that import airflow-dex are gated.")


def unobserved(live: LivePolicy, dags: Sequence[Any]) -> Iterator[Finding]:
    """Count the tasks with logins of their own that gate_all would enforce on, although the ledger has never seen them.

    An empty ledger has seen no task at all, so it singles out none.
    """
    in_force = live.in_force()
    seen = needs.read(settings.ledger().database, deployment=in_force.scope, kind="labels")

    def is_enforced(dag_id: str, task: Any) -> bool:
        # A DAG that has not run does not know its bundle.
        labels, conn_id = Labels.of(task), str(kinds.argument(task, "conn_id") or "snowflake_default")
        return any(
            in_force.policy(dag_id, conn_id, labels._replace(bundle=name)).enforced
            for name in in_force.files()
        )

    found = [
        f"{dag.dag_id}.{task.task_id}"
        for dag in (dags if seen else ())
        for task in dag.tasks
        if (dag.dag_id, task.task_id) not in seen
        and _logs_in_by_itself(task)
        and is_enforced(dag.dag_id, task)
    ]
    if found:
        yield warning(
            f"The ledger has never seen {len(found):,} task(s) that gate_all enforces on, such as {found[0]}. They get "
            "the present ceiling, and are refused on a warehouse that the policy does not list. Run them under "
            "`mode: observe`, and then check the policy with `airflow-dex replay`."
        )


def _logs_in_by_itself(task: Any) -> bool:
    """Whether gate_all reaches a task's own code, its command or its deferred SQL, and that uses Snowflake."""
    lineage = kinds.lineage(task)
    if kinds.is_ours(task):
        return False
    if lineage & {"SqlSensor", "GenericTransfer"}:
        conn_ids = (kinds.argument(task, name) for name in ("conn_id", "source_conn_id"))
        return any(isinstance(each, str) and kinds.is_of_snowflake(each) for each in conn_ids)
    command, folder = kinds.argument(task, "bash_command"), Path(task.get_dag().fileloc).parent
    in_command = isinstance(command, str) and programs.uses_snowflake(command, folder)
    return (in_command or kinds.calls_snowflake(task)) and not reach.why_not(task)
