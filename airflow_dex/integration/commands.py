"""Gives any command a gated way to Snowflake, in place of the connection's credential."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from airflow_dex.executions.dbt.sessions import DbtSessions
from airflow_dex.executions.dbt.subjects import is_full_refresh
from airflow_dex.executions.logins import Parameters, open_for_client
from airflow_dex.executions.proxy import environment
from airflow_dex.executions.proxy.commands import refusing_orphans, settings_for_any_client
from airflow_dex.executions.proxy.proxy import Proxy
from airflow_dex.guard import display
from airflow_dex.integration import patches
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.options import Options
from airflow_dex.integration.task.settings import without_ledger


@contextmanager
def gated_command(
    gate_context: GateContext,
    conn_id: str,
    parameters: Parameters,
    options: Options,
    command: str,
    env: Mapping[str, Any],
    warehouse: str | None = None,
) -> Iterator[dict[str, str]]:
    """Serve the proxy, and yield the environment for the command. `warehouse` is the one that the task names."""
    patches.require("proxy")
    gate, given = gate_context.gate, gate_context.arguments(conn_id, parameters)
    rules = gate_context.rules(gate_context.account(conn_id, parameters), options)
    policy = rules.account.policy
    pin = policy.snowflake.warehouse and display(policy.snowflake.warehouse)
    place = {key: given.get(key) for key in ("account", "role", "database", "schema")}
    place["warehouse"] = gate.mode(policy).warehouse(warehouse or pin, warehouse or given.get("warehouse"))
    place["user"] = given.get("user") or "unnamed"
    dbt = DbtSessions(gate)
    dbt.is_full_refresh = is_full_refresh(command, env)
    with Proxy(gate, dbt) as proxy, refusing_orphans(proxy):
        secret = proxy.invite(lambda wanted, _: open_for_client(gate, rules, parameters, wanted))
        kept = environment.for_client(
            without_ledger(env), proxy.port, secret, given, [f"AIRFLOW_CONN_{conn_id.upper()}"]
        )
        with settings_for_any_client(proxy.port, secret, place, command, env) as settings:
            yield {**kept, **settings}
