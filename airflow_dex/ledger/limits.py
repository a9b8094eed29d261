"""The shared budgets as each DAG's latest task saw them. The API server may have no policy file to read."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import select, text

from airflow_dex.billing.budgets import Budget
from airflow_dex.ledger.database import Database
from airflow_dex.ledger.schema import limits

_PUT = text(
    "INSERT INTO dex_limits (dag_id, seen_at, body) VALUES (:dag_id, :seen_at, :body) "
    "ON CONFLICT (dag_id) DO UPDATE SET seen_at = excluded.seen_at, body = excluded.body"
)


@dataclass(frozen=True)
class Limits:
    budgets: tuple[Budget, ...]
    price: float | None


_FORMAT = TypeAdapter(Limits)


def note(database: Database, dag_id: str, seen: Limits, now: float) -> None:
    with database.writing() as connection:
        connection.execute(_PUT, {"dag_id": dag_id, "seen_at": now, "body": _FORMAT.dump_json(seen).decode()})


def of(database: Database, dags: Collection[str] | None, since: float = 0) -> list[Limits]:
    """Oldest first."""
    query = select(limits.c.body).where(limits.c.seen_at >= since).order_by(limits.c.seen_at)
    if dags is not None:
        query = query.where(limits.c.dag_id.in_(dags))
    with database.reading() as connection:
        return [_FORMAT.validate_json(body) for body in connection.scalars(query)]


def dags(database: Database) -> list[str]:
    with database.reading() as connection:
        return list(connection.scalars(select(limits.c.dag_id)))
