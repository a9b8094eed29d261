"""KUBERNETES and DOCKER modes: the worker reserves and settles, and the container keeps to its ticket."""

from __future__ import annotations

import base64
import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from airflow.sdk.log import mask_secret

from airflow_dex import container
from airflow_dex.client.dbt_airflow_dex import logins
from airflow_dex.cosmos.engines import Docker, Engine, Kubernetes, overriding
from airflow_dex.cosmos.mapping import plain
from airflow_dex.cosmos.modes import mode_of
from airflow_dex.cosmos.profiles import mapping_of
from airflow_dex.cosmos.terms import node_budget, prepare
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.papers import Receipt
from airflow_dex.gate.remote import RemoteWindow
from airflow_dex.gate.session import Rules
from airflow_dex.guard import parse_name
from airflow_dex.runtime.job import Job
from airflow_dex.runtime.task import job_of

log = logging.getLogger(__name__)

COMMAND = ["python", "-m", container.__name__]


@contextmanager
def gated_container(operator: Any, context: Any) -> Iterator[None]:
    """Around the operator's `execute`. The window opens as late as it can: when the command is built."""
    config, job = operator.profile_config, job_of(operator, context)
    mapping = mapping_of(config)
    assert mapping
    engine: Engine = Docker(operator) if mode_of(type(operator)) == "DOCKER" else Kubernetes(operator)

    def launch(command: list[str], env: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
        rules, parameters = prepare(job, mapping)
        profile, node = mapping.profile, _own_node(operator)
        if warehouse := plain(node.get("config", {}).get("snowflake_warehouse")):
            profile["warehouse"] = warehouse
        login = _encoded(logins.packed(parameters()))
        mask_secret(login)
        window = _reserve(job, rules, plain(profile.get("warehouse")), node)
        ending.callback(lambda: _settle(window, engine.log))
        profiles = {
            config.profile_name: {"target": config.target_name, "outputs": {config.target_name: profile}}
        }
        papers = {container.TICKET: window.ticket.encoded(), container.PROFILES: _encoded(profiles)}
        return [*COMMAND, *command[1:]], {**env, **papers, **engine.secret(container.LOGIN, login)}

    with (
        job.running(mapping.options),
        ExitStack() as ending,
        engine.adapted(COMMAND[0]),
        overriding(operator, _dex_launch=launch),
    ):
        yield


def _own_node(operator: Any) -> dict[str, Any]:
    """The node that Cosmos made the task for. A model's test task is given the model's, but does not run it."""
    node: dict[str, Any] = operator.extra_context.get("dbt_node_config") or {}
    return node if operator.base_cmd != ["test"] or node.get("resource_type") == "test" else {}


def _reserve(job: Job, rules: Rules, warehouse: str | None, node: dict[str, Any]) -> RemoteWindow:
    name, meta = node.get("unique_id") or "", node.get("config", {}).get("meta") or {}
    budget = node_budget(rules.link.policy, name, meta.get("dex"))
    try:
        warehouse = parse_name(warehouse)[-1] if warehouse else None
    except ValueError as error:
        raise DexRefusal("warehouse_not_listed", f"The task's warehouse is not a name: {error}") from None
    return RemoteWindow(job.gate, replace(rules, budget=budget or rules.budget), warehouse, name)


def _settle(window: RemoteWindow, lines: list[str]) -> None:
    receipt = Receipt.found(lines, window.ticket.window.id)
    if receipt is None:
        log.warning(
            "The container's log has no receipt, so its window is charged in full. If `%s` did not start, add "
            "`pip install --no-deps airflow-dex` to the image.",
            " ".join(COMMAND),
        )
    window.settle(receipt)


def _encoded(value: Any) -> str:
    return base64.b64encode(json.dumps(value, default=str).encode()).decode()
