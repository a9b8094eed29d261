"""The cluster policy that Airflow finds through our entry point. Every Airflow process imports it."""

from __future__ import annotations

from typing import Any

from airflow.policies import hookimpl

from airflow_dex.integration.preloading import preload_in_workers

preload_in_workers()


@hookimpl
def dag_policy(dag: Any) -> None:
    from airflow_dex.integration.gate_all.tasks import prepare

    prepare(dag)
