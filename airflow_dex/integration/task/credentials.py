"""Checks how a connection logs in, and names the method without its secret."""

from __future__ import annotations

import base64
import os
import shlex
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization

from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.logins import PrivateKey

_METHODS = {
    "externalbrowser": "sso",
    "oauth": "oauth",
    "programmatic_access_token": "token",
    "workload_identity": "workload_identity",
}
_ALIASES = {
    "private_key_path": "private_key_file",
    "private_key_passphrase": "private_key_file_pwd",
    "private_key_raw": "private_key",
}


@dataclass
class CheckedLogin:
    """A callable that returns the connector's arguments, or refuses them. `read` is told whether to check."""

    read: Callable[[bool], dict[str, Any]]
    is_checked: bool = True

    def __call__(self) -> dict[str, Any]:
        return self.read(self.is_checked)


def method(parameters: Mapping[str, Any]) -> str:
    """Name a login's authentication method.

    >>> method({"authenticator": "snowflake", "private_key": b"..."})
    'key_pair'
    """
    if parameters.get("private_key") or parameters.get("private_key_file"):
        return "key_pair"
    return _METHODS.get(str(parameters.get("authenticator")).lower(), "password")


def usable(found: Mapping[str, Any], is_checked: bool = True) -> dict[str, Any]:
    """Convert a login from a file or the environment into the connector's arguments."""
    login = {_ALIASES.get(key, key): value for key, value in found.items()}
    passphrase = login.pop("private_key_file_pwd", None)
    if (path := login.pop("private_key_file", None)) and is_checked:
        check_key_file(path)
    if path or login.get("private_key"):
        login["private_key"] = private_key(path, login.get("private_key"), passphrase)
    return login


def check_key_file(path: str) -> None:
    """Refuse a key file that is open to other users. On a read-only mount, as in Kubernetes, its group may read."""
    file = Path(path).expanduser()
    if os.name != "posix" or not file.is_file():
        return
    mode = stat.S_IMODE(file.stat().st_mode)
    tolerated = stat.S_IRGRP if os.statvfs(file).f_flag & os.ST_RDONLY else 0
    if mode & 0o077 & ~tolerated:
        raise DexRefusal(
            "credentials",
            f"The private key file is open to other users (mode {mode:04o}). Run: chmod 600 {shlex.quote(str(file))} "
            "(for a Kubernetes secret volume, set defaultMode: 0400).",
        )


def private_key(path: str | None, inline: str | None, passphrase: str | None) -> bytes:
    """Load a key for the connector, from a file or from text: PEM, or base64 of PEM or of DER."""
    try:
        key = Path(path).expanduser().read_bytes() if path else str(inline).encode()
        key = key if b"-----BEGIN" in key else base64.b64decode(key)
        load = (
            serialization.load_pem_private_key if b"-----BEGIN" in key else serialization.load_der_private_key
        )
        loaded = load(key, str(passphrase).encode() if passphrase else None)
    except (OSError, TypeError, ValueError) as error:
        raise DexRefusal(
            "credentials",
            f"The private key cannot be loaded ({type(error).__name__}). Check its path or text, and its passphrase.",
        ) from None
    der = loaded.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return PrivateKey.of(der, lambda: as_written(path, inline, passphrase))


def as_written(path: str | None, inline: str | None, passphrase: str | None) -> list[str | None]:
    """Return a key's text and its passphrase."""
    return [Path(path).expanduser().read_text("latin-1") if path else inline, passphrase and str(passphrase)]
