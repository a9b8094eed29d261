"""`replay`: which tasks would this policy have refused, stopped or moved?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from airflow_dex.core.billing.selection import matches
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.policy.file import PolicyFile
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.tools.replay import lists, moves, tasks
from airflow_dex.tools.replay.budgets import Playback
from airflow_dex.tools.replay.cause import Cause
from airflow_dex.tools.words import some


class Findings(NamedTuple):
    causes: list[Cause]
    """Moves come first, and then the causes that hit the most tasks."""
    notes: list[str]
    """Remarks that are worth a look, but do not fail the replay."""
    tries_waiting: int


def findings(
    database: Database, policies: PolicyFile, seen: tasks.Seen, since: float, in_force: InForce | None = None
) -> Findings:
    tried, played = tasks.with_policy(policies, seen, in_force)
    playback = Playback(tried, played, seen)
    found = [*moves.causes(played, seen), *lists.causes(played, seen), *playback.causes(database, since)]
    notes = [*moves.notes(played, seen), *(_unmatched_overrides(policies, played) if played else ())]
    return Findings(
        sorted(found, key=lambda cause: (cause.code != moves.CODE, -len(cause.tasks))), notes, playback.waited
    )


def replay(
    database: Database, policies: PolicyFile, since: float, in_force: InForce | None = None
) -> dict[str, Any]:
    """Replay a policy over the tasks of the deployment `in_force`, or by default over every deployment's."""
    seen = tasks.Seen.read(database, since, in_force)
    found, notes, waited = findings(database, policies, seen, since, in_force)
    return {
        "passed": not found,
        "tasks": len(seen.needs),
        "tasks_hit": len({task for cause in found if cause.code != moves.CODE for task in cause.tasks}),
        "tasks_moved": len({task for cause in found if cause.code == moves.CODE for task in cause.tasks}),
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
        "notes": notes,
    }


def _unmatched_overrides(policies: PolicyFile, played: Sequence[tasks.Task]) -> Iterator[str]:
    """Say which overrides the replay could not try. A task may have run in any type of run."""
    dag_ids, teams = {task.dag_id for task in played}, policies.policy().teams
    stamps = {(task.dag_id, task.labels.stamp(task.conn_id)) for task in played}
    fix = "that used Snowflake in this span. Check the spelling; case matters."
    for index, (whom, _) in enumerate(policies.overrides):
        selection = whom.selection(teams, but="run_types")
        patterns = (each for each in whom.dags or () if each not in dag_ids)
        if unmatched := [each for each in patterns if not any(matches(name, [each]) for name in dag_ids)]:
            yield f"In overrides[{index}], {some(unmatched)} matches no DAG {fix}"
        elif not any(selection.selects(*each) for each in stamps):
            yield f"overrides[{index}] ({whom}) matches no task {fix}"
