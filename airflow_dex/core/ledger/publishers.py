"""The Airflows that publish a policy, and each version that they have published."""

from __future__ import annotations

import math
from typing import NamedTuple

from sqlalchemy import bindparam, select

from airflow_dex.core.ledger.batch import replacing
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import policies, publishers

_STOPS_WITHIN = 120.0
"""When an Airflow moves, the old one may be seen for this long beside the new."""

_GONE_AFTER = 3600.0

_ALL = select(publishers).order_by(publishers.c.seen_at.desc())
_BODY = select(policies.c.body).where(
    policies.c.publisher == bindparam("key"), policies.c.version == bindparam("version")
)


class Publisher(NamedTuple):
    key: str
    name: str
    version: int
    first_seen: float
    seen_at: float

    @property
    def deployment(self) -> str:
        return self.key.partition("/")[0]


def note(database: Database, seen: Publisher, since: float, body: str | None) -> None:
    """Record that a publisher is alive, and with `body`, its version that came into force at `since`."""
    with database.transaction() as batch:
        batch.insert(publishers, seen._asdict(), on_conflict=replacing("name", "version", "seen_at"))
        if body:
            row = {"publisher": seen.key, "version": seen.version, "since": since, "body": body}
            batch.insert(policies, row, on_conflict=replacing("since", "body"))


def forget(database: Database, key: str) -> None:
    with database.transaction() as batch:
        batch.write(publishers.delete().where(publishers.c.key == bindparam("key")), key=key)
        batch.write(policies.delete().where(policies.c.publisher == bindparam("key")), key=key)


def read(database: Database) -> list[Publisher]:
    """Return the publishers, the most recently seen first."""
    with database.looking_up() as batch:
        return [Publisher(*row) for row in batch.read(_ALL)] if database.is_current else []


def twins_of(key: str, known: list[Publisher]) -> list[Publisher]:
    """Return the other Airflows that have lately run beside the one with this key, under the same identity."""
    return [
        other
        for own in known
        if own.key == key
        for other in known
        if other.key != key
        and other.deployment == own.deployment
        and min(other.seen_at, own.seen_at) > max(other.first_seen, own.first_seen) + _STOPS_WITHIN
        and other.seen_at > own.seen_at - _GONE_AFTER
    ]


def one_of_each(known: list[Publisher]) -> dict[str, Publisher]:
    """By deployment, the Airflow that speaks for it: the latest to be seen, and of twins the original."""
    found: dict[str, Publisher] = {}
    for each in known:
        chosen = found.setdefault(each.deployment, each)
        if each.seen_at > chosen.seen_at - _STOPS_WITHIN and each.first_seen < chosen.first_seen:
            found[each.deployment] = each
    return found


def version(database: Database, key: str, number: int) -> str | None:
    with database.looking_up() as batch:
        rows = batch.read(_BODY, key=key, version=number) if database.is_current else []
    return rows[0][0] if rows else None


def history(database: Database, key: str, most: int) -> list[str]:
    """The bodies of an Airflow's latest versions, newest first, with those from before it was moved or copied."""
    known = [each for each in read(database) if each.deployment == key.partition("/")[0]]
    began = next((each.first_seen for each in known if each.key == key), math.inf)
    keys = [each.key for each in known if each.first_seen <= began]
    query = select(policies.c.body).where(policies.c.publisher.in_(keys)).order_by(policies.c.since.desc())
    with database.reading() as connection:
        return list(connection.scalars(query.limit(most))) if keys else []
