"""A page's address: the overview, or the page of a DAG, a run, a task group, a task or a task instance."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, model_validator

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.figures import periods

Id = Annotated[str, Field(max_length=250, pattern=r"^[^\x00]*$")]
ListName = Literal[
    "dags",
    "teams",
    "models",
    "warehouses",
    "refusals",
    "jumps",
    "raises",
    "tries",
    "reused",
    "accounts",
    "runs",
    "changes",
]


class Place(BaseModel):
    dag_id: Id = ""
    run_id: Id = ""
    task_id: Id = ""
    group: Id = ""
    team: Id = ""
    """A team whose DAGs are listed in place of the page."""
    map_index: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    period: Annotated[str, AfterValidator(periods.checked)] = periods.DEFAULT
    only: ListName | None = None
    """One list, whole, in place of the page."""

    @model_validator(mode="before")
    @classmethod
    def _without_placeholders(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Drop the placeholders that Airflow leaves unfilled for a task that is not mapped, and for a task group."""
        return {key: value for key, value in given.items() if value not in ("{MAP_INDEX}", "{TASK_ID}")}

    @model_validator(mode="after")
    def _has_a_dag(self) -> Place:
        if (self.run_id or self.task_id or self.group) and not self.dag_id:
            raise ValueError("a run, a task or a group needs a dag_id")
        if self.team and self.only != "dags":
            raise ValueError("a team needs only=dags")
        return self

    @property
    def run(self) -> TaskKey | None:
        return TaskKey(self.dag_id, self.run_id) if self.run_id else None

    def query(self, **changes: object) -> dict[str, object]:
        return {**self.model_dump(exclude_defaults=True), **changes}
