"""Does the two things that cannot be done from the wire. dbt 1 imports every top-level module named ``dbt_*``.

It tells the proxy when each node starts, and what its result is. That is the proof on which an old table is dropped.

It also keeps partial parsing. dbt parses the whole project again whenever its profile's port has changed, and the
proxy has a new port in each task. So the proxy's address is hidden from that check.

A dbt that does not import this module is gated all the same. It may have no airflow-dex, so none is imported here.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import wraps
from http.client import HTTPConnection, HTTPException
from typing import Any

_PORT, _SECRET = "AIRFLOW_DEX_PORT", "DBT_ENV_SECRET_AIRFLOW_DEX"
_BUILDS = ("model.", "seed.", "test.")


def _manifest_of(task: Any, node: Any) -> dict[str, Any]:
    """As much of the manifest as the proxy needs to protect one node's relation."""
    config = {key: node.config.get(key) for key in ("materialized", "incremental_strategy")}
    return {
        "nodes": {node.unique_id: {"config": config, "relation_name": node.relation_name}},
        "macros": [name for name in task.manifest.macros if ".materialization_" in name],
    }


def _tell(manifest: dict[str, Any], status: str) -> str:
    """Send the proxy a node's status. Returns what went wrong, if anything."""
    body = json.dumps({"secret": os.environ.get(_SECRET, ""), "status": status, "manifest": manifest})
    try:
        with closing(HTTPConnection("127.0.0.1", int(os.environ[_PORT]), timeout=600)) as proxy:
            proxy.request("POST", "/airflow-dex/dbt-node", body)
            answer = json.load(proxy.getresponse())
    except (OSError, ValueError, HTTPException) as error:
        return f"airflow-dex's proxy did not answer: {error}"
    return "" if answer["success"] else answer["message"]


with suppress(ImportError, AttributeError):
    from dbt.task.runnable import GraphRunnableTask

    _call_runner = GraphRunnableTask.call_runner

    @wraps(_call_runner)
    def _reporting(task: Any, runner: Any, *more: Any, **options: Any) -> Any:
        is_told = False
        with suppress(Exception):
            is_node = getattr(runner, "batch_idx", None) is None and runner.node.unique_id.startswith(_BUILDS)
            if is_node and _PORT in os.environ:
                is_told = not _tell(manifest := _manifest_of(task, runner.node), "started")
        result = _call_runner(task, runner, *more, **options)
        # The node has not succeeded unless its relation could be put in place.
        if is_told and (problem := _tell(manifest, str(result.status))):
            result.status, result.message = type(result.status)("error"), problem
            if batches := getattr(result, "batch_results", None):  # Or `dbt retry` would leave them out.
                batches.successful, batches.failed = [], sorted(batches.successful + batches.failed)
        return result

    if not hasattr(_call_runner, "tells_dex"):  # One process can load this module under two names.
        vars(_reporting)["tells_dex"] = True
        GraphRunnableTask.call_runner = _reporting  # type: ignore[method-assign, assignment]

with suppress(ImportError, AttributeError):
    from dbt.adapters.snowflake.connections import SnowflakeCredentials

    _stock = SnowflakeCredentials.connection_info

    @wraps(_stock)
    def _without_address(credentials: Any, **options: Any) -> Iterator[tuple[str, Any]]:
        is_ours = str(credentials.port) == os.environ.get(_PORT)
        for key, value in _stock(credentials, **options):
            yield key, None if is_ours and key in ("host", "port", "protocol") else value

    SnowflakeCredentials.connection_info = _without_address  # type: ignore[method-assign, assignment]
