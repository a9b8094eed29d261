"""Finds a Snowflake login for a terminal that has no Airflow connection, in the order that dex does."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from ruamel.yaml import YAML, YAMLError
from snowflake.connector.config_manager import CONFIG_MANAGER

from airflow_dex.dbt_tools.profile_values import MissingVariable, rendered
from airflow_dex.exceptions import DexRefusal
from airflow_dex.runtime import credentials

Login = dict[str, Any]

_KEYS = (
    "account user password role warehouse database schema authenticator token token_file_path host port "
    "workload_identity_provider private_key private_key_file private_key_file_pwd"
)
_ALIASES = {
    "private_key_path": "private_key_file",
    "private_key_passphrase": "private_key_file_pwd",
    "private_key_raw": "private_key",
}


def discover(conn_id: str, connection_name: str | None) -> tuple[str, Login]:
    """Where the login came from, and the connector's arguments."""
    for source, login in _candidates(connection_name):
        if login.get("account"):
            return source, _usable(login)
    raise DexRefusal(
        "credentials",
        f"No Snowflake login was found. Create the Airflow connection {conn_id!r}; or add one to "
        "~/.snowflake/connections.toml and name it in snowflake.connection_name; or set SNOWFLAKE_ACCOUNT, "
        "SNOWFLAKE_USER and a credential; or run this beside a dbt profiles.yml with a Snowflake target.",
    )


def _candidates(connection_name: str | None) -> Iterator[tuple[str, Login]]:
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
    variables = {key: os.environ.get(f"SNOWFLAKE_{key.upper()}") for key in (*_KEYS.split(), *_ALIASES)}
    yield "environment", {key: value for key, value in variables.items() if value}
    for folder in filter(None, (os.environ.get("DBT_PROFILES_DIR"), ".", "~/.dbt")):
        if (path := Path(folder).expanduser() / "profiles.yml").is_file():
            yield "dbt profile", _dbt_target(path)


def _dbt_target(path: Path) -> Login:
    """The default target of the profile that the project here uses, or else of the first Snowflake one."""
    render = partial(rendered, env=os.environ, variables={})
    try:
        yaml, project = YAML(typ="safe", pure=True), Path("dbt_project.yml")
        profiles = yaml.load(path) or {}
        wanted = yaml.load(project).get("profile") if project.is_file() else None
        for name, profile in profiles.items():
            target = profile.get("outputs", {}).get(render(profile.get("target", "default")), {})
            if target.get("type") == "snowflake" and wanted in (None, name):
                return {key: render(target[key]) for key in (*_KEYS.split(), *_ALIASES) if key in target}
    except MissingVariable as name:
        raise DexRefusal("credentials", f"{path} needs the environment variable {name}. Set it.") from None
    except (YAMLError, TemplateError, AttributeError) as error:
        # The parser's own message quotes the line, which may hold a password.
        raise DexRefusal(
            "credentials", f"{path} cannot be read ({type(error).__name__}). Check it with `dbt debug`."
        ) from None
    return {}


def _usable(found: Login) -> Login:
    login = {_ALIASES.get(key, key): value for key, value in found.items()}
    passphrase = login.pop("private_key_file_pwd", None)
    if path := login.pop("private_key_file", None):
        credentials.check_key_file(path)
    if path or login.get("private_key"):
        login["private_key"] = credentials.private_key(path, login.get("private_key"), passphrase)
    return login
