"""A large result's rows after the first, which a driver downloads as it would from cloud storage."""

from __future__ import annotations

import gzip
import hashlib
import secrets
from base64 import b64encode
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from fakesnow import arrow
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from airflow_dex.sandbox.account import Account
from airflow_dex.sandbox.query import Query
from airflow_dex.sandbox.results import Chunk, Chunks

INLINE_ROWS = 4096
_MAX_ROWS = 131_072
_KEY_HEADER = "x-amz-server-side-encryption-customer-key"
_PARAMETERS = "x-amz-server-side-encryption-customer-algorithm=AES256&response-content-encoding=gzip"


def publish(query: Query, rest: pa.Table, origin: str) -> dict[str, Any]:
    """The fields of a reply that tell a driver where ``rest`` is."""
    chunks = query.chunks = query.chunks or Chunks(secrets.token_bytes(32), _cut(rest))
    key, digest = b64encode(chunks.key).decode(), hashlib.md5(chunks.key, usedforsecurity=False).digest()
    return {
        "qrmk": key,
        "chunkHeaders": {_KEY_HEADER: key, f"{_KEY_HEADER}-md5": b64encode(digest).decode()},
        "chunks": [
            {
                "url": f"{origin}/results/{query.id}/data_{number}?{_PARAMETERS}",
                "rowCount": chunk.rows,
                "uncompressedSize": chunk.size,
                "compressedSize": len(chunk.zipped),
            }
            for number, chunk in enumerate(chunks.parts)
        ],
    }


def route(account: Callable[[], Account]) -> Route:
    async def download(request: Request) -> Response:
        query, number = account().queries.get(request.path_params["id"]), request.path_params["number"]
        chunks = query.chunks if query else None
        if chunks is None or number >= len(chunks.parts):
            return Response(status_code=404)
        if request.headers.get(_KEY_HEADER) != b64encode(chunks.key).decode():
            return Response(status_code=403)
        return Response(chunks.parts[number].zipped, headers={"Content-Encoding": "gzip"})

    return Route("/results/{id}/data_{number:int}", download)


def _cut(table: pa.Table) -> list[Chunk]:
    parts, start, rows = [], 0, INLINE_ROWS
    while start < table.num_rows:
        part = table.slice(start, rows)
        stream = bytes(arrow.to_ipc(part))
        parts.append(Chunk(part.num_rows, len(stream), gzip.compress(stream, compresslevel=1)))
        start, rows = start + rows, min(2 * rows, _MAX_ROWS)
    return parts
