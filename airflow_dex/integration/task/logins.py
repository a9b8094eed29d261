"""The connector's arguments for an Airflow connection, as the stock hook builds them."""

from __future__ import annotations

import os
from typing import Any

from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from snowflake.connector.errors import Error

from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.logins import Parameters, PrivateKey
from airflow_dex.guard import parse_name
from airflow_dex.integration import patches
from airflow_dex.integration.task import credentials
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.options import Options


def parameters_of(hook: SnowflakeHook) -> Parameters:
    has_passed = False

    def key_as_written() -> list[str | None]:
        connection = hook.get_connection(hook.get_conn_id())
        path, inline = (
            hook._get_field(connection.extra_dejson, f"private_key_{form}") for form in ("file", "content")
        )
        return credentials.as_written(path, inline, connection.password)

    def read(is_checked: bool) -> dict[str, Any]:
        nonlocal has_passed
        if is_checked and not has_passed:
            patches.require("hook")
            connection = hook.get_connection(hook.get_conn_id())
            if path := hook._get_field(connection.extra_dejson, "private_key_file"):
                credentials.check_key_file(path)
            has_passed = True
        given = hook._get_conn_params()
        if is_checked and credentials.method(given) == "sso" and not os.isatty(0):
            raise DexRefusal(
                "credentials",
                "Browser SSO needs a person at a terminal. Give this connection a key pair, a token, "
                "OAuth or a workload identity.",
            )
        if isinstance(key := given.get("private_key"), bytes):
            return {**given, "private_key": PrivateKey.of(key, key_as_written)}
        return given

    return credentials.CheckedLogin(read)


def connect(
    gate_context: GateContext,
    hook: SnowflakeHook,
    options: Options,
    arguments: dict[str, Any] | None = None,
    *,
    keep_warehouse: bool = False,
) -> Any:
    """Open a gated connection, by default with the Airflow connection's own arguments.

    None if observe mode cannot follow this connection, which then has to be made without the gate.
    """
    conn_id, parameters = hook.get_conn_id(), parameters_of(hook)
    # An error of the connector's is the task's own login failing. A second attempt could lock its user out.
    with gate_context.ignore_errors_if_observing(conn_id, but=Error):
        if gate_context.observes(conn_id):  # Otherwise its failure would be put on record as a refusal.
            patches.require("connector")
            gate_context.account(conn_id, parameters)
        if arguments:
            with gate_context.refusing(options):
                gate_context.arguments(conn_id, parameters)  # It checks the credential.
        login = arguments.copy if arguments else parameters
        named = None if keep_warehouse else hook.warehouse
        return gate_context.connect(conn_id, login, options, named, keep_warehouse=keep_warehouse)
    return None


def parameters_for(conn_id: str) -> Parameters:
    return parameters_of(SnowflakeHook(snowflake_conn_id=conn_id))


def account_of(gate_context: GateContext, conn_id: str) -> AccountContext:
    return gate_context.account(conn_id, parameters_for(conn_id))


def listed_warehouse(account: AccountContext, written: str | None) -> str:
    """The warehouse that a task names, or else the pin."""
    try:
        name = parse_name(written)[-1] if written else account.policy.snowflake.warehouse
    except ValueError as error:
        raise DexRefusal("bad_argument", f"warehouse is not a name: {error}") from None
    return refusals.must_be_listed(account.policy, name)
