"""Serves the proxy to a command in another process."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from airflow_dex.executions.dbt.profile import through_proxy
from airflow_dex.executions.proxy import orphans
from airflow_dex.executions.proxy.acceptor import HOST
from airflow_dex.executions.proxy.proxy import Proxy

_PROFILE = "airflow_dex"
_TARGET = re.compile(r"""(?:--target[=\s]|\s-t\s|DBT_TARGET=)\s*["']?([\w-]+)""")


@contextmanager
def refusing_orphans(proxy: Proxy) -> Iterator[None]:
    """Keep a small process ready that refuses the proxy's clients if the task is killed."""
    descriptor = proxy.listener.fileno()
    with subprocess.Popen(
        [sys.executable, "-I", "-S", orphans.__file__, str(descriptor)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[descriptor],
        env={},
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def settings_for_any_client(
    port: int, secret: str, place: Mapping[str, Any], command: str, env: Mapping[str, str]
) -> Iterator[dict[str, str]]:
    """Yield SNOWFLAKE_* variables that lead to the proxy, with a matching connections.toml and dbt profile.

    `place` has the account, user, warehouse, role, database and schema. The profile has each target that the command
    names.
    """
    place = {key: value for key, value in place.items() if value}
    login = {**place, "password": secret, "host": HOST, "port": port, "protocol": "http"}
    default = env.get("DBT_TARGET") or "default"
    output = through_proxy({"type": "snowflake", "threads": 4, "database": "", "schema": "PUBLIC", **place})
    outputs = dict.fromkeys([default, *_TARGET.findall(command)], output)
    with tempfile.TemporaryDirectory(prefix="dex-") as folder:
        # A JSON string or number is one in TOML and in YAML too.
        toml = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in login.items())
        profiles = json.dumps({_PROFILE: {"target": default, "outputs": outputs}}, ensure_ascii=False)
        for name, text in (("connections.toml", f"[default]\n{toml}"), ("profiles.yml", profiles)):
            (path := Path(folder, name)).touch(0o600)
            path.write_text(text, encoding="utf-8")
        yield {
            **{f"SNOWFLAKE_{key.upper()}": str(value) for key, value in login.items()},
            "SNOWFLAKE_HOME": folder,
            "SNOWFLAKE_DEFAULT_CONNECTION_NAME": "default",
            "DBT_PROFILES_DIR": folder,
            "DBT_PROFILE": _PROFILE,
        }
