"""The variables that lead a client in another process to the proxy, and keep the credential from it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from airflow_dex.executions.dbt import profile
from airflow_dex.executions.logins import Arguments, secrets_in
from airflow_dex.executions.proxy.server import HOST

_PLUGIN_FOLDER = Path(profile.__file__).with_name("plugin")

_CREDENTIAL = re.compile(
    r"SNOW(FLAKE|SQL)_(PASSWORD|PWD|AUTHENTICATOR|TOKEN(_FILE_PATH)?|PRIVATE_KEY(_RAW|_FILE|_PATH|_PASSPHRASE|_FILE_PWD)?)"
)
_SHORTEST_SECRET = 8
"""A variable that equals a shorter one may do so by chance."""


def for_client(
    env: Mapping[str, Any], port: int, secret: str, login: Arguments, hidden: Collection[str] = ()
) -> dict[str, Any]:
    """`login` is the real one. Variables that hold its secrets are left out, and so are the `hidden` ones."""
    real = {each for each in secrets_in(login) if len(each) >= _SHORTEST_SECRET}
    kept = {
        name: value
        for name, value in env.items()
        if not (name in hidden or value in real or _CREDENTIAL.fullmatch(name))
    }
    path = os.pathsep.join(filter(None, [str(_PLUGIN_FOLDER), str(env.get("PYTHONPATH") or "")]))
    if login.get("proxy_host"):  # Results and PUT go to cloud storage from the client itself.
        kept.setdefault("HTTPS_PROXY", f"http://{login['proxy_host']}:{login.get('proxy_port') or 80}")
    return {**kept, **no_proxy(env), "PYTHONPATH": path, profile.PORT: str(port), profile.SECRET: secret}


def exempt_loopback() -> None:
    """For a client in this process, or in one that it starts by itself."""
    os.environ.update(no_proxy(os.environ))


def no_proxy(env: Mapping[str, Any]) -> dict[str, str]:
    """With HTTP_PROXY set, a driver sends even loopback there. Its other settings stay, for cloud storage.

    >>> no_proxy({"NO_PROXY": "localhost"})
    {'no_proxy': 'localhost,127.0.0.1', 'NO_PROXY': 'localhost,127.0.0.1'}
    """
    either = env.get("no_proxy") or env.get("NO_PROXY") or ""
    lists = {name: str(env.get(name) or either) for name in ("no_proxy", "NO_PROXY")}
    return {
        name: hosts if hosts == "*" or HOST in hosts.split(",") else f"{hosts},{HOST}".lstrip(",")
        for name, hosts in lists.items()
    }
