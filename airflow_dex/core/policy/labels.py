"""What a task tells its policy about itself."""

from __future__ import annotations

from typing import Any, NamedTuple


class Labels(NamedTuple):
    """What an override can choose a task by, besides its DAG and its connection."""

    task_id: str = ""
    tags: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()

    @classmethod
    def of(cls, task: Any) -> Labels:
        """Of one of Airflow's tasks."""
        tags = getattr(task.get_dag(), "tags", None) or ()
        owners = (owner.strip() for owner in str(task.owner or "").split(","))
        return cls(task.task_id, tuple(sorted(tags)), tuple(filter(None, owners)))
