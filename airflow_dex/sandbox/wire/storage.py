"""A stage as an encrypted bucket of Google Cloud Storage, for connector 5's PUT. That driver has no local stages."""

from __future__ import annotations

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.query import Query

_KEY_ID = 11_624_616_794_387_406


def transfer(query: Query, origin: str) -> dict[str, Any]:
    """Return the fields of a reply that tell a driver where to copy files."""
    fields, session = dict(query.outcome().transfer or {}), query.session
    if fields.get("command") != "UPLOAD" or session.has_local_stages:
        return fields
    stage = {
        "locationType": "GCS",
        "location": f"{query.id}/",
        "region": "us-central1",
        "endPoint": f"{origin}/storage",
        "creds": {"GCS_ACCESS_TOKEN": "any"},
        "isClientSideEncrypted": True,
    }
    key_id = str(_KEY_ID) if session.capabilities.get("SMK_ID_AS_STRING") else _KEY_ID
    material = {
        "queryStageMasterKey": b64encode(_master_key(query)).decode(),
        "queryId": query.id,
        "smkId": key_id,
    }
    return fields | {"stageInfo": stage, "encryptionMaterial": material}


def route(account: Callable[[], Account]) -> Route:
    async def file(request: Request) -> Response:
        query = account().queries.get(request.path_params["id"])
        if not (query and query.result and query.result.transfer):
            return Response(status_code=404)
        path = Path(query.result.transfer["stageInfo"]["location"], request.path_params["name"])
        if request.method == "HEAD":
            return Response(status_code=200 if path.is_file() else 404)
        sealed = json.loads(request.headers["x-goog-meta-encryptiondata"])
        key = _decrypt(
            b64decode(sealed["WrappedContentKey"]["EncryptedKey"]), _master_key(query), modes.ECB()
        )
        path.write_bytes(
            _decrypt(await request.body(), key, modes.CBC(b64decode(sealed["ContentEncryptionIV"])))
        )
        return Response()

    return Route("/storage/{id}/{name}", file, methods=["HEAD", "PUT"])


def _master_key(query: Query) -> bytes:
    return hashlib.sha256(query.id.encode()).digest()


def _decrypt(content: bytes, key: bytes, mode: modes.ECB | modes.CBC) -> bytes:
    decryptor = Cipher(algorithms.AES(key), mode).decryptor()
    padded = decryptor.update(content) + decryptor.finalize()
    return padded[: -padded[-1]]
