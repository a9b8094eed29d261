"""The variables that lead a client in another process to the proxy, and keep the credential from it."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, unquote_plus

from airflow_dex.executions.dbt import profile
from airflow_dex.executions.logins import Arguments, secrets_in
from airflow_dex.executions.proxy import tunnel
from airflow_dex.executions.proxy.acceptor import HOST

log = logging.getLogger(__name__)

_PLUGIN_FOLDER = Path(profile.__file__).with_name("plugin")

_CREDENTIAL = re.compile(
    r"SNOW(FLAKE|SQL)_(PASSWORD|PWD|AUTHENTICATOR|TOKEN(_FILE_PATH)?|PRIVATE_KEY(_RAW|_FILE|_PATH|_PASSPHRASE|_FILE_PWD)?)"
)
_SNOWFLAKE_CONNECTION = re.compile(r'^\s*snowflake://|"conn_type"\s*:\s*"snowflake"', re.IGNORECASE)
_SHORTEST_SECRET = 8
"""A shorter secret, like a plain word such as `postgres`, may be in a variable by chance."""
_NAMES_A_SECRET = re.compile("PASS|PWD|SECRET|TOKEN", re.IGNORECASE)
_SETTING = r"""(?i:pass\w*|pwd|secret|token)[\\"']*[\s=:,]+[\\"']*"""
_OWN_PROXY = re.compile("(HTTPS?|ALL)_PROXY", re.IGNORECASE)


def for_client(
    env: Mapping[str, Any], port: int, secret: str, login: Arguments, hidden: Collection[str] = ()
) -> dict[str, Any]:
    """Return a client's environment, without the `hidden` variables, any Snowflake connection or `login`'s secrets."""
    connections = [
        name
        for name, value in env.items()
        if name.startswith("AIRFLOW_CONN_") and _SNOWFLAKE_CONNECTION.search(str(value))
    ]
    kept = without(env, [*hidden, *connections, *filter(_CREDENTIAL.fullmatch, env)], secrets_in(login))
    path = os.pathsep.join(filter(None, [str(_PLUGIN_FOLDER), str(env.get("PYTHONPATH") or "")]))
    # As in the connector, a proxy in the environment comes before the connection's.
    has_own_proxy = env.get("https_proxy") or env.get("HTTPS_PROXY")
    if not has_own_proxy and (way := tunnel.arguments_for_client(login, secret)):
        user = f"{way['proxy_user']}:{way['proxy_password']}@" if "proxy_user" in way else ""
        kept["HTTPS_PROXY"] = f"http://{user}{way['proxy_host']}:{way['proxy_port']}"
    return {**kept, **no_proxy(env), "PYTHONPATH": path, profile.PORT: str(port), profile.SECRET: secret}


def without(env: Mapping[str, Any], names: Collection[str], secrets: Collection[str]) -> dict[str, Any]:
    """Leave out the named variables, and any that holds one of the secrets. The client's own proxy stays.

    >>> without({"URL": "postgres://u:bin@h/d", "PGPASSWORD": "bin", "PATH": "/usr/bin", "DIR": "bin"}, [], ["bin"])
    {'PATH': '/usr/bin', 'DIR': 'bin'}
    """
    holding = {
        name
        for name, value in env.items()
        if not _OWN_PROXY.fullmatch(name) and any(_holds(name, str(value), secret) for secret in secrets)
    }
    if unexpected := sorted(holding.difference(names)):
        log.info(
            "These variables hold a connection's secret, and are not passed on: %s", ", ".join(unexpected)
        )
    return {name: value for name, value in env.items() if name not in holding and name not in names}


def _holds(name: str, value: str, secret: str) -> bool:
    """Whether a value holds the secret. A short or plain secret counts only in a password's position.

    >>> _holds("ARGS", "-p s3cret-enough", "s3cret-enough"), _holds("PATH", "/lib/postgresql", "postgres")
    (True, False)
    """
    is_long = len(secret) >= _SHORTEST_SECRET
    if value.strip() == secret.strip():
        return is_long or bool(_NAMES_A_SECRET.search(name))
    pattern = "|".join(map(re.escape, {secret, json.dumps(secret)[1:-1]}))
    if not is_long or (secret.isalpha() and secret.islower()):
        in_url, in_pgpass = rf"://[^/:]*:(?:{pattern})@", rf"^(?:[^:\n]*:){{4}}(?:{pattern})$"
        pattern = rf"{in_url}|{in_pgpass}|{_SETTING}(?:{pattern})(?!\w)"
    return any(
        re.search(pattern, text, re.MULTILINE) for text in {value, unquote(value), unquote_plus(value)}
    )


def exempt_loopback() -> None:
    """Add loopback to this process's `no_proxy`, for a client in this process or in its children."""
    os.environ.update(no_proxy(os.environ))


def no_proxy(env: Mapping[str, Any]) -> dict[str, str]:
    """Return the `no_proxy` variables with loopback added.

    With HTTP_PROXY set, a driver would send even loopback there. Its other settings stay, for cloud storage.

    >>> no_proxy({"NO_PROXY": "localhost"})
    {'no_proxy': 'localhost,127.0.0.1', 'NO_PROXY': 'localhost,127.0.0.1'}
    """
    either = env.get("no_proxy") or env.get("NO_PROXY") or ""
    lists = {name: str(env.get(name) or either) for name in ("no_proxy", "NO_PROXY")}
    return {
        name: hosts if hosts == "*" or HOST in hosts.split(",") else f"{hosts},{HOST}".lstrip(",")
        for name, hosts in lists.items()
    }
