"""Entries for people and reports."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Text, cast, select

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import entries


def find(
    database: Database,
    *,
    last: int | None = None,
    since: float | None = None,
    until: float | None = None,
    **equal: object,
) -> Iterator[dict[str, Any]]:
    """The entries whose columns have these values, and which opened in this span, oldest first."""
    query = select(entries).filter_by(**equal)
    if since is not None:
        query = query.where(entries.c.opened_at >= since)
    if until is not None:
        query = query.where(entries.c.opened_at < until)
    if last:
        latest = query.order_by(entries.c.id.desc()).limit(last).subquery()
        query = select(latest)
    with database.reading() as connection:
        query = query.order_by(query.selected_columns.id).execution_options(yield_per=2000)
        for row in connection.execute(query).mappings():
            yield dict(row)


def users_of_session(
    database: Database, account: str, session: int, since: float, until: float
) -> list[tuple[TaskKey, str]]:
    """The try and the `Window.owner` of each window that opened in this span, had this session and has closed."""
    c = entries.c
    query = select(c.dag_id, c.run_id, c.task_id, c.map_index, c.try_number, c.detail).where(
        c.account == account, c.opened_at.between(since, until), cast(c.detail, Text).contains(str(session))
    )
    with database.looking_up() as batch:
        return [
            (TaskKey(*key), detail.get("process", ""))
            for *key, detail in batch.connection.execute(query)
            if session in detail.get("sessions", ())
        ]
