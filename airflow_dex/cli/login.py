"""Reads a command's policy, and logs in to Snowflake."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from airflow.providers.common.compat.sdk import AirflowNotFoundException
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from snowflake.connector.errors import Error

from airflow_dex.cli import discovery
from airflow_dex.cli.confirm import confirmed
from airflow_dex.cli.policy import live_policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.logins import Parameters
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import parameters_of
from airflow_dex.tools.context import ToolContext


@contextmanager
def logged_in(args: Namespace) -> Iterator[ToolContext]:
    """A command's own budget covers all that it costs, the idle tail included."""
    gate_context = GateContext(live=live_policy(args.config))
    gate_context.is_command = True
    gate_context.gate.pay_own_bill()
    source, parameters = _login(args.conn_id, gate_context.policy(args.conn_id).snowflake.connection_name)
    context = ToolContext(gate_context, args.conn_id, parameters)
    account = context.account
    context.ask = partial(confirmed, args, account.policy)
    try:
        account.metadata.open()
    except Error as error:
        raise DexRefusal(
            "credentials", f"The login from the {source} failed: {error.msg} Correct it."
        ) from None
    try:
        yield context
    finally:
        gate_context.close()


def _login(conn_id: str, connection_name: str | None) -> tuple[str, Parameters]:
    """Where the login was found, and its parameters."""
    hook = SnowflakeHook(snowflake_conn_id=conn_id)
    try:
        hook.get_connection(conn_id)
    except AirflowNotFoundException:
        if conn_id != hook.default_conn_name:
            raise DexRefusal(
                "credentials", f"Airflow has no connection {conn_id!r}. Correct --conn-id."
            ) from None
        source, login = discovery.discover(conn_id, connection_name)
        return source, login.copy
    return "Airflow connection", parameters_of(hook)
