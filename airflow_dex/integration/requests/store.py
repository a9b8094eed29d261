"""Keeps a task's unsettled request where its next try finds it."""

from __future__ import annotations

import hashlib
import json
from typing import Any, Protocol

from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time import comms, task_runner


class Store(Protocol):
    """The calls of Airflow's task state store."""

    def get(self, key: str) -> Any: ...

    def set(self, key: str, value: str) -> None: ...

    def delete(self, key: str) -> None: ...


def store_of(context: Any) -> Store:
    """The task's state store, or Variables before Airflow 3.3, which has no such store."""
    store: Store | None = context.get("task_state_store")
    return Variables(context["ti"]) if store is None else store


class Variables:
    """A Variable for each key of one task instance. XComs would not do, since a retry deletes them.

    It asks the supervisor itself: `Variable.get` reports any error as "not found", and the request would then be
    sent again. Nor are the worker's secrets backends searched for a value that is never there.
    """

    def __init__(self, ti: Any) -> None:
        self._task = (ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index)

    def get(self, key: str) -> str | None:
        answer = task_runner.SUPERVISOR_COMMS.send(comms.GetVariable(key=self._name(key)))
        if isinstance(answer, comms.VariableResult):
            return answer.value
        assert isinstance(answer, comms.ErrorResponse)
        if answer.error != ErrorType.VARIABLE_NOT_FOUND:
            raise AirflowRuntimeError(answer)
        return None

    def set(self, key: str, value: str) -> None:
        dag_id, run_id, task_id, _ = self._task
        description = (
            f"airflow-dex keeps this for a retry of {dag_id}.{task_id} in the run {run_id}. "
            "It can be deleted once that run has ended."
        )
        task_runner.SUPERVISOR_COMMS.send(
            comms.PutVariable(key=self._name(key), value=value, description=description)
        )

    def delete(self, key: str) -> None:
        task_runner.SUPERVISOR_COMMS.send(comms.DeleteVariable(key=self._name(key)))

    def _name(self, key: str) -> str:
        """The Variable's name for a key. The task's ids are hashed, since they can be too long for a name."""
        return f"{key}_{hashlib.sha256(json.dumps(self._task).encode()).hexdigest()[:32]}"
