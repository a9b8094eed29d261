"""The tasks that wait for budget, and those that were released and have not ended."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import bindparam, inspect, select

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.line import Waiter
from airflow_dex.core.ledger import stored_json
from airflow_dex.core.ledger.batch import Batch, as_json, replacing
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import waiters

_c = waiters.c
_LIVE = select(_c.body).where(_c.expires >= bindparam("now"))
_EXPIRE = waiters.delete().where(_c.expires < bindparam("now"))
_DELETE = waiters.delete().where(_c.key == bindparam("key"))


def key_of(task_key: TaskKey) -> str:
    """All tries of a task instance have one place in the line."""
    return as_json(list(task_key.instance.values()))


def in_line(batch: Batch, now: float) -> list[Waiter]:
    return [stored_json.decode(body, Waiter) for (body,) in batch.read(_LIVE, now=now)]


def read(database: Database, now: float, deployment: str | None) -> Sequence[Waiter]:
    """Oldest first. None stands for every deployment."""
    with database.looking_up() as batch:
        found = (
            in_line(batch, now)
            if database.is_current or inspect(batch.connection).has_table(waiters.name)
            else []
        )
    ours = (each for each in found if deployment in (None, each.task_key.deployment))
    return sorted(ours, key=lambda each: each.since)


def put(batch: Batch, waiter: Waiter, now: float) -> None:
    batch.write(_EXPIRE, now=now)
    row = {"key": key_of(waiter.task_key), "expires": waiter.expires, "body": stored_json.encode(waiter)}
    batch.insert(waiters, row, on_conflict=replacing("expires", "body"))


def remove(database: Database, task_key: TaskKey) -> None:
    with database.transaction() as batch:
        batch.write(_DELETE, key=key_of(task_key))
