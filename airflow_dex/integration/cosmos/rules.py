"""What a dbt task runs under, in whichever mode: its connection, its policy and its nodes' budgets."""

from __future__ import annotations

from typing import Any

from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.gate.session import Rules
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import display
from airflow_dex.integration.cosmos.mapping import DexSnowflakeProfileMapping
from airflow_dex.integration.task.gate_context import GateContext, Parameters, priced
from airflow_dex.integration.task.logins import parameters_of


def prepare(gate_context: GateContext, mapping: DexSnowflakeProfileMapping) -> tuple[Rules, Parameters]:
    """Also gives the mapping the policy's warehouse, database and schema."""
    parameters = parameters_of(SnowflakeHook(snowflake_conn_id=mapping.conn_id, role=mapping.role))
    rules = gate_context.rules(gate_context.account(mapping.conn_id, parameters), mapping.options)
    policy = rules.account.policy
    listed = policy.snowflake
    named = {"warehouse": listed.warehouse, "database": listed.dev_database, "schema": listed.dev_schema}
    mapping.defaults = {field: display(name) for field, name in named.items() if name}
    pin, usual = mapping.defaults.get("warehouse"), parameters().get("warehouse") or None
    mapping.defaults["warehouse"] = gate_context.gate.mode.warehouse(policy, pin, usual)
    return rules, parameters


def node_budget(policy: Policy, node: str, meta: Any) -> Amount | None:
    """`meta` is the node's `meta.dex`."""
    if meta is None:
        return None
    if not isinstance(meta, dict) or meta.keys() != {"budget"}:
        raise DexRefusal("policy_invalid", f"{node}: write meta.dex as {{budget: 10m}}.")
    return priced(policy, meta["budget"], f"{node}: meta.dex.budget")
