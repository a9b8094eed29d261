"""Runs DAGs in this process with `dag.test()`. Run as a program, it reports on a pipe, one JSON object a line."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from typing import Any

from airflow import settings
from airflow.listeners import hookimpl
from airflow.models.xcom import XComModel
from airflow.providers.common.compat.sdk import get_listener_manager
from airflow.sdk import DAG
from airflow.utils.db import initdb
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_dex.integration.version_compat import dag_bag
from airflow_dex.tools.demo import watcher


def run(dag: DAG) -> dict[str, Any]:
    """Run a DAG. Return the run's state, and each task's state, tries and XComs, in order of starting."""
    dag_run = dag.test()
    with create_session() as session:
        instances = dag_run.get_task_instances(session=session)
        xcoms = session.scalars(select(XComModel).filter_by(dag_id=dag.dag_id, run_id=dag_run.run_id)).all()
        tasks = {
            ti.task_id + (f"[{ti.map_index}]" if ti.map_index >= 0 else ""): {
                "state": ti.state,
                "tries": ti.try_number,
                **{x.key: x.value for x in xcoms if (x.task_id, x.map_index) == (ti.task_id, ti.map_index)},
            }
            for ti in sorted(
                instances, key=lambda ti: ti.start_date.timestamp() if ti.start_date else float("inf")
            )
            if not watcher.is_barrier(ti.task_id)
        }
    return {"run_id": dag_run.run_id, "run_state": dag_run.state, "tasks": tasks}


class _Progress:
    def __init__(self, say: Callable[..., None]) -> None:
        self._say = say

    @hookimpl
    def on_task_instance_running(self, task_instance: Any) -> None:
        if not watcher.is_barrier(task_instance.task_id):
            self._say(started=task_instance.task_id)


def main(descriptor: int) -> None:
    """Run the DAG that each line of standard input names, and report on the pipe `descriptor`."""
    with os.fdopen(descriptor, "w", buffering=1) as pipe:

        def say(**message: Any) -> None:
            print(json.dumps(message), file=pipe)

        initdb()
        bag = dag_bag(settings.DAGS_FOLDER)
        for each in bag.dags.values():
            watcher.put_producers_first(each)
        get_listener_manager().add_listener(_Progress(say))
        for line in sys.stdin:
            if dag := bag.dags.get(line.strip()):
                say(tasks=sum(not watcher.is_barrier(task.task_id) for task in dag.tasks))
                say(result=run(dag))
            else:
                found, broken = ", ".join(bag.dags) or "none", "".join(bag.import_errors.values())
                say(error=f"{settings.DAGS_FOLDER} has no DAG {line.strip()!r}; it has: {found}. {broken}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
