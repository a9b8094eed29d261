"""KUBERNETES and DOCKER modes: the worker reserves and settles, and the container keeps to that reservation."""

from __future__ import annotations

import base64
import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from airflow.sdk.log import mask_secret

from airflow_dex.core.gate.session import Rules
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.client.dbt_airflow_dex import logins
from airflow_dex.executions.container import COMMAND, LOGIN, PROFILES, RESERVATION
from airflow_dex.executions.container.on_worker import ContainerRun
from airflow_dex.guard import parse_name
from airflow_dex.integration.cosmos.engines import Docker, Engine, Kubernetes, overriding
from airflow_dex.integration.cosmos.mapping import plain
from airflow_dex.integration.cosmos.modes import mode_of
from airflow_dex.integration.cosmos.profiles import mapping_of
from airflow_dex.integration.cosmos.rules import node_budget, prepare
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.task_context import gate_context_of

log = logging.getLogger(__name__)


@contextmanager
def gated_container(operator: Any, context: Any) -> Iterator[None]:
    """Around the operator's `execute`. The window opens as late as it can: when the command is built."""
    config, gate_context = operator.profile_config, gate_context_of(operator, context)
    mapping = mapping_of(config)
    assert mapping
    engine: Engine = Docker(operator) if mode_of(type(operator)) == "DOCKER" else Kubernetes(operator)

    def launch(command: list[str], env: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
        rules, parameters = prepare(gate_context, mapping)
        profile, node = mapping.profile, _own_node(operator)
        if warehouse := plain(node.get("config", {}).get("snowflake_warehouse")):
            profile["warehouse"] = warehouse
        login = _encoded(logins.packed(parameters()))
        mask_secret(login)
        run = _reserve(gate_context, rules, plain(profile.get("warehouse")), node)
        ending.callback(lambda: _settle(run, engine.log))
        profiles = {
            config.profile_name: {"target": config.target_name, "outputs": {config.target_name: profile}}
        }
        given = {RESERVATION: run.message.encoded(), PROFILES: _encoded(profiles)}
        return [*COMMAND, *command[1:]], {**env, **given, **engine.secret(LOGIN, login)}

    with (
        gate_context.running(mapping.options, runs_dbt=True),
        ExitStack() as ending,
        engine.adapted(COMMAND[0]),
        overriding(operator, _dex_launch=launch),
    ):
        yield


def _own_node(operator: Any) -> dict[str, Any]:
    """The node that Cosmos made the task for. A model's test task is given the model's, but does not run it."""
    node: dict[str, Any] = operator.extra_context.get("dbt_node_config") or {}
    return node if operator.base_cmd != ["test"] or node.get("resource_type") == "test" else {}


def _reserve(
    gate_context: GateContext, rules: Rules, warehouse: str | None, node: dict[str, Any]
) -> ContainerRun:
    name, meta = node.get("unique_id") or "", node.get("config", {}).get("meta") or {}
    budget = node_budget(rules.account.policy, name, meta.get("dex"))
    try:
        warehouse = parse_name(warehouse)[-1] if warehouse else None
    except ValueError as error:
        raise DexRefusal("warehouse_not_listed", f"The task's warehouse is not a name: {error}") from None
    return ContainerRun(gate_context.gate, replace(rules, budget=budget or rules.budget), warehouse, name)


def _settle(run: ContainerRun, lines: list[str]) -> None:
    if not run.settle(lines):
        log.warning(
            "The container's log has no outcome, so its window is charged in full. If `%s` did not start, add "
            "`pip install --no-deps airflow-dex` to the image.",
            " ".join(COMMAND),
        )


def _encoded(value: Any) -> str:
    return base64.b64encode(json.dumps(value, default=str).encode()).decode()
