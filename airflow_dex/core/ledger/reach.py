"""What `reconcile` last found of how much statement time went through the gate, for each account."""

from __future__ import annotations

from typing import NamedTuple

from sqlalchemy import select

from airflow_dex.core.ledger.batch import replacing
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import reach


class Reach(NamedTuple):
    account: str
    since: float
    until: float
    seconds: float
    gated_seconds: float


def write(database: Database, found: Reach) -> None:
    with database.transaction() as batch:
        batch.insert(reach, found._asdict(), on_conflict=replacing(*Reach._fields[1:]))


def read(database: Database) -> list[Reach]:
    with database.looking_up() as batch:
        if not database.has_table(batch, reach):
            return []
        return [Reach(*row) for row in batch.connection.execute(select(reach).where(reach.c.seconds > 0))]
