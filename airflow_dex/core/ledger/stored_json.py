"""Windows, timelines and kept settlements as JSON.

Three fields are stored under other names than they have in the code. Those names belong to the ledger's format,
which every host that shares the ledger must be able to read.
"""

from __future__ import annotations

from functools import cache
from typing import TypeVar

import msgspec

from airflow_dex.core.ledger.batch import as_json

T = TypeVar("T")

_STORED_AS = {'"pricing":': '"terms":', '"task_key":': '"work":', '"expired":': '"presumed":'}
"""The stored name of each renamed field. Only keys match, since a quotation mark in a JSON string is escaped."""


def encode(value: object) -> str:
    text = as_json(value)
    for name, stored in _STORED_AS.items():
        text = text.replace(name, stored)
    return text


def decode(text: str, kind: type[T]) -> T:
    if "{" in text:  # Outlines have no keys, and a thousand of them would take long to search.
        for name, stored in _STORED_AS.items():
            text = text.replace(stored, name)
    value: T = _decoder(kind).decode(text)  # type: ignore[arg-type]
    return value


@cache
def _decoder(kind: type) -> msgspec.json.Decoder:
    return msgspec.json.Decoder(kind, strict=False)
