"""Runs dbt on the worker, in a subprocess or under dbtRunner, with the task's proxy as its Snowflake."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from airflow.sdk.log import mask_secret

from airflow_dex.core.gate.account import AccountContext
from airflow_dex.executions.dbt import profile
from airflow_dex.executions.dbt.invocation import Invocation
from airflow_dex.executions.dbt.sessions import DbtSessions
from airflow_dex.executions.dbt.subjects import is_full_refresh
from airflow_dex.executions.logins import open_for_client
from airflow_dex.executions.proxy import environment
from airflow_dex.executions.proxy.commands import refusing_orphans
from airflow_dex.executions.proxy.proxy import Proxy
from airflow_dex.integration import patches
from airflow_dex.integration.cosmos import producer
from airflow_dex.integration.cosmos.profiles import mapping_of
from airflow_dex.integration.cosmos.rules import prepare
from airflow_dex.integration.task.settings import without_ledger
from airflow_dex.integration.task.task_context import gate_context_of
from airflow_dex.integration.wrap import overriding, restoring_environ


@contextmanager
def gated_dbt(operator: Any, env: dict[str, Any], context: Any) -> Iterator[dict[str, Any]]:
    """Gate an operator's `run_command`, and yield the environment for dbt."""
    mapping, gate_context = mapping_of(operator.profile_config), gate_context_of(operator, context)
    assert mapping
    gate = gate_context.gate
    dbt = DbtSessions(gate, charges_each_node=producer.is_producer(operator))
    with (
        gate_context.running(mapping.options, runs_client=True),
        producer.handing_over(operator, gate_context, dbt) as read_log,
        # For OpenLineage, Cosmos copies dbt's environment into this process's and leaves it there.
        restoring_environ(profile.PORT, profile.SECRET, "PYTHONPATH"),
        Proxy(gate, dbt) as proxy,
    ):
        rules, parameters = prepare(gate_context, mapping, env, operator.vars)

        def log_in(wanted: dict[str, Any], _: str) -> Any:
            patches.require("proxy")
            return open_for_client(gate, rules, parameters, wanted)

        mask_secret(secret := proxy.invite(log_in))
        with overriding(operator, _dex_invoke=partial(_invoke, proxy, rules.account, read_log)):
            yield environment.for_client(
                without_ledger(env), proxy.port, secret, parameters(), mapping.secret_variables
            )


def _invoke(
    proxy: Proxy,
    account: AccountContext,
    read_log: Callable[[], None],
    run: Callable[..., Any],
    command: list[str],
    env: Any,
    cwd: str,
    *,
    in_process: bool,
) -> Any:
    """Run one dbt command behind the proxy. `dbt deps` comes here too."""
    dbt = proxy.dbt
    seen = {**os.environ, **env} if in_process else env
    dbt.invocation = Invocation(command, seen, cwd)
    dbt.is_full_refresh = is_full_refresh(" ".join(command), seen)
    with ExitStack() as stack:
        if in_process:
            import_module("airflow_dex.executions.dbt.plugin.dbt_airflow_dex")
        else:
            # While dbt starts, the gate can log in. Where that is unsafe, it can still load the connector.
            if not (account.mode.records and account.read_ahead()):
                threading.Thread(target=import_module, args=["snowflake.connector"], daemon=True).start()
            stack.enter_context(refusing_orphans(proxy))
        result = run(stack.enter_context(dbt.invocation.naming_nodes()), env, cwd)
        dbt.read_results()
        read_log()
        return result
