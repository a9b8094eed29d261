"""The cluster policy that Airflow finds through our entry point. Every Airflow process imports it."""

from __future__ import annotations

from typing import Any

from airflow.policies import hookimpl

from airflow_dex.integration.deployment.hook import publish_from_dag_processor
from airflow_dex.integration.gate_all import connector
from airflow_dex.integration.preloading import preload_in_workers

connector.patch_on_import()
preload_in_workers()
publish_from_dag_processor()


@hookimpl
def dag_policy(dag: Any) -> None:
    from airflow_dex.integration.gate_all.tasks import prepare

    prepare(dag)


@hookimpl(tryfirst=True)
def get_airflow_context_vars(context: Any) -> None:
    """Run just before a task executes. Returning None leaves the variables to the next policy."""
    from airflow_dex.integration.gate_all.tasks import before_execution

    before_execution(context)
