"""What the user may see and change, as Airflow's auth manager has it."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.models.dag import DagModel
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_dex.core.billing.budgets import Budget

_ANY_DAG = "(any DAG)"
"""No DAG can have this id, so only a right to all DAGs gives a right to it."""


class Access:
    def __init__(self, user: Any) -> None:
        self._user, self._manager = user, get_auth_manager()

    @property
    def name(self) -> str:
        return str(self._user.get_name())

    @cached_property
    def dags(self) -> frozenset[str]:
        """The visible DAG ids. A user who may see every DAG also gets "", the id of work outside Airflow."""
        outside = [""] if self._may("GET", _ANY_DAG) else []
        return frozenset([*self._manager.get_authorized_dag_ids(user=self._user, method="GET"), *outside])

    def may_see(self, dag_id: str) -> bool:
        return dag_id in self.dags and self._may("GET", dag_id, DagAccessEntity.TASK_INSTANCE)

    def may_edit(self, dag_id: str) -> bool:
        return dag_id in self._editable

    def may_top_up(self, budget: Budget, dag_id: str | None) -> bool:
        """A budget over many DAGs takes the right to edit every one of them."""
        if not budget.period:
            return dag_id in self._editable
        covered = {dag_id for dag_id in self._all if budget.covers(dag_id)}
        return bool(covered) and covered <= self._editable

    @cached_property
    def _editable(self) -> set[str]:
        return self._manager.get_authorized_dag_ids(user=self._user, method="PUT")

    @cached_property
    def _all(self) -> list[str]:
        with create_session() as session:
            return list(session.scalars(select(DagModel.dag_id).where(~DagModel.is_stale)))

    def _may(self, method: Any, dag_id: str, entity: DagAccessEntity | None = None) -> bool:
        details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
        return self._manager.is_authorized_dag(
            method=method, access_entity=entity, details=details, user=self._user
        )
