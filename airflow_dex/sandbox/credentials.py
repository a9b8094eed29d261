"""The sandbox's certificate and its user's private key."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa


@cache
def _authority() -> trustme.CA:
    """Return the process's one CA, so that any sandbox's REQUESTS_CA_BUNDLE serves its other sandboxes too."""
    return trustme.CA(organization_name="airflow-dex sandbox")


@cache
def _user_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def write_authority(path: Path) -> Path:
    path.write_bytes(_authority().cert_pem.bytes())
    return path


def write_certificate(path: Path, names: Iterable[str]) -> Path:
    return _write_private(path, _authority().issue_cert(*names).private_key_and_cert_chain_pem.bytes())


def write_user_key(path: Path, passphrase: str) -> Path:
    encryption = serialization.BestAvailableEncryption(passphrase.encode())
    pem = _user_key().private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
    return _write_private(path, pem)


def _write_private(path: Path, content: bytes) -> Path:
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
    return path
