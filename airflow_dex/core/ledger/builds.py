"""The records of builds, and who is building what. What a record holds is `core/reuse`'s business."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import bindparam, select

from airflow_dex.core.ledger.batch import Batch, replacing
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import builds

TESTED = "(self-test)"
"""The key of an account's record of its self-test. It is never pruned."""

_IN_ACCOUNT = builds.c.account == bindparam("in_account")
_OF_KEY = _IN_ACCOUNT & (builds.c.key == bindparam("of_key"))
_RECORDS = select(builds.c.key, builds.c.at, builds.c.body).where(
    _IN_ACCOUNT, builds.c.key.in_(bindparam("keys"))
)
_BUILDERS = select(builds.c.builders).where(_OF_KEY)
_AMEND = builds.update().where(_OF_KEY, builds.c.body == bindparam("old")).values(body=bindparam("new"))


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
        if not database.is_recent:  # Only a write migrates, and an older ledger has no records.
            return {}
        rows = (
            row for some in batch.slices(keys) for row in batch.read(_RECORDS, in_account=account, keys=some)
        )
        return {key: Stored(at, body) for key, at, body in rows}


def of_nodes(database: Database, account: str, since: float) -> list[tuple[str, str]]:
    """Each record that belongs to a dbt node, after the node's id."""
    c = builds.c
    with database.reading() as connection:
        query = select(c.node, c.body).where(c.account == account, c.node > "", c.at > since, c.body != "")
        return [(node, body) for node, body in connection.execute(query)] if database.is_recent else []


def begin(database: Database, key: Key, builder: str, now: float, until: float) -> None:
    """A builder that never finishes counts as building `until` then."""
    with database.transaction() as batch:
        others = _builders(batch, key, now)
        builders = {other: (ends, True) for other, (ends, _) in others.items()}
        builders[builder] = (until, bool(others))
        row = {**key._asdict(), "node": "", "at": now, "builders": json.dumps(builders), "body": ""}
        batch.insert(builds, row, on_conflict=replacing("builders"))


def finish(
    database: Database, key: Key, builder: str, node: str, now: float, body: str, instead: str
) -> None:
    """Keeps `body`, or `instead` if another build has overlapped this one."""
    with database.transaction() as batch:
        builders = _builders(batch, key, now)
        _, was_overlapped = builders.pop(builder, (0, True))
        body = instead if was_overlapped else body
        row = {**key._asdict(), "node": node, "at": now, "builders": json.dumps(builders), "body": body}
        batch.insert(builds, row, on_conflict=replacing("node", "at", "builders", "body"))


def keep(database: Database, key: Key, node: str, now: float, body: str) -> None:
    """Store the record of work that replaces nothing, so that no overlap matters."""
    with database.transaction() as batch:
        row = {**key._asdict(), "node": node, "at": now, "builders": "{}", "body": body}
        batch.insert(builds, row, on_conflict=replacing("node", "at", "body"))


def amend(batch: Batch, key: Key, old: str, new: str) -> None:
    """Change a record, unless a later build has replaced it."""
    batch.write(_AMEND, in_account=key.account, of_key=key.key, old=old, new=new)


def _builders(batch: Batch, key: Key, now: float) -> dict[str, tuple[float, bool]]:
    """The builders by id: until when each may run, and whether another has overlapped it."""
    rows = batch.read(_BUILDERS, in_account=key.account, of_key=key.key)
    found = json.loads(rows[0][0]) if rows else {}
    return {builder: (until, overlapped) for builder, (until, overlapped) in found.items() if until > now}
