"""Finds a dbt task's rules and login, in any execution mode."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_dex.core.gate.session import Rules
from airflow_dex.executions.logins import Parameters
from airflow_dex.guard import display
from airflow_dex.integration.cosmos.mapping import DexSnowflakeProfileMapping
from airflow_dex.integration.task.gate_context import GateContext


def prepare(
    gate_context: GateContext,
    mapping: DexSnowflakeProfileMapping,
    env: Mapping[str, Any] | None = None,
    variables: Any = None,
) -> tuple[Rules, Parameters]:
    """Return the task's rules and login, and give the mapping the policy's warehouse, database and schema.

    `env` and `variables` are dbt's.
    """
    parameters = mapping.login(env or {}, variables if isinstance(variables, dict) else {})
    rules = gate_context.rules(gate_context.account(mapping.conn_id, parameters), mapping.options)
    policy = rules.account.policy
    listed = policy.snowflake
    named = {"warehouse": listed.warehouse, "database": listed.dev_database, "schema": listed.dev_schema}
    mapping.defaults = {field: display(name) for field, name in named.items() if name}
    pin, usual = mapping.defaults.get("warehouse"), parameters().get("warehouse") or None
    mapping.defaults["warehouse"] = rules.account.mode.warehouse(pin, usual)
    return rules, parameters
