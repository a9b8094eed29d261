"""What a task tells its policy about itself."""

from __future__ import annotations

from typing import Any, NamedTuple


class Labels(NamedTuple):
    """What chooses a task's policy, besides its DAG and its connection."""

    task_id: str = ""
    tags: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()
    bundle: str = ""

    @classmethod
    def of(cls, task: Any, ti: Any = None) -> Labels:
        """Of one of Airflow's tasks. Only its instance knows the bundle."""
        tags = getattr(task.get_dag(), "tags", None) or ()
        owners = (owner.strip() for owner in str(task.owner or "").split(","))
        bundle = getattr(getattr(ti, "bundle_instance", None), "name", "")
        return cls(task.task_id, tuple(sorted(tags)), tuple(filter(None, owners)), bundle)
