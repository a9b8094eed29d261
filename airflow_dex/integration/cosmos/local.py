"""Runs dbt on the worker, in a subprocess or under dbtRunner, with its line to the gate."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from cosmos.constants import InvocationMode

from airflow_dex.executions import client
from airflow_dex.executions.client.dbt_airflow_dex import ADDRESS
from airflow_dex.integration.cosmos import producer
from airflow_dex.integration.cosmos.profiles import mapping_of
from airflow_dex.integration.cosmos.rules import prepare
from airflow_dex.integration.cosmos.server import GateServer
from airflow_dex.integration.task.task_context import gate_context_of


@contextmanager
def gated_dbt(operator: Any, env: dict[str, Any], context: Any) -> Iterator[dict[str, Any]]:
    """Yields the environment to run dbt in."""
    mapping, gate_context = mapping_of(operator.profile_config), gate_context_of(operator, context)
    assert mapping
    with (
        gate_context.running(mapping.options, runs_dbt=True),
        producer.nodes_of(operator, gate_context) as node_ended,
    ):
        rules, parameters = prepare(gate_context, mapping)
        if not operator.invocation_mode:
            operator._discover_invocation_mode()
        if operator.invocation_mode == InvocationMode.DBT_RUNNER:
            from airflow_dex.executions.client.dbt_airflow_dex.patches import install

            install()
        else:
            path = [str(Path(client.__file__).parent), *filter(None, [env.get("PYTHONPATH")])]
            env = {**env, "PYTHONPATH": os.pathsep.join(map(str, path))}
            # The gate needs the connector at dbt's first statement, and can load it while dbt starts.
            threading.Thread(target=import_module, args=["snowflake.connector"], daemon=True).start()

        with (
            GateServer(gate_context, rules, parameters, node_ended) as server,
            _restoring(ADDRESS, "PYTHONPATH"),
        ):
            yield {**env, ADDRESS: server.address}


@contextmanager
def _restoring(*names: str) -> Iterator[None]:
    """For OpenLineage, Cosmos copies dbt's environment into this process's and leaves it there.

    The next dbt that this process starts would then look for a gate that has closed.
    """
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)
