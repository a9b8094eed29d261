"""The shared budgets as each DAG's latest task saw them. The API server may have no policy file to read."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec import json
from sqlalchemy import select

from airflow_dex.core.billing.budgets import Budget
from airflow_dex.core.ledger.batch import Batch, as_json, replacing
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import limits


@dataclass(frozen=True)
class Limits:
    budgets: tuple[Budget, ...]
    price: float | None
    teams: dict[str, tuple[str, ...]] = field(default_factory=dict)


def note(batch: Batch, dag_id: str, seen: Limits, now: float) -> None:
    row = {"dag_id": dag_id, "seen_at": now, "body": as_json(seen)}
    batch.insert(limits, row, on_conflict=replacing("seen_at", "body"))


def of(database: Database, dags: Collection[str] | None, since: float = 0) -> list[Limits]:
    """Oldest first."""
    query = select(limits.c.body).where(limits.c.seen_at >= since).order_by(limits.c.seen_at)
    if dags is not None:
        query = query.where(limits.c.dag_id.in_(dags))
    with database.reading() as connection:
        return [json.decode(body, type=Limits) for body in connection.scalars(query)]


def dags(database: Database) -> list[str]:
    with database.reading() as connection:
        return list(connection.scalars(select(limits.c.dag_id)))
