"""Which page it is: the overview, or that of a DAG, a run, a task or a task instance."""

from __future__ import annotations

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from airflow_dex.core.billing.budgets import TaskKey

Id = Annotated[str, Field(max_length=250, pattern=r"^[^\x00]*$")]


def _index(written: Any) -> Any:
    """Airflow leaves its placeholder as it is for a task that is not mapped."""
    return None if written == "{MAP_INDEX}" else written


class Place(BaseModel):
    dag_id: Id = ""
    run_id: Id = ""
    task_id: Id = ""
    map_index: Annotated[Annotated[int, Field(ge=-1, lt=2**31)] | None, BeforeValidator(_index)] = None

    @model_validator(mode="after")
    def _has_a_dag(self) -> Place:
        if (self.run_id or self.task_id) and not self.dag_id:
            raise ValueError("run_id and task_id need a dag_id")
        return self

    @property
    def run(self) -> TaskKey | None:
        return TaskKey(self.dag_id, self.run_id) if self.run_id else None

    @property
    def instance(self) -> dict[str, object]:
        """The columns that narrow a run down to this place."""
        index = {} if self.map_index is None else {"map_index": self.map_index}
        return {"task_id": self.task_id, **index} if self.task_id else {}

    def dags(self, visible: Collection[str]) -> Collection[str]:
        return [self.dag_id] if self.dag_id else visible
