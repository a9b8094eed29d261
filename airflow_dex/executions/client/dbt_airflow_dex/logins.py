"""The connector's arguments for one of dbt's logins, and their passage as JSON."""

from __future__ import annotations

import base64
from typing import Any

from cryptography.hazmat.primitives.serialization import load_der_private_key

_FROM_DBT = [
    "database",
    "schema",
    "role",
    "autocommit",
    "application",
    "client_session_keep_alive",
    "platform_detection_timeout_seconds",
    "ocsp_root_certs_dict_lock_timeout",
]
"""What dbt's profile decides about a login. The account and the credential are the connection's."""


def merged(connection: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    session = {**(connection.get("session_parameters") or {}), **wanted["session_parameters"]}
    return {
        **connection,
        **{key: wanted[key] for key in _FROM_DBT if wanted.get(key) is not None},
        "warehouse": wanted.get("warehouse"),
        "session_parameters": {**session, "AUTOCOMMIT": True},
    }


def packed(login: dict[str, Any]) -> dict[str, Any]:
    key = login.get("private_key")
    return {**login, "private_key": base64.b64encode(key).decode()} if key else login


def unpacked(login: dict[str, Any]) -> dict[str, Any]:
    key = login.get("private_key")
    return with_key_loaded({**login, "private_key": base64.b64decode(key)}) if key else login


def with_key_loaded(login: dict[str, Any]) -> dict[str, Any]:
    """The key was checked when it was first read. Given bytes, the connector checks it at each login, for 50 ms."""
    if not isinstance(key := login.get("private_key"), bytes):
        return login
    return {**login, "private_key": load_der_private_key(key, None, unsafe_skip_rsa_key_validation=True)}
