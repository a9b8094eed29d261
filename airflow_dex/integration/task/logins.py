"""The connector's arguments for an Airflow connection, as the stock hook builds them."""

from __future__ import annotations

import os
from typing import Any

from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.logins import Parameters
from airflow_dex.guard import parse_name
from airflow_dex.integration import patches
from airflow_dex.integration.task import credentials
from airflow_dex.integration.task.gate_context import GateContext


def parameters_of(hook: SnowflakeHook) -> Parameters:
    checked = False

    def parameters() -> dict[str, Any]:
        nonlocal checked
        if not checked:
            patches.require("hook")
            connection = hook.get_connection(hook.get_conn_id())
            if path := hook._get_field(connection.extra_dejson, "private_key_file"):
                credentials.check_key_file(path)
            checked = True
        given = hook._get_conn_params()
        if credentials.method(given) == "sso" and not os.isatty(0):
            raise DexRefusal(
                "credentials",
                "Browser SSO needs a person at a terminal. Give this connection a key pair, a token, "
                "OAuth or a workload identity.",
            )
        return given

    return parameters


def account_of(gate_context: GateContext, conn_id: str) -> AccountContext:
    return gate_context.account(conn_id, parameters_of(SnowflakeHook(snowflake_conn_id=conn_id)))


def listed_warehouse(account: AccountContext, written: str | None) -> str:
    """The warehouse that a task names, or else the pin."""
    try:
        name = parse_name(written)[-1] if written else account.policy.snowflake.warehouse
    except ValueError as error:
        raise DexRefusal("bad_argument", f"warehouse is not a name: {error}") from None
    return refusals.must_be_listed(account.policy, name)
