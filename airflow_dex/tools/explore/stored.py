"""Encodes and decodes the rows of the ledger's tables of profiles and baselines."""

from __future__ import annotations

import json
from functools import lru_cache
from itertools import starmap
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.explore.relation import Column, Relation

FORMAT = 1

_column = lru_cache(maxsize=65_536)(Column)
"""A cached `Column`. Tables have many columns in common, and a baseline holds hundreds of thousands."""


def dump(**body: Any) -> str:
    return json.dumps({"format": FORMAT, **body}, separators=(",", ":"))


def load(text: str, what: str) -> dict[str, Any]:
    body: dict[str, Any] = json.loads(text)
    if body["format"] > FORMAT:
        raise DexRefusal(
            "ledger_too_new",
            f"{what} has format {body['format']}, and this airflow-dex reads up to {FORMAT}. "
            "Upgrade airflow-dex on this host.",
        )
    return body


def packed(relation: Relation) -> list[Any]:
    return [relation.name, relation.kind, relation.rows, relation.bytes, relation.created, relation.columns]


def unpacked(fields: list[Any]) -> Relation:
    name, kind, rows, size, created, columns = fields
    return Relation(tuple(name), kind, rows, size, created, columns and tuple(starmap(_column, columns)))
