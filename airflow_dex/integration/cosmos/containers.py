"""KUBERNETES and DOCKER modes: the worker reserves and settles, and the container keeps to that reservation."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from airflow.sdk.log import mask_secret

from airflow_dex.executions import logins
from airflow_dex.executions.container import COMMAND, LOGIN, PROFILES, RESERVATION
from airflow_dex.executions.container.on_worker import ContainerRun
from airflow_dex.executions.dbt.settings import NodeSettings
from airflow_dex.integration.cosmos.engines import Docker, Engine, Kubernetes
from airflow_dex.integration.cosmos.mapping import rendered
from airflow_dex.integration.cosmos.modes import mode_of, own_node
from airflow_dex.integration.cosmos.profiles import mapping_of
from airflow_dex.integration.cosmos.rules import prepare
from airflow_dex.integration.task.task_context import gate_context_of
from airflow_dex.integration.wrap import overriding

log = logging.getLogger(__name__)


@contextmanager
def gated_container(operator: Any, context: Any) -> Iterator[None]:
    """Gate a container operator's `execute`. The window opens as late as possible: when the command is built."""
    config, gate_context = operator.profile_config, gate_context_of(operator, context)
    mapping = mapping_of(config)
    assert mapping
    engine: Engine = Docker(operator) if mode_of(type(operator)) == "DOCKER" else Kubernetes(operator)

    def launch(command: list[str], env: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
        rules, parameters = prepare(gate_context, mapping, env, operator.vars)
        profile, node = mapping.profile, own_node(operator)
        if warehouse := node.get("config", {}).get("snowflake_warehouse"):
            profile["warehouse"] = warehouse
        mask_secret(login := logins.packed(parameters()))
        policy, budget = rules.account.policy, rules.budget
        with rules.account.mode.warn_on_refusal():
            budget = NodeSettings.of(node.get("unique_id") or "", node).budget_under(policy) or budget
        others = mapping.container_warehouses
        names = map(logins.warehouse_name, [others] if isinstance(others, str) else others)
        variables = operator.vars if isinstance(operator.vars, dict) else {}
        own = logins.warehouse_name(rendered(profile.get("warehouse"), env, variables))
        run = ContainerRun(
            gate_context.gate, replace(rules, budget=budget), own, engine.stop, [*filter(None, names)]
        )
        ending.push(lambda error, *_: _settle(run, engine, succeeded=error is None))
        profiles = {
            config.profile_name: {"target": config.target_name, "outputs": {config.target_name: profile}}
        }
        kept = {name: value for name, value in env.items() if name not in mapping.secret_variables}
        given = {RESERVATION: run.message.encoded(), PROFILES: logins.packed(profiles)}
        return [*COMMAND, *command[1:]], {**kept, **given, **engine.secret(LOGIN, login)}

    with (
        gate_context.running(mapping.options, runs_client=True),
        ExitStack() as ending,
        engine.adapted(COMMAND[0]),
        overriding(operator, _dex_launch=launch),
    ):
        yield


def _settle(run: ContainerRun, engine: Engine, *, succeeded: bool) -> None:
    if not engine.may_have_started:
        run.withdraw()
    elif not run.settle(engine.log, has_exited=engine.has_exited, succeeded=succeeded):
        log.warning(
            "The container's log has no outcome, so it is charged for its warehouses' uptime. If `%s` did "
            "not start, add h11 and the airflow-dex wheel to the image, with `pip install --no-deps`.",
            " ".join(COMMAND),
        )
