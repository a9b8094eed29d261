"""What a task tells its policy about itself."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, get_args

from airflow_dex.core.billing.selection import labels_in, stamp_of

RunType = Literal[
    "scheduled", "backfill", "manual", "asset_triggered", "operator_triggered", "asset_materialization"
]
RUN_TYPES = get_args(RunType)


class Labels(NamedTuple):
    """What chooses a task's policy, besides its DAG and its connection."""

    task_id: str = ""
    tags: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()
    bundle: str = ""
    run_type: str = ""
    airflow_team: str = ""

    @classmethod
    def of(cls, task: Any, ti: Any = None) -> Labels:
        """Read the labels of an Airflow task. Only the task instance knows the bundle, the run and the team."""
        tags = getattr(task.get_dag(), "tags", None) or ()
        owners = (owner.strip() for owner in str(task.owner or "").split(","))
        bundle = getattr(getattr(ti, "bundle_instance", None), "name", "")
        run = getattr(getattr(ti, "_ti_context_from_server", None), "dag_run", None)
        run_type, team = run.run_type.value if run else "", getattr(run, "team_name", None) or ""
        return cls(task.task_id, tuple(sorted(tags)), tuple(filter(None, owners)), bundle, run_type, team)

    def stamp(self, conn_id: str = "") -> str:
        return stamp_of(
            {
                "tasks": [self.task_id],
                "tags": self.tags,
                "owners": self.owners,
                "connections": [conn_id],
                "bundles": [self.bundle],
                "run_types": [self.run_type],
                "airflow_teams": [self.airflow_team],
            }
        )


def run_type_of(run_id: str, stamp: str = "") -> str:
    """The type of a recorded run. An entry of an earlier release has no stamp, but Airflow's ids begin with the type.

    >>> run_type_of("backfill__2026-01-01"), run_type_of("mine"), run_type_of("mine", '{"run_types":["scheduled"]}')
    ('backfill', 'manual', 'scheduled')
    """
    by_id = prefix if (prefix := run_id.partition("__")[0]) in RUN_TYPES else "manual"
    return labels_in(stamp).get("run_types", [by_id])[0]
