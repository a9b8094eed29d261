"""Runs dbt on the worker, in a subprocess or under dbtRunner, with its line to the gate."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from cosmos.constants import InvocationMode

from airflow_dex import client
from airflow_dex.client.dbt_airflow_dex import ADDRESS
from airflow_dex.cosmos.mapping import DexSnowflakeProfileMapping
from airflow_dex.cosmos.server import GateServer
from airflow_dex.guard import display
from airflow_dex.runtime.logins import parameters_of
from airflow_dex.runtime.task import job_of


@contextmanager
def gated_dbt(
    operator: Any, mapping: DexSnowflakeProfileMapping, env: dict[str, Any], context: Any
) -> Iterator[dict[str, Any]]:
    """Yields the environment to run dbt in."""
    job = job_of(operator, context)
    with job.running(mapping.options):
        hook = SnowflakeHook(snowflake_conn_id=mapping.conn_id, role=mapping.profile_args.get("role"))
        parameters = parameters_of(hook)
        rules = job.rules(job.link(mapping.conn_id, parameters), mapping.options)
        policy = rules.link.policy
        listed = policy.snowflake
        named = {"warehouse": listed.warehouse, "database": listed.dev_database, "schema": listed.dev_schema}
        mapping.defaults = {field: display(name) for field, name in named.items() if name}
        if not policy.enforced:
            mapping.defaults["warehouse"] = parameters().get("warehouse") or None

        if not operator.invocation_mode:
            operator._discover_invocation_mode()
        if operator.invocation_mode == InvocationMode.DBT_RUNNER:
            from airflow_dex.client.dbt_airflow_dex.patches import install

            install()
        else:
            path = [str(Path(client.__file__).parent), *filter(None, [env.get("PYTHONPATH")])]
            env = {**env, "PYTHONPATH": os.pathsep.join(map(str, path))}

        with GateServer(job, rules, parameters) as server:
            yield {**env, ADDRESS: server.address}
