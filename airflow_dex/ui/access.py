"""What the user may see and change, as Airflow's auth manager has it; and the state of a run's tasks."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import (
    DagAccessEntity,
    DagDetails,
    VariableDetails,
)
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_dex.core.billing.budgets import Budget
from airflow_dex.core.policy.switch import VARIABLE
from airflow_dex.ui.cards import States

_ANY_DAG = "(any DAG)"
"""No DAG can have this id, so only a right to all DAGs gives a right to it."""

_RUNS_LOOKED_AT = 20


class Access:
    def __init__(self, user: Any) -> None:
        self._user, self._manager = user, get_auth_manager()

    @cached_property
    def dags(self) -> frozenset[str] | None:
        """The visible DAG ids. None for a user who may see all, and so also deleted DAGs and work outside Airflow."""
        listed = frozenset(self._manager.get_authorized_dag_ids(user=self._user, method="GET"))
        return None if self._may("GET", _ANY_DAG) and listed.issuperset(self._all) else listed

    @property
    def name(self) -> str:
        """The name that Airflow records for an approval or a trigger. Older releases have no display name."""
        user = self._user
        return str(getattr(user, "get_display_name", user.get_name)() or "").strip() or str(user.get_name())

    def may_see(self, dag_id: str) -> bool:
        return (self.dags is None or dag_id in self.dags) and self._may(
            "GET", dag_id, DagAccessEntity.TASK_INSTANCE
        )

    def sees_all_under(self, budget: Budget) -> bool:
        covered = set(filter(budget.covers, self._all))
        return self.dags is None or bool(covered and covered <= self.dags)

    def is_paused(self, dag_id: str) -> bool:
        with create_session() as session:
            return bool(session.scalar(select(DagModel.is_paused).filter_by(dag_id=dag_id)))

    def states(self, dag_id: str, run_id: str) -> States:
        ti = TaskInstance
        query = select(ti.task_id, ti.map_index, ti.state, ti.try_number).filter_by(
            dag_id=dag_id, run_id=run_id
        )
        with create_session() as session:
            return {
                (task_id, index): (state, tries) for task_id, index, state, tries in session.execute(query)
            }

    def run_state(self, dag_id: str, run_id: str) -> str | None:
        with create_session() as session:
            return session.scalar(select(DagRun.state).filter_by(dag_id=dag_id, run_id=run_id))

    def last_successes(self, dag_id: str, run_id: str) -> dict[str, str]:
        """By task, the id of the latest other run in which the task succeeded. Only recent runs are looked at."""
        ti, others = (
            TaskInstance,
            select(DagRun.run_id).where(DagRun.dag_id == dag_id, DagRun.run_id != run_id),
        )
        started = others.where(DagRun.start_date.is_not(None)).order_by(DagRun.start_date.desc())
        with create_session() as session:
            runs = list(session.scalars(started.limit(_RUNS_LOOKED_AT)))
            query = select(ti.task_id, ti.run_id).filter_by(dag_id=dag_id, state="success").distinct()
            found = session.execute(query.where(ti.run_id.in_(runs))).tuples().all()
        return dict(sorted(found, key=lambda each: -runs.index(each[1])))

    def tasks_in(self, dag_id: str, group: str) -> list[str]:
        """The tasks of a task group, in the DAG's latest version. Their ids need not begin with the group's."""
        with create_session() as session:
            dag = SerializedDagModel.get_dag(dag_id, session=session)
            found = dag and dag.task_group.get_task_group_dict().get(group)
            return [task.task_id for task in found.iter_tasks()] if found else []

    def may_edit(self, dag_id: str) -> bool:
        return dag_id in self._editable

    def may_switch(self) -> bool:
        """Whether the user may switch the budgets off. That takes the right to edit the switch's Variable."""
        return self._manager.is_authorized_variable(
            method="PUT", details=VariableDetails(key=VARIABLE), user=self._user
        )

    def may_top_up(self, budget: Budget, dag_id: str | None) -> bool:
        """Whether the user may top a budget up. That takes the right to edit every DAG that the budget covers."""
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
