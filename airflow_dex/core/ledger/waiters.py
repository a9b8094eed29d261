"""The tasks that wait for budget, and those that were released and have not ended."""

from __future__ import annotations

from sqlalchemy import bindparam, select

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.line import Waiter
from airflow_dex.core.ledger import stored_json
from airflow_dex.core.ledger.batch import Batch, as_json, replacing
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import waiters

_ALL = select(waiters.c.body)
_DELETE = waiters.delete().where(waiters.c.key == bindparam("key"))


def _key_of(task_key: TaskKey) -> str:
    """Return a task instance's key in the line. All its tries share one place."""
    return as_json(list(task_key.instance.values()))


def in_line(batch: Batch) -> list[Waiter]:
    return [stored_json.decode(body, Waiter) for (body,) in batch.read(_ALL)]


def read(database: Database, deployment: str | None) -> list[Waiter]:
    """Return a deployment's waiting tasks, oldest first. None stands for every deployment."""
    with database.looking_up() as batch:
        found = in_line(batch) if database.has_table(batch, waiters) else []
    ours = (each for each in found if deployment in (None, each.task_key.deployment))
    return sorted(ours, key=lambda each: each.since)


def put(batch: Batch, waiter: Waiter) -> None:
    row = {"key": _key_of(waiter.task_key), "body": stored_json.encode(waiter)}
    batch.insert(waiters, row, on_conflict=replacing("body"))


def remove(batch: Batch, task_key: TaskKey) -> None:
    batch.write(_DELETE, key=_key_of(task_key))


def leave(database: Database, task_key: TaskKey) -> None:
    with database.transaction() as batch:
        remove(batch, task_key)
