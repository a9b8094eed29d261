"""Deletes old entries. The budgets' totals and each day's shares stay."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Table, func, select, tuple_

from airflow_dex.core.billing.budgets import PERIODS, start_of
from airflow_dex.core.figures import days
from airflow_dex.core.ledger.batch import Batch, replacing
from airflow_dex.core.ledger.builds import TESTED
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import alerts, builds, claims, entries, needs, reuses, samples, timelines
from airflow_dex.core.ledger.transaction import LedgerTransaction

_ROWS_AT_ONCE = 1000
"""Rows deleted in one transaction, so that no task waits long for the lock."""

_PRUNED = "pruned_before"


@dataclass(frozen=True)
class Pruned:
    before: float
    entries: int
    samples: int


def pruned_before(database: Database) -> float:
    """Return the time before which entries may have been pruned, or 0."""
    with database.reading() as connection:
        return connection.scalar(select(claims.c.at).where(claims.c.key == _PRUNED)) or 0.0


def prune(database: Database, before: float, now: float, *, really: bool) -> Pruned:
    """Count old entries, and with `really`, delete them.

    The current week and month are kept whatever `before` is, and so is any window that may yet be corrected.
    """
    before = min(before, *(start_of(period, now) for period in PERIODS))
    with database.reading() as connection:
        transaction = LedgerTransaction(Batch(connection), now)
        cycles = [
            c
            for place in connection.scalars(select(timelines.c.place))
            for c in transaction.timeline(place).cycles
        ]
    correctable = {payer for cycle in cycles for payer in (*dict(cycle.payers), *cycle.expired)}
    old = {
        entries: (entries.c.opened_at < before) & entries.c.window_id.not_in(correctable),
        samples: samples.c.at < before,
        alerts: alerts.c.at < before,
        needs: needs.c.seen_at < before,
        builds: (builds.c.at < before) & (builds.c.builders == "{}") & (builds.c.key != TESTED),
        reuses: reuses.c.at < before,
    }
    with database.reading() as connection:
        counts = [
            connection.scalar(select(func.count()).select_from(table).where(old[table])) or 0
            for table in (entries, samples)
        ]
    if really:
        days.make_final(database, before)
        mark = {"key": _PRUNED, "at": max(before, pruned_before(database))}
        with database.transaction(patient=True) as batch:
            batch.insert(claims, mark, on_conflict=replacing("at"))
        for table, condition in old.items():
            _delete(database, table, condition)
    return Pruned(before, *counts)


def _delete(database: Database, table: Table, old: ColumnElement[bool]) -> None:
    """Look for the rows outside the ledger's lock, and delete them by key, a few at a time."""
    key = tuple_(*table.primary_key)
    while True:
        with database.reading() as connection:
            found = connection.execute(select(*table.primary_key).where(old).limit(_ROWS_AT_ONCE)).all()
        if not found:
            return
        with database.transaction(patient=True) as batch:
            batch.connection.execute(table.delete().where(key.in_(found), old))
