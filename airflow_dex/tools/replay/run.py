"""`replay`: which tasks would this policy have refused or stopped?"""

from __future__ import annotations

from typing import Any

from airflow_dex.core.ledger.database import Database
from airflow_dex.core.policy.file import PolicyFile
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.tools.replay import lists, tasks
from airflow_dex.tools.replay.budgets import Playback
from airflow_dex.tools.replay.cause import Cause


def causes(
    database: Database, policies: PolicyFile, seen: tasks.Seen, since: float, in_force: InForce | None = None
) -> tuple[list[Cause], int]:
    """Return the causes, those that hit the most tasks first, and how many tries would have waited for budget."""
    tried, played = tasks.under(policies, seen, in_force)
    playback = Playback(tried, played, seen)
    found = [*lists.causes(played, seen), *playback.causes(database, since)]
    return sorted(found, key=lambda cause: -len(cause.tasks)), playback.waited


def replay(
    database: Database, policies: PolicyFile, since: float, in_force: InForce | None = None
) -> dict[str, Any]:
    """Over the tasks of the deployment that is `in_force`, or with none, over all."""
    seen = tasks.Seen.read(database, since, in_force.scope if in_force else None)
    found, waited = causes(database, policies, seen, since, in_force)
    return {
        "passed": not found,
        "tasks": len(seen.needs),
        "tasks_hit": len({task for cause in found for task in cause.tasks}),
        "tries_waiting": waited,
        "causes": [
            {
                "code": cause.code,
                "message": cause.message,
                "tasks": [
                    {"dag_id": dag_id, "task_id": task_id, **vars(hit)}
                    for (dag_id, task_id), hit in sorted(cause.tasks.items())
                ],
                "yaml": cause.yaml,
            }
            for cause in found
        ],
    }
