"""Totals for periods outside UTC. From the first use of a time zone on, every charge adds to its totals too."""

from __future__ import annotations

from typing import Any

from sqlalchemy import Double, Integer, bindparam, func, literal, literal_column, null, select

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import PERIODS, period_of, spender_of, start_of
from airflow_dex.core.ledger.batch import Batch
from airflow_dex.core.ledger.dag_keys import stamp_in
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.open_windows import NO_FIGURES
from airflow_dex.core.ledger.schema import entries, totals
from airflow_dex.core.ledger.totals import Totals

_MARK = "zones"
"""The total whose rows have a zone in place of a DAG."""

IN_USE = select(literal("zone"), totals.c.dag_id, null(), *NO_FIGURES).where(totals.c.total == _MARK)

_e = entries.c
_LAST_ID = select(func.coalesce(func.max(_e.id), 0))
# The first key of the grouping keeps the planner from reading the whole table in the order of an index on the DAG.
_BY_DAG = (
    select(_e.dag_id, stamp_in(_e.detail), func.sum(_e.billed_seconds), func.sum(_e.credits))
    .where(_e.window_id != "")
    .group_by(_e.dag_id + literal_column("''"), _e.dag_id, stamp_in(_e.detail))
)
_START, _END = bindparam("start", type_=Double), bindparam("end", type_=Double)
_ID = bindparam("last_id", type_=Integer)
# `+ 0` leaves the planner only the other column's index.
_UP_TO = _BY_DAG.where(_e.opened_at >= _START, _e.opened_at < _END, _e.id + 0 <= _ID)
_AFTER = _BY_DAG.where(_e.opened_at + 0 >= _START, _e.opened_at + 0 < _END, _e.id > _ID)

Sums = list[tuple[str, str, Spend]]
"""The key of a total, a spender, and what that spender was charged."""


def sum_entries(database: Database, zone: str, now: float) -> tuple[Sums, int]:
    """Sum the entries of the zone's present periods, and give the last entry's id. That can take long."""
    with database.reading() as connection:
        batch = Batch(connection)
        [(last_id,)] = batch.read(_LAST_ID)
        return _sums(batch, _UP_TO, zone, now, last_id), last_id


def begin_to_use(database: Database, zone: str, now: float) -> None:
    """Start a zone's totals. Only the entries that arrive meanwhile are summed under the ledger's lock."""
    so_far, last_id = sum_entries(database, zone, now)
    with database.transaction() as batch:
        if all(row[1] != zone for row in batch.read(IN_USE)):
            new = Totals(batch)
            for key, spender, spend in [
                (_MARK, zone, Spend()),
                *so_far,
                *_sums(batch, _AFTER, zone, now, last_id),
            ]:
                new.add([key], spender, spend)
            new.save()


def _sums(batch: Batch, query: Any, zone: str, now: float, last_id: int) -> Sums:
    return [
        (key, spender_of(dag_key, stamp), Spend(seconds, credits))
        for period in PERIODS
        for key, end in [period_of(period, now, zone)]
        for dag_key, stamp, seconds, credits in batch.read(
            query, start=start_of(period, now, zone), end=end, last_id=last_id
        )
    ]
