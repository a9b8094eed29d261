"""Corrections from Snowflake's metering. A running total for each hour keeps any from being booked twice."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from sqlalchemy import select

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.ledger.records import Entry
from airflow_dex.core.ledger.schema import totals

Reason = Literal["reconciled", "query_acceleration"]
REASONS = get_args(Reason)

_NEGLIGIBLE = 1e-6
"""The credits below which a difference is not booked. Snowflake rounds its figures to nine places."""


@dataclass(frozen=True)
class Correction:
    """All that one warehouse's hour should have been booked for one reason."""

    reason: Reason
    account: str
    warehouse: str
    hour: int
    credits: float
    rate: float
    """Credits an hour, to turn `credits` into warehouse-seconds. 0 for a charge that is not warehouse time."""
    shares: Mapping[str, float]
    """Each window's fraction of the correction."""


def book(ledger: Ledger, correction: Correction, now: float) -> float:
    """Book the part of a correction that is still missing, and return those credits."""
    key = _prefix(correction.reason, correction.account, correction.warehouse) + str(correction.hour)
    where = (correction.account, correction.warehouse)
    with ledger.transaction(now, patient=True) as transaction:
        # The meter has an open window's time, and the ledger does not have it yet.
        if any(w.opened < correction.hour + 3600 for w in transaction.windows.on("/".join(where))):
            return 0.0
        credits = correction.credits - transaction.totals.sum(key).credits
        if abs(credits) < _NEGLIGIBLE:
            return 0.0
        spend = Spend(credits * 3600 / correction.rate if correction.rate else 0, credits)
        transaction.totals.add([key], "", spend)
        if correction.shares:
            transaction.correct(
                {window: spend * share for window, share in correction.shares.items()}, correction.reason
            )
        else:
            transaction.append(
                Entry(
                    "correction",
                    "unknown",
                    TaskKey(),
                    correction.hour,
                    now,
                    *where,
                    key,
                    correction.reason,
                    spend,
                )
            )
        return credits


def book_window(ledger: Ledger, window_id: str, credits: float, now: float) -> float:
    """Correct an adaptive or a serverless window to its metered credits, and return the difference."""
    with ledger.transaction(now, patient=True) as transaction:
        missing = credits - sum(row.credits for row in transaction.entries_of(window_id))
        if abs(missing) < _NEGLIGIBLE or window_id in transaction.windows:
            return 0.0
        transaction.correct({window_id: Spend(0, missing)}, "reconciled")
        return float(missing)


def booked(database: Database, reason: Reason, account: str, warehouse: str) -> dict[int, float]:
    """The credits that have been booked so far, by the start of the hour."""
    prefix = _prefix(reason, account, warehouse)
    query = select(totals.c.total, totals.c.credits).where(totals.c.total.startswith(prefix, autoescape=True))
    with database.reading() as connection:
        rows = [(key.removeprefix(prefix), credits) for key, credits in connection.execute(query)]
    return {int(hour): credits for hour, credits in rows if hour.isdecimal()}


def _prefix(reason: Reason, account: str, warehouse: str) -> str:
    return f"{reason}:{account}/{warehouse}@"
