"""The records of builds, and who is building what. What a record holds is `core/reuse`'s business."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import select

from airflow_dex.core.ledger.batch import Batch, marks, replacing
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import builds


class Stored(NamedTuple):
    at: float
    body: str


class Key(NamedTuple):
    account: str
    key: str


def read(database: Database, account: str, keys: Collection[str]) -> dict[str, Stored]:
    if not keys:
        return {}
    with database.looking_up() as batch:
        if not database.is_current:  # Only a write migrates, and an older ledger has no records.
            return {}
        sql = f"SELECT key, at, body FROM dex_builds WHERE account = ? AND key IN {marks(list(keys))}"
        return {key: Stored(at, body) for key, at, body in batch.read(sql, account, *keys)}


def of_nodes(database: Database, account: str, since: float) -> list[tuple[str, str]]:
    """Each record that belongs to a dbt node, after the node's id."""
    c = builds.c
    with database.reading() as connection:
        query = select(c.node, c.body).where(c.account == account, c.node > "", c.at > since, c.body != "")
        return [(node, body) for node, body in connection.execute(query)] if database.is_current else []


def begin(database: Database, key: Key, builder: str, now: float, until: float) -> None:
    """A builder that never finishes counts as building `until` then."""
    with database.transaction() as batch:
        others = _builders(batch, key, now)
        builders = {other: (ends, True) for other, (ends, _) in others.items()}
        builders[builder] = (until, bool(others))
        row = {**key._asdict(), "node": "", "at": now, "builders": json.dumps(builders), "body": ""}
        batch.insert("dex_builds", row, on_conflict=replacing("account, key", "builders"))


def finish(
    database: Database, key: Key, builder: str, node: str, now: float, body: str, instead: str
) -> None:
    """Keeps `body`, or `instead` if another build has overlapped this one."""
    with database.transaction() as batch:
        builders = _builders(batch, key, now)
        _, was_overlapped = builders.pop(builder, (0, True))
        body = instead if was_overlapped else body
        row = {**key._asdict(), "node": node, "at": now, "builders": json.dumps(builders), "body": body}
        batch.insert(
            "dex_builds", row, on_conflict=replacing("account, key", "node", "at", "builders", "body")
        )


def keep(database: Database, key: Key, node: str, now: float, body: str) -> None:
    """For work that replaces nothing, so that no overlap matters."""
    with database.transaction() as batch:
        row = {**key._asdict(), "node": node, "at": now, "builders": "{}", "body": body}
        batch.insert("dex_builds", row, on_conflict=replacing("account, key", "node", "at", "body"))


def amend(batch: Batch, key: Key, old: str, new: str) -> None:
    """Unless a later build has replaced it."""
    batch.write("UPDATE dex_builds SET body = ? WHERE account = ? AND key = ? AND body = ?", new, *key, old)


def _builders(batch: Batch, key: Key, now: float) -> dict[str, tuple[float, bool]]:
    """By id: until when each may run, and whether another has overlapped it."""
    rows = batch.read("SELECT builders FROM dex_builds WHERE account = ? AND key = ?", *key)
    found = json.loads(rows[0][0]) if rows else {}
    return {builder: (until, overlapped) for builder, (until, overlapped) in found.items() if until > now}
