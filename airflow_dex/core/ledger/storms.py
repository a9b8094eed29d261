"""Lets one alert through for each run and cause, and in a storm holds the rest for a summary.

Each DAG has only a share of a notifier's alerts, so that a failing backfill cannot hide another DAG's refusal.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, select

from airflow_dex.core.billing.budgets import split_key
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import alerts

PERIOD, MOST, MOST_FOR_A_DAG = 900, 10, 3
"""In any PERIOD seconds, a notifier gets at most MOST alerts, and at most MOST_FOR_A_DAG about one DAG."""

SUMMED_AFTER = 300


class Told(NamedTuple):
    key: str
    notifier: str
    dag_id: str
    run_id: str
    code: str


_c = alerts.c
_ROW = select(*_c[Told._fields], _c.at)
_KNOWN = select(_c.key).where(_c.key == bindparam("key"))
_SENT = _ROW.where(_c.state == "sent", _c.at > bindparam("since"), _c.notifier == bindparam("notifier"))
_HELD = _ROW.where(_c.state == "held").order_by(_c.at)
_MARK = alerts.update().where(_c.key.in_(bindparam("keys"))).values(state=bindparam("new"))


def admit(database: Database, alert: Told, now: float) -> bool:
    """Record an alert, and return whether to send it now. A caller that fails to send it must call `hold`."""
    with database.transaction() as batch:
        if batch.read(_KNOWN, key=alert.key):
            return False
        deployment = split_key(alert.dag_id)[0]
        rows = batch.read(_SENT, since=now - PERIOD, notifier=alert.notifier)
        recent = [row[2] for row in rows if split_key(row[2])[0] == deployment]
        is_sent = len(recent) < MOST and recent.count(alert.dag_id) < MOST_FOR_A_DAG
        batch.insert(alerts, {**alert._asdict(), "state": "sent" if is_sent else "held", "at": now})
        return is_sent


def hold(database: Database, unsent: Sequence[Told]) -> None:
    with database.transaction() as batch:
        for keys in batch.slices([each.key for each in unsent]):
            batch.write(_MARK, keys=keys, new="held")


def is_any_due(database: Database, now: float) -> bool:
    with database.looking_up() as batch:
        return database.is_current and any(row[-1] <= now - SUMMED_AFTER for row in batch.read(_HELD)[:1])


def take_due(
    database: Database, deployment: str, notifiers: Collection[str], now: float
) -> dict[str, list[Told]]:
    """Take the held alerts that are due a summary, by notifier, oldest first. If sending fails, call `hold`."""
    due: dict[str, list[Told]] = defaultdict(list)
    with database.transaction() as batch:
        for *row, at in batch.read(_HELD):
            alert = Told(*row)
            if split_key(alert.dag_id)[0] == deployment and (
                alert.notifier in due or at <= now - SUMMED_AFTER
            ):
                due[alert.notifier].append(alert)
        for keys in batch.slices([each.key for some in due.values() for each in some]):
            batch.write(_MARK, keys=keys, new="summed")
    return {notifier: some for notifier, some in due.items() if notifier in notifiers}
