"""Describes the policy in force, for the command and the page: its version, its history, and what a task gets."""

from __future__ import annotations

from contextlib import suppress
from itertools import pairwise
from typing import Any

from airflow_dex.core.billing.amounts import show_seconds
from airflow_dex.core.billing.budgets import Budget
from airflow_dex.core.ledger import publishers
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.policy import versions
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import display
from airflow_dex.integration.task import notifiers, variables
from airflow_dex.tools.reports.budgets import of_dag, seen_tasks

VERSIONS = 20
_TIMES = ("max_wait", "timeout", "longest", "reuse_max_age", "every")
_SECTIONS = ("budget", "snowflake", "waiting", "approvals", "switch")


def summary(in_force: InForce, now: float) -> dict[str, Any]:
    """Describe the policy in force, without needing the ledger."""
    notes, troubles = [], in_force.troubles(now)
    try:
        notes = list(in_force.without_effect())
    except DexRefusal as refusal:
        troubles = troubles or [refusal.message]
    return {
        "deployment": in_force.deployment or None,
        "name": in_force.name or None,
        "version": in_force.label or None,
        "since": in_force.since or None,
        "files": [
            {"name": each.name, "commit": each.commit or None, "is_deployments": each is in_force.main}
            for each in in_force.sources.values()
        ],
        "troubles": troubles,
        "without_effect": notes,
    }


def history(database: Database, in_force: InForce) -> list[dict[str, Any]]:
    """List the policy's latest versions, newest first, each with what it changed."""
    found: list[InForce | None] = [
        *map(versions.decoded, publishers.history(database, in_force.publisher, VERSIONS + 1))
    ]
    return [
        {
            "version": each.version,
            "since": each.since,
            "commits": {name: source.commit for name, source in each.sources.items() if source.commit},
            "changes": versions.changes(before, each),
        }
        for each, before in pairwise([*found, None])
        if each
    ][:VERSIONS]


def labels_of(database: Database | None, in_force: InForce, dag_id: str, task_id: str) -> Labels:
    """Return a task's labels from Airflow's database or, if that is out of reach, from the task's last run."""
    if variables.has_database() and (labels := _labels_in_airflow(dag_id, task_id)):
        return labels
    tasks = seen_tasks(database, in_force, dag_id) if database else {}
    return tasks[task_id][0][1] if task_id in tasks else of_dag(tasks)._replace(task_id=task_id)


def _labels_in_airflow(dag_id: str, task_id: str) -> Labels | None:
    from airflow.models.dag import DagModel
    from airflow.models.serialized_dag import SerializedDagModel
    from sqlalchemy.exc import SQLAlchemyError

    with suppress(SQLAlchemyError):
        if (dag := SerializedDagModel.get_dag(dag_id)) and (model := DagModel.get_dagmodel(dag_id)):
            if task_id and task_id not in dag.task_ids:
                raise DexRefusal(
                    "bad_argument", f"The DAG {dag_id} has no task {task_id!r}. Give its whole id."
                )
            owners = str(dag.get_task(task_id).owner if task_id else model.owners or "").split(",")
            where = {"bundle": model.bundle_name or "", "airflow_team": DagModel.get_team_name(dag_id) or ""}
            return Labels(task_id, tuple(sorted(dag.tags)), tuple(map(str.strip, owners)))._replace(**where)  # type: ignore[arg-type]
    return None


def for_task(
    in_force: InForce, dag_id: str, conn_id: str, labels: Labels, now: float
) -> list[dict[str, str]]:
    """List each key that is set for a task, with its value and where the value is written."""
    policy = in_force.policy(dag_id, conn_id, labels)
    rows = [
        _row(budget.name, _limit_of(budget), f"{budget.limit_key} in {budget.source}")
        for budget in shared_budgets(policy, in_force.key(dag_id), now)
    ]
    own = in_force.source_of(labels.bundle).read().policy(dag_id, conn_id, labels)
    for section in _SECTIONS:
        keys = getattr(policy, section)
        of: Policy = (
            own
            if section in _SECTIONS[:2] or keys == getattr(own, section)
            else in_force.main.read().policy(dag_id, conn_id, labels)
        )
        for name in type(keys).model_fields:
            key, value = f"{section}.{name}", getattr(keys, name)
            if key == "budget.mode" or (
                name in keys.model_fields_set and name not in ("session_ceiling", "set_aside")
            ):
                where = (
                    f"{of.located(key)} in {of.source}" if name in keys.model_fields_set else "the default"
                )
                rows.append(_row(key, show_seconds(value) if name in _TIMES else _shown(value), where))
    told = dict.fromkeys(each.notifier for each, _ in notifiers.for_task(in_force, dag_id, conn_id, labels))
    return rows + [_row("alerts.notify", name, "") for name in told]


def _limit_of(budget: Budget) -> str:
    words = [f"{budget.limit} a {budget.period}"]
    for part, each in enumerate(budget.set_asides):
        whose = "this task's " if part == budget.part else ""
        words.append(f"{budget.limit.show(each.amount)} set aside for {whose}[{each.name}]")
    return ", ".join([*words, "its tasks wait"] if budget.waits else words)


def _row(key: str, value: str, where: str) -> dict[str, str]:
    return {"key": key, "value": value, "from": where}


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(display(*each) if isinstance(each, tuple) else str(each) for each in value) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value or "none")
