"""Deletes old entries. The budgets' totals and each day's shares stay."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import func, select

from airflow_dex.core.billing.budgets import PERIODS, start_of
from airflow_dex.core.figures import days
from airflow_dex.core.ledger.batch import Batch, replacing
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import claims, entries, samples, timelines
from airflow_dex.core.ledger.transaction import LedgerTransaction

_BATCH = 5000
"""Rows a transaction, so that no task waits long for the lock."""

_PRUNED = "pruned_before"


@dataclass(frozen=True)
class Pruned:
    before: float
    entries: int
    samples: int


def pruned_before(database: Database) -> float:
    """Entries that opened before this may be gone."""
    with database.reading() as connection:
        return connection.scalar(select(claims.c.at).where(claims.c.key == _PRUNED)) or 0.0


def prune(database: Database, before: float, now: float, *, really: bool) -> Pruned:
    """Keeps the current week and month whatever `before` is, and any window that may yet be corrected."""
    before = min(before, *(start_of(period, now) for period in PERIODS))
    with database.reading() as connection:
        transaction = LedgerTransaction(Batch(connection), now)
        cycles = [
            c
            for place in connection.scalars(select(timelines.c.place))
            for c in transaction.timeline(place).cycles
        ]
    correctable = {payer for cycle in cycles for payer in (*dict(cycle.payers), *cycle.expired)}
    counts = []
    if really:
        days.make_final(database, before)
        mark = {"key": _PRUNED, "at": max(before, pruned_before(database))}
        with database.transaction() as marking:
            marking.write("DELETE FROM dex_needs WHERE seen_at < ?", before)
            marking.write("DELETE FROM dex_builds WHERE at < ? AND builders = '{}'", before)
            marking.write("DELETE FROM dex_reuses WHERE at < ?", before)
            marking.insert("dex_claims", mark, on_conflict=replacing("key", "at"))
    for table, old in (
        (entries, (entries.c.opened_at < before) & entries.c.window_id.not_in(correctable)),
        (samples, samples.c.at < before),
    ):
        with database.reading() as connection:
            counts.append(connection.scalar(select(func.count()).select_from(table).where(old)) or 0)
        for _ in range(0, counts[-1] if really else 0, _BATCH):
            with database.writing() as connection:
                batch = select(table.c.id).where(old).limit(_BATCH)
                connection.execute(table.delete().where(table.c.id.in_(batch)))
    return Pruned(before, *counts)
