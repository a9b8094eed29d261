"""Lets one worker of many do a thing once."""

from __future__ import annotations

from collections.abc import Collection

from sqlalchemy import bindparam, select

from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import claims

_AMONG = claims.c.key.in_(bindparam("keys"))
_CLAIMED, _RELEASE = select(claims.c.key).where(_AMONG), claims.delete().where(_AMONG)


def claim(database: Database, keys: Collection[str], now: float) -> set[str]:
    """Claim keys, and return those that nobody had claimed."""
    with database.transaction() as batch:
        free = set(keys) - {key for (key,) in batch.read(_CLAIMED, keys=list(keys))}
        batch.insert(claims, *({"key": key, "at": now} for key in free))
        return free


def release(database: Database, keys: Collection[str]) -> None:
    with database.transaction() as batch:
        batch.write(_RELEASE, keys=list(keys))


def is_claimed(database: Database, key: str) -> bool:
    with database.looking_up() as batch:
        return bool(batch.read(_CLAIMED, keys=[key]))
