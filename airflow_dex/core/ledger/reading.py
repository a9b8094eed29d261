"""Entries for people and reports."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sqlalchemy import select

from airflow_dex.core.ledger.dag_keys import matching, unkeyed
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
    query = select(entries).where(*matching(entries, **equal))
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
            yield unkeyed(row)
