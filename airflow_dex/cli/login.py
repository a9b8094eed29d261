"""Logs a command in to Snowflake, with an Airflow connection or else with a login found as dex finds one."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import AirflowNotFoundException
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from snowflake.connector.config_manager import CONFIG_MANAGER
from snowflake.connector.errors import Error

from airflow_dex.cli.confirm import confirmed
from airflow_dex.cli.policy import live_policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.logins import Parameters
from airflow_dex.integration.dbt_files import LOGIN_FIELDS, ProfilesFile, read_yaml
from airflow_dex.integration.task import credentials
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.logins import parameters_of
from airflow_dex.tools.context import ToolContext

Login = dict[str, Any]


@contextmanager
def logged_in(args: Namespace) -> Iterator[ToolContext]:
    """Log in and yield a command's context. The command's own budget covers the idle tail too."""
    gate_context = GateContext(live=live_policy(args.config))
    gate_context.is_command = True
    gate_context.gate.pay_own_bill()
    source, parameters = _find_login(
        args.conn_id, gate_context.policy(args.conn_id).snowflake.connection_name
    )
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


def _find_login(conn_id: str, connection_name: str | None) -> tuple[str, Parameters]:
    """Return where the login was found, and its parameters."""
    hook = SnowflakeHook(snowflake_conn_id=conn_id)
    try:
        hook.get_connection(conn_id)
    except AirflowNotFoundException:
        if conn_id != hook.default_conn_name:
            raise DexRefusal(
                "credentials", f"Airflow has no connection {conn_id!r}. Correct --conn-id."
            ) from None
        source, login = _discover(conn_id, connection_name)
        return source, login.copy
    return "Airflow connection", parameters_of(hook)


def _discover(conn_id: str, connection_name: str | None) -> tuple[str, Login]:
    """Find a login without Airflow. Return where it was found, and the connector's arguments."""
    for source, login in _candidate_logins(connection_name):
        if login.get("account"):
            return source, credentials.usable(login)
    raise DexRefusal(
        "credentials",
        f"No Snowflake login was found. Create the Airflow connection {conn_id!r}; or add one to "
        "~/.snowflake/connections.toml and name it in snowflake.connection_name; or set SNOWFLAKE_ACCOUNT, "
        "SNOWFLAKE_USER and a credential; or run this beside a dbt profiles.yml with a Snowflake target.",
    )


def _candidate_logins(connection_name: str | None) -> Iterator[tuple[str, Login]]:
    """Yield the possible logins in dex's order: connections.toml, the environment, then dbt's profiles."""
    config: Any = CONFIG_MANAGER
    named = dict(config["connections"])
    if connection_name and connection_name not in named:
        raise DexRefusal(
            "credentials",
            f"snowflake.connection_name is {connection_name!r}, but connections.toml has "
            f"{', '.join(named) or 'no connections'}. Add it there, or correct the name.",
        )
    yield (
        "connections.toml",
        dict(named.get(connection_name or config["default_connection_name"], {})),
    )
    variables = {key: os.environ.get(f"SNOWFLAKE_{key.upper()}") for key in LOGIN_FIELDS}
    yield "environment", {key: value for key, value in variables.items() if value}
    for folder in filter(None, (os.environ.get("DBT_PROFILES_DIR"), ".", "~/.dbt")):
        if (path := Path(folder).expanduser() / "profiles.yml").is_file():
            yield "dbt profile", _dbt_target(path)


def _dbt_target(path: Path) -> Login:
    """Return the default target of the current project's profile, or else of the first Snowflake profile."""
    profiles, project = ProfilesFile(path, os.environ, {}, "credentials"), Path("dbt_project.yml")
    wanted = read_yaml(project, "credentials").get("profile") if project.is_file() else None
    for name in profiles.names if wanted is None else [str(wanted)]:
        _, target = profiles.target(name)
        if target and profiles.render(target.get("type")) == "snowflake":
            return profiles.login(target)
    return {}
